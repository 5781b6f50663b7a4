#include "server/rpc/requests.h"

#include <algorithm>

#include "kernels/operators.h"
#include "kernels/user_ops/registry.h"
#include "proto/wire/convert.h"
#include "server/rpc/operator_names.h"

namespace outboard::server {
namespace {

// A prepared call keeps its attributes, even those that its operator did not look at.
constexpr size_t kLargestKeptCall = 16 << 10;

// Null if there is none.
const Operator* OperatorNamedIn(const v1::Call& call) {
  const std::string name = NameMeant(call);
  const auto found = std::ranges::find(AllOperators(), name, &Operator::name);
  return found != AllOperators().end() ? &*found : user_ops::FindOperator(name);
}

std::string_view OperatorLabel(const v1::Call& call) {
  const Operator* op = OperatorNamedIn(call);
  return op != nullptr ? op->name : "unknown";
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

}  // namespace

v1::PlanResponse Requests::Describe(const v1::Call& call) const {
  return Describe(call, [](const Plan&, const v1::PlanResponse&) {});
}

v1::PrepareResponse Requests::Prepare(const v1::PrepareRequest& request) const {
  const v1::Call& call = request.call();
  v1::PrepareResponse response;
  *response.mutable_plan() = Describe(call, [&](Plan plan, const v1::PlanResponse& described) {
    if (call.use_reference()) {
      throw InvalidArgument("use_reference", "is set, which no lane runs; call Execute");
    }
    if (call.ByteSizeLong() > kLargestKeptCall) {
      throw OutOfRange("call", "has ", call.ByteSizeLong(),
                       " bytes; describe it, without data, in ", kLargestKeptCall);
    }
    plan.WarmUp();
    const auto kept =
        std::make_shared<KeptCall>(std::move(plan), OperandsOf(request, described), metrics_);
    const auto attachment = attachments_.Find(call.attachment());
    response.set_id(attachment->Add(kept));
    // A reload that began after this point has seen the call, and left its operator alone.
    if (OperatorNamedIn(call) != &kept->call.plan().op()) {
      attachment->Release(response.id());
      throw Error(Code::kFailedPrecondition,
                  Text(call.operator_(), " has just been reloaded; make the call again"));
    }
    response.set_workspace_bytes(kept->call.route().workspace_bytes());
  });
  return response;
}

v1::PlanResponse Requests::Describe(
    const v1::Call& call, const std::function<void(Plan, const v1::PlanResponse&)>& keep) const {
  try {
    v1::PlanResponse response;
    device_.Select();
    Plan plan = PlanCall(call, device_.backend());
    limits_.Check(plan);
    for (v1::Tensor& output : DescribeOutputs(call, plan))
      *response.add_outputs() = std::move(output);
    response.set_kernel(std::string(plan.kernel_name()));
    response.set_slow_kernel(plan.requirements().slow_kernel);
    keep(std::move(plan), response);
    metrics_.Count({.plans_made = 1});
    return response;
  } catch (const std::exception&) {
    // Clients plan before they execute, so this is where most bad calls end.
    metrics_.CountFailure(OperatorLabel(call), "plan", CurrentError().code());
    throw;
  }
}

uint64_t Requests::Allocate(const v1::AllocateRequest& request) const {
  const uint64_t size = request.size();
  if (size == 0) throw OutOfRange("size", "is 0; allocate at least one byte");
  return attachments_.Find(request.attachment())->AddResident(size, [&] {
    const auto share =
        admission_.ReserveLasting(device_.info().gpu ? 0 : static_cast<int64_t>(size));
    std::unique_ptr<Region> region = device_.AllocateResident(size);
    region->Hold(share);
    return region;
  });
}

v1::ExecuteResponse Requests::Execute(const v1::ExecuteRequest& request,
                                      const Requester& requester) const {
  v1::ExecuteResponse response;
  Serve(CallsOf(request), request.program().id(), requester, [&](Job& job) {
    Run(job);
    for (size_t i = 0; i < job.outputs().size(); ++i) {
      v1::Tensor& output = *response.add_outputs() = job.outputs()[i];
      const std::span<std::byte> bytes = job.inline_outputs()[i].bytes;
      if (!bytes.empty()) output.set_content(bytes.data(), bytes.size());
    }
  });
  return response;
}

void Requests::Cancel(const v1::CancelRequest& request) const {
  cancellations_.Cancel(request.attachment(), request.program());
}

void Requests::Serve(const Job::Calls& calls, uint64_t program, const Requester& requester,
                     const std::function<void(Job&)>& serve) const {
  const std::string_view op = calls.size() == 1 ? OperatorLabel(*calls.front()) : "program";
  Lap lap;
  try {
    std::optional<Cancellations::Running> running;
    if (program != 0 && !calls.empty()) {
      running.emplace(cancellations_, calls.front()->attachment(), program);
    }
    Admission::Ticket ticket(admission_, requester.client, [&] {
      return requester.abandoned() || (running && running->cancelled());
    });
    if (running) ticket.CheckWanted();
    device_.Select();
    Job job(calls, device_.backend(), attachments_, limits_, ticket, requester.origin);
    serve(job);
    const Metrics::Series& series = metrics_.SeriesFor(op, PathLabel(calls));
    metrics_.CountSuccess(series, job.work().traffic);
    series.Observe(lap.Seconds(), job.work().phases);
  } catch (const std::exception&) {
    metrics_.CountFailure(op, PathLabel(calls), CurrentError().code());
    throw;
  }
}

std::vector<double> Requests::Run(Job& job) const {
  Work& work = job.work();
  return (work.steps.front().plan->backend() == Backend::kReference ? host_ : device_).Run(work);
}

}  // namespace outboard::server
