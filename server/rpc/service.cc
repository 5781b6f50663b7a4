#include "server/rpc/service.h"

#include <grpc/grpc_security.h>

#include <algorithm>
#include <cstring>

#include "kernels/operators.h"
#include "proto/wire/convert.h"
#include "server/log.h"
#include "server/rpc/operator_names.h"

namespace outboard::server {
namespace {

constexpr int kProtocolRevision = 1;
constexpr int kMostRepeats = 100;
constexpr absl::Duration kAttachPoll = absl::Milliseconds(250);

// Current gRPC gives all Unix sockets one peer name, but each its own authentication context.
uint64_t ConnectionOf(grpc::ServerContext& context) {
  grpc_auth_context* authentication = grpc_call_auth_context(context.c_call());
  const auto address = reinterpret_cast<uintptr_t>(authentication);
  grpc_auth_context_release(authentication);
  return std::hash<std::string>()(context.peer()) ^ address;
}

// To the limits, each connection is a client.
Requests::Requester RequesterOf(grpc::ServerContext& context, bool chunked) {
  return {ConnectionOf(context), {.local = IsLocal(context), .chunked = chunked}, [&context] {
            return context.IsCancelled();
          }};
}

v1::OperatorInfo& AddInfo(const Operator& op, v1::ListOperatorsResponse& listing) {
  v1::OperatorInfo& info = *listing.add_operators();
  info.set_name(std::string(op.name));
  info.set_version(op.version);
  for (const std::string_view name : op.inputs) info.add_inputs(std::string(name));
  for (const std::string_view name : op.outputs) info.add_outputs(std::string(name));
  for (const std::string_view name : op.attributes) info.add_attributes(std::string(name));
  return info;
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

Service::Service(Core& core, const Security& security, const std::string& ops_dir)
    : core_(core), security_(security), user_ops_(core, ops_dir) {
  const DeviceInfo& device = core.device.info();
  info_.set_version(OUTBOARD_VERSION);
  info_.set_protocol_revision(kProtocolRevision);
  info_.set_device(device.id);
  info_.set_device_name(device.name);
  info_.set_mps(device.mps);
  info_.set_gpu_uuid(device.gpu_uuid);
}

void Service::SetAddresses(const std::vector<std::string>& addresses,
                           const std::string& metrics_address, const std::string& health_address) {
  info_.mutable_addresses()->Add(addresses.begin(), addresses.end());
  info_.set_metrics_address(metrics_address);
  info_.set_health_address(health_address);
  info_complete_.Notify();
}

grpc::Status Service::Handle(const grpc::ServerContext* context,
                             const std::function<void()>& body) const {
  try {
    security_.CheckCall(*context);
    body();
    return grpc::Status::OK;
  } catch (const std::exception&) {
    const Error error = CurrentError();
    LogIfInternal(error);
    return {static_cast<grpc::StatusCode>(error.code()), error.what(),
            ToMessage(error).SerializeAsString()};
  }
}

grpc::Status Service::GetServerInfo(grpc::ServerContext* context,
                                    const v1::GetServerInfoRequest* /*request*/,
                                    v1::GetServerInfoResponse* response) {
  return Handle(context, [&] {
    info_complete_.WaitForNotification();
    *response = info_;
  });
}

grpc::Status Service::ListOperators(grpc::ServerContext* context,
                                    const v1::ListOperatorsRequest* request,
                                    v1::ListOperatorsResponse* response) {
  return Handle(context, [&] {
    const auto is_hidden = [&](const std::string& built_in) {
      return NameMeant(built_in, request->prefer_built_in()) != built_in;
    };
    const auto listed = [&](const std::string& users) {
      return is_hidden(users) ? users : user_ops::NameInCalls(users);
    };
    for (const Operator& op : AllOperators()) {
      if (!is_hidden(std::string(op.name))) AddInfo(op, *response);
    }
    const auto offer = user_ops_.offer();
    if (!offer) return;
    for (const auto& [name, op] : offer->folder.operators) {
      v1::OperatorInfo& info = AddInfo(op->op(), *response);
      info.set_name(listed(name));
      info.set_user_defined(true);
      info.set_gradient(listed(op->manifest().gradient));
      info.set_fingerprint(op->fingerprint());
    }
    response->mutable_broken()->insert(offer->folder.broken.begin(), offer->folder.broken.end());
    response->set_folder(offer->real_path);
  });
}

grpc::Status Service::ReloadOperators(grpc::ServerContext* context,
                                      const v1::ReloadOperatorsRequest* request,
                                      v1::ReloadOperatorsResponse* /*response*/) {
  return Handle(context, [&] { user_ops_.Reload(request->attachment()); });
}

grpc::Status Service::GetStatistics(grpc::ServerContext* context,
                                    const v1::GetStatisticsRequest* /*request*/,
                                    v1::GetStatisticsResponse* response) {
  return Handle(context, [&] {
    const auto [calls, sums] = core_.metrics.Totals();
    response->set_calls(calls);
    response->set_queue_seconds(sums.queue);
    response->set_transfer_seconds(sums.transfer);
    response->set_compute_seconds(sums.compute);
  });
}

grpc::Status Service::Plan(grpc::ServerContext* context, const v1::PlanRequest* request,
                           v1::PlanResponse* response) {
  return Handle(context, [&] { *response = core_.requests.Describe(request->call()); });
}

grpc::Status Service::Prepare(grpc::ServerContext* context, const v1::PrepareRequest* request,
                              v1::PrepareResponse* response) {
  return Handle(context, [&] { *response = core_.requests.Prepare(*request); });
}

grpc::Status Service::Attach(grpc::ServerContext* context, const v1::AttachRequest* /*request*/,
                             grpc::ServerWriter<v1::AttachResponse>* stream) {
  return Handle(context, [&] {
    const Attachments::Membership member(core_.attachments);
    v1::AttachResponse response;
    response.set_token(member.token());
    stream->Write(response);
    while (!context->IsCancelled() && !stopping_.WaitForNotificationWithTimeout(kAttachPoll)) {
    }
  });
}

grpc::Status Service::Allocate(grpc::ServerContext* context, const v1::AllocateRequest* request,
                               v1::AllocateResponse* response) {
  return Handle(context, [&] { response->set_region(core_.requests.Allocate(*request)); });
}

grpc::Status Service::Release(grpc::ServerContext* context, const v1::ReleaseRequest* request,
                              v1::ReleaseResponse* /*response*/) {
  return Handle(context, [&] {
    const auto attachment = core_.attachments.Find(request->attachment());
    for (const uint64_t id : request->ids()) attachment->Release(id);
  });
}

grpc::Status Service::Cancel(grpc::ServerContext* context, const v1::CancelRequest* request,
                             v1::CancelResponse* /*response*/) {
  return Handle(context, [&] { core_.requests.Cancel(*request); });
}

grpc::Status Service::Execute(grpc::ServerContext* context, const v1::ExecuteRequest* request,
                              v1::ExecuteResponse* response) {
  return Handle(
      context, [&] { *response = core_.requests.Execute(*request, RequesterOf(*context, false)); });
}

grpc::Status Service::ExecuteStream(grpc::ServerContext* context, Stream* stream) {
  return Handle(context, [&] {
    v1::ExecuteStreamRequest first;
    if (!stream->Read(&first) || (!first.has_call() && !first.has_program())) {
      throw InvalidArgument("call", "is missing; send it before any chunk");
    }
    const uint64_t program = first.program().id();
    core_.requests.Serve(CallsOf(first), program, RequesterOf(*context, true), [&](Job& job) {
      double& transfer = job.work().phases.transfer;
      Lap receiving;
      ReceiveInputs(job, *stream);
      transfer += receiving.Seconds();
      core_.requests.Run(job);
      Lap sending;
      SendOutputs(job, *stream);
      transfer += sending.Seconds();
    });
  });
}

grpc::Status Service::Measure(grpc::ServerContext* context, const v1::MeasureRequest* request,
                              v1::MeasureResponse* response) {
  return Handle(context, [&] {
    core_.requests.Serve({&request->call()}, 0, RequesterOf(*context, false), [&](Job& job) {
      if (request->repeats() < 1 || request->repeats() > kMostRepeats) {
        throw OutOfRange("repeats", "is ", request->repeats(), "; give 1 to ", kMostRepeats);
      }
      job.work().timed_runs = request->repeats();
      for (const double seconds : core_.requests.Run(job)) response->add_seconds(seconds);
    });
  });
}

}  // namespace outboard::server
