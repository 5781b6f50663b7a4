#include "server/rpc/job.h"

#include "kernels/operators.h"
#include "proto/wire/convert.h"
#include "server/rpc/operator_names.h"

namespace outboard::server {

Plan PlanCall(const v1::Call& call, Backend backend) {
  Signature signature = SignatureOf(call);
  signature.op = NameMeant(call);
  return MakePlan(signature, call.use_reference() ? Backend::kReference : backend);
}

std::vector<v1::Tensor> DescribeOutputs(const v1::Call& call, const Plan& plan) {
  if (call.outputs().empty()) {
    const auto& [name, spec] = *plan.outputs().begin();
    return {ToMessage(name, spec)};
  }
  std::vector<v1::Tensor> outputs;
  for (const v1::Tensor& output : call.outputs()) {
    const TensorSpec spec = output.has_spec() ? SpecOf(output) : plan.outputs().at(output.name());
    plan.ValidateOutput(output.name(), spec);
    outputs.push_back(ToMessage(output.name(), spec));
  }
  return outputs;
}

Job::Job(const Calls& calls, Backend backend, const Attachments& attachments, const Limits& limits,
         Admission::Ticket& ticket, Origin origin)
    : attachments_(attachments), limits_(limits), origin_(origin), work_{ticket} {
  if (calls.empty()) throw InvalidArgument("program", "has no calls; add one");
  if (std::ssize(calls) > limits.program_calls) {
    throw OverLimit("--max-program-calls", "program", "has ", calls.size(), " calls; split it");
  }
  for (const v1::Call* call : calls) {
    if (call->use_reference() != calls.front()->use_reference()) {
      throw InvalidArgument("use_reference", "differs within the program; set it on all or none");
    }
    AddStep(*call, backend);
  }
}

void Job::AddStep(const v1::Call& call, Backend backend) {
  const Plan& plan = plans_.emplace_back(PlanCall(call, backend));
  operations_ = limits_.Check(plan, operations_);
  ++work_.traffic.plans_made;
  const std::vector<v1::Tensor> described = DescribeOutputs(call, plan);
  work_.traffic.Add(plan);
  Step step{&plan};
  std::vector<size_t> values;
  for (const v1::Tensor& input : call.inputs()) {
    values.push_back(step.inputs[input.name()] = BindInput(call, input));
  }
  ByName<TensorView> written;
  for (int i = 0; i < std::ssize(described); ++i) {
    const std::string& name = described[i].name();
    const v1::Tensor& asked = i < call.outputs_size() ? call.outputs(i) : described[i];
    values.push_back(step.outputs[name] = BindOutput(call, asked, described[i]));
    if (asked.has_slice()) written[name] = work_.values.back().view;
  }
  ValidateDisjoint(written);
  value_of_tensor_.insert(value_of_tensor_.end(), values.begin(), values.end());
  work_.steps.push_back(std::move(step));
}

size_t Job::BindInput(const v1::Call& call, const v1::Tensor& input) {
  TensorView view{SpecOf(input)};
  const int64_t bytes = view.spec.extent_bytes();
  if (input.has_same_as()) return Earlier(input, view.spec);
  if (input.has_slice()) return Add(InRegion(call, input, view.spec, false));
  if (origin_.chunked && !input.has_content()) {
    view.data = chunked_inputs_.emplace_back(Allocate(input.name(), view.spec)).bytes.data();
  } else if (std::ssize(input.content()) == bytes) {
    work_.ticket.Reserve(static_cast<double>(bytes));
    // Kernels only read their inputs.
    view.data = reinterpret_cast<std::byte*>(const_cast<char*>(input.content().data()));
    work_.traffic.inline_bytes += bytes;
  } else {
    throw InvalidArgument(input.name(), "has ", input.content().size(), " bytes of content but ",
                          view.spec.dtype, " ", ToString(view.spec.shape), " takes ", bytes,
                          "; send exactly those");
  }
  return Add({std::move(view)});
}

size_t Job::BindOutput(const v1::Call& call, const v1::Tensor& asked, const v1::Tensor& described) {
  const std::string& name = described.name();
  TensorView view{SpecOf(described)};
  if (!asked.temporary()) outputs_.push_back(described);
  if (asked.has_slice()) {
    inline_outputs_.push_back({name, {}});
    return Add(InRegion(call, asked, view.spec, true));
  }
  // Gaps would send the client whatever the server's memory held.
  if (!view.spec.dense()) {
    throw InvalidArgument(name, "strides ", ToString(view.spec.strides),
                          " leave gaps in an output without a region; ask for a dense layout");
  }
  if (asked.temporary()) return Add({std::move(view), true, true});
  reply_bytes_ += view.spec.extent_bytes();
  if (!origin_.chunked && reply_bytes_ > kUnaryBytesLimit) {
    throw OutOfRange(name, "brings the reply to ", reply_bytes_, " bytes, over the limit of ",
                     kUnaryBytesLimit, "; call ExecuteStream or pass a region");
  }
  view.data = inline_outputs_.emplace_back(Allocate(name, view.spec)).bytes.data();
  return Add({std::move(view), true});
}

size_t Job::Earlier(const v1::Tensor& input, const TensorSpec& spec) const {
  if (input.same_as() >= value_of_tensor_.size()) {
    throw OutOfRange(input.name(), "is the same as tensor ", input.same_as(), " but ",
                     value_of_tensor_.size(), " come before its call; name one of those");
  }
  const size_t index = value_of_tensor_[input.same_as()];
  const TensorSpec& earlier = work_.values[index].view.spec;
  if (earlier.shape != spec.shape || !earlier.SameLayout(spec)) {
    throw InvalidArgument(input.name(), "differs from tensor ", input.same_as(),
                          "; describe it as ", earlier.dtype, " ", ToString(earlier.shape),
                          " with strides ", ToString(earlier.strides));
  }
  return index;
}

Value Job::InRegion(const v1::Call& call, const v1::Tensor& tensor, const TensorSpec& spec,
                    bool is_output) {
  const std::string& name = tensor.name();
  const v1::RegionSlice& slice = tensor.slice();
  Lease lease =
      attachments_.Find(call.attachment())
          ->Lend(name, slice.region(), slice.offset(), spec.extent_bytes(), SizeOf(spec.dtype));
  const Region::Traits& traits = lease.first().traits();
  if (!origin_.local && !traits.resident) {
    throw FieldError(Code::kPermissionDenied, name, "region ", slice.region(),
                     " cannot be used over TCP; connect to the Unix socket or send the bytes");
  }
  if (traits.on_gpu && call.use_reference()) {
    throw InvalidArgument(name, "is in GPU memory but the reference runs on the host; ",
                          "pass a host tensor");
  }
  if (!traits.resident) work_.traffic.AddShared(spec, traits.on_gpu, slice.staged());
  return Value::Leased(spec, is_output, std::move(lease));
}

size_t Job::Add(Value value) {
  work_.values.push_back(std::move(value));
  return work_.values.size() - 1;
}

Job::Payload Job::Allocate(const std::string& name, const TensorSpec& spec) {
  const int64_t bytes = spec.extent_bytes();
  work_.traffic.inline_bytes += bytes;
  return {name, {work_.ticket.Allocate(bytes), static_cast<size_t>(bytes)}};
}

}  // namespace outboard::server
