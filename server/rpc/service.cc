#include "server/rpc/service.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <cstring>

#include "kernels/core/host.h"
#include "kernels/operators.h"
#include "proto/convert.h"
#include "server/log.h"

namespace outboard::server {
namespace {

constexpr int kMostRepeats = 100;
constexpr absl::Duration kAttachPoll = absl::Milliseconds(250);

grpc::Status Guarded(const std::function<void()>& body) {
  try {
    body();
    return grpc::Status::OK;
  } catch (const std::exception&) {
    const Error error = CurrentError();
    if (error.code() == Code::kInternal) Log(error.what());
    return {static_cast<grpc::StatusCode>(error.code()), error.what(),
            ToMessage(error).SerializeAsString()};
  }
}

template <class Request>
Job::Calls CallsOf(const Request& request) {
  if (!request.has_program()) return {&request.call()};
  const auto& calls = request.program().calls();
  return {calls.pointer_begin(), calls.pointer_end()};
}

std::string_view OperatorLabel(const v1::Call& call) {
  const auto found = std::ranges::find(AllOperators(), call.operator_(), &Operator::name);
  return found == AllOperators().end() ? "unknown" : found->name;
}

std::string_view PathLabel(const Job::Calls& calls) {
  const bool shared = std::ranges::any_of(calls, [](const v1::Call* call) {
    return std::ranges::any_of(call->inputs(), &v1::Tensor::has_slice) ||
           std::ranges::any_of(call->outputs(), &v1::Tensor::has_slice);
  });
  return shared ? "shared" : "inline";
}

std::vector<Operand> OperandsOf(const v1::PrepareRequest& request, const v1::PlanResponse& plan) {
  std::vector<Operand> operands;
  for (const v1::Tensor& input : request.call().inputs()) {
    operands.push_back({input.name(), SpecOf(input), Role::kInput});
  }
  const Role role = request.in_place() ? Role::kOutputInPlace : Role::kOutput;
  for (const v1::Tensor& output : plan.outputs()) {
    operands.push_back({output.name(), SpecOf(output), role});
  }
  return operands;
}

void ReceiveInputs(const Job& job, Service::Stream& stream) {
  v1::ExecuteStreamRequest part;
  for (const auto& [name, bytes] : job.chunked_inputs()) {
    for (size_t filled = 0; filled < bytes.size(); filled += part.chunk().size()) {
      if (!stream.Read(&part) || part.chunk().empty()) {
        throw InvalidArgument(name, "the chunks end after ", filled, " bytes; send all ",
                              bytes.size());
      }
      if (part.chunk().size() > bytes.size() - filled) {
        throw OutOfRange(name, "a chunk of ", part.chunk().size(), " bytes follows ", filled,
                         " of the tensor's ", bytes.size(), "; end it with the tensor");
      }
      std::memcpy(&bytes[filled], part.chunk().data(), part.chunk().size());
    }
  }
  if (stream.Read(&part)) {
    throw OutOfRange("chunk", part.chunk().size(),
                     " bytes follow the last input; close the stream after it");
  }
}

void SendOutputs(const Job& job, Service::Stream& stream) {
  v1::ExecuteStreamResponse part;
  const auto send = [&] {
    if (!stream.Write(part)) throw Error(Code::kCancelled, "the client has left");
  };
  part.mutable_header()->mutable_outputs()->Add(job.outputs().begin(), job.outputs().end());
  send();
  for (const auto& [name, bytes] : job.inline_outputs()) {
    for (size_t sent = 0; sent < bytes.size(); sent += kChunkBytes) {
      part.set_chunk(&bytes[sent], std::min<size_t>(kChunkBytes, bytes.size() - sent));
      send();
    }
  }
}

}  // namespace

Service::Service(Device& device, Device& host, Attachments& attachments, const Limits& limits,
                 Metrics& metrics)
    : device_(device), host_(host), attachments_(attachments), limits_(limits), metrics_(metrics) {
  info_.set_version(OUTBOARD_VERSION);
  info_.set_device(device.info().id);
  info_.set_device_name(device.info().name);
  info_.set_mps(device.info().mps);
  info_.set_gpu_uuid(device.info().gpu_uuid);
}

void Service::SetAddresses(const std::vector<std::string>& addresses,
                           const std::string& metrics_address) {
  info_.mutable_addresses()->Add(addresses.begin(), addresses.end());
  info_.set_metrics_address(metrics_address);
  info_complete_.Notify();
}

grpc::Status Service::GetServerInfo(grpc::ServerContext* /*context*/,
                                    const v1::GetServerInfoRequest* /*request*/,
                                    v1::GetServerInfoResponse* response) {
  info_complete_.WaitForNotification();
  *response = info_;
  return grpc::Status::OK;
}

grpc::Status Service::ListOperators(grpc::ServerContext* /*context*/,
                                    const v1::ListOperatorsRequest* /*request*/,
                                    v1::ListOperatorsResponse* response) {
  for (const Operator& op : AllOperators()) {
    v1::OperatorInfo& info = *response->add_operators();
    info.set_name(std::string(op.name));
    info.set_version(op.version);
    for (const std::string_view name : op.inputs) info.add_inputs(std::string(name));
    for (const std::string_view name : op.outputs) info.add_outputs(std::string(name));
    for (const std::string_view name : op.attributes) info.add_attributes(std::string(name));
  }
  return grpc::Status::OK;
}

grpc::Status Service::Plan(grpc::ServerContext* /*context*/, const v1::PlanRequest* request,
                           v1::PlanResponse* response) {
  return Describe(request->call(), *response, [](const outboard::Plan&) {});
}

grpc::Status Service::Prepare(grpc::ServerContext* /*context*/, const v1::PrepareRequest* request,
                              v1::PrepareResponse* response) {
  return Describe(request->call(), *response->mutable_plan(), [&](outboard::Plan plan) {
    if (request->call().use_reference()) {
      throw InvalidArgument("use_reference", "is set, which no lane runs; call Execute");
    }
    const auto kept = std::make_shared<KeptCall>(std::move(plan),
                                                 OperandsOf(*request, response->plan()), metrics_);
    response->set_id(attachments_.Find(request->call().attachment())->Add(kept));
    response->set_workspace_bytes(kept->call.route().workspace_bytes());
  });
}

grpc::Status Service::Attach(grpc::ServerContext* context, const v1::AttachRequest* /*request*/,
                             grpc::ServerWriter<v1::AttachResponse>* stream) {
  return Guarded([&] {
    const Attachments::Membership member(attachments_);
    v1::AttachResponse response;
    response.set_token(member.token());
    stream->Write(response);
    while (!context->IsCancelled() && !stopping_.WaitForNotificationWithTimeout(kAttachPoll)) {
    }
  });
}

grpc::Status Service::Allocate(grpc::ServerContext* /*context*/, const v1::AllocateRequest* request,
                               v1::AllocateResponse* response) {
  return Guarded([&] {
    const uint64_t size = request->size();
    if (size == 0) throw OutOfRange("size", "is 0; allocate at least one byte");
    const auto attachment = attachments_.Find(request->attachment());
    response->set_region(
        attachment->AddResident(size, [&] { return device_.AllocateResident(size); }));
  });
}

grpc::Status Service::Release(grpc::ServerContext* /*context*/, const v1::ReleaseRequest* request,
                              v1::ReleaseResponse* /*response*/) {
  return Guarded([&] {
    const auto attachment = attachments_.Find(request->attachment());
    for (const uint64_t id : request->ids()) attachment->Release(id);
  });
}

grpc::Status Service::Execute(grpc::ServerContext* context, const v1::ExecuteRequest* request,
                              v1::ExecuteResponse* response) {
  return Serve(*context, CallsOf(*request), false, [&](Job& job) {
    Run(job);
    for (size_t i = 0; i < job.outputs().size(); ++i) {
      v1::Tensor& output = *response->add_outputs() = job.outputs()[i];
      const std::span<std::byte> bytes = job.inline_outputs()[i].bytes;
      if (!bytes.empty()) output.set_content(bytes.data(), bytes.size());
    }
  });
}

grpc::Status Service::ExecuteStream(grpc::ServerContext* context, Stream* stream) {
  v1::ExecuteStreamRequest first;
  if (!stream->Read(&first) || (!first.has_call() && !first.has_program())) {
    return Guarded([] { throw InvalidArgument("call", "is missing; send it before any chunk"); });
  }
  return Serve(*context, CallsOf(first), true, [&](Job& job) {
    ReceiveInputs(job, *stream);
    Run(job);
    SendOutputs(job, *stream);
  });
}

grpc::Status Service::Measure(grpc::ServerContext* context, const v1::MeasureRequest* request,
                              v1::MeasureResponse* response) {
  return Serve(*context, {&request->call()}, false, [&](Job& job) {
    if (request->repeats() < 1 || request->repeats() > kMostRepeats) {
      throw OutOfRange("repeats", "is ", request->repeats(), "; give 1 to ", kMostRepeats);
    }
    job.work().timed_runs = request->repeats();
    for (const double seconds : Run(job)) response->add_seconds(seconds);
  });
}

grpc::Status Service::Describe(const v1::Call& call, v1::PlanResponse& response,
                               const std::function<void(outboard::Plan)>& keep) {
  const absl::Time start = absl::Now();
  grpc::Status status = Guarded([&] {
    outboard::Plan plan = PlanCall(call, device_.backend());
    for (v1::Tensor& output : DescribeOutputs(call, plan)) {
      *response.add_outputs() = std::move(output);
    }
    response.set_kernel(std::string(plan.kernel_name()));
    response.set_slow_kernel(plan.requirements().slow_kernel);
    keep(std::move(plan));
  });
  // Clients plan before they execute, so this is where most bad calls end.
  if (!status.ok()) {
    metrics_.CountRequest(OperatorLabel(call), "plan", status.error_code(),
                          absl::ToDoubleSeconds(absl::Now() - start));
  }
  return status;
}

grpc::Status Service::Serve(const grpc::ServerContext& context, const Job::Calls& calls,
                            bool chunked, const std::function<void(Job&)>& serve) {
  const absl::Time start = absl::Now();
  grpc::Status status = Guarded([&] {
    if (calls.empty()) throw InvalidArgument("program", "has no calls; add one");
    if (std::ssize(calls) > limits_.program_calls) {
      throw FieldError(Code::kResourceExhausted, "program", "has ", calls.size(),
                       " calls; split it, or raise the server's --max-program-calls");
    }
    Job job(calls, device_.backend(), attachments_,
            {.local = context.peer().starts_with("unix:"), .chunked = chunked});
    serve(job);
    metrics_.CountTraffic(job.work().traffic);
  });
  metrics_.CountRequest(calls.size() == 1 ? OperatorLabel(*calls.front()) : "program",
                        PathLabel(calls), status.error_code(),
                        absl::ToDoubleSeconds(absl::Now() - start));
  return status;
}

std::vector<double> Service::Run(Job& job) {
  Work& work = job.work();
  return (work.steps.front().plan->backend() == Backend::kReference ? host_ : device_).Run(work);
}

}  // namespace outboard::server
