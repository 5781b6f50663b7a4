#include "server/rpc/job.h"

#include "kernels/operators.h"
#include "proto/convert.h"

namespace outboard::server {

Plan PlanCall(const v1::Call& call, Backend backend) {
  return MakePlan(SignatureOf(call), call.use_reference() ? Backend::kReference : backend);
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

Job::Job(const v1::Call& call, Backend backend, const Attachments& attachments, Origin origin)
    : call_(call),
      attachments_(attachments),
      origin_(origin),
      plan_(PlanCall(call, backend)),
      work_{plan_},
      outputs_(DescribeOutputs(call, plan_)) {
  for (const v1::Tensor& input : call.inputs()) BindInput(input);
  BindOutputs();
}

void Job::BindInput(const v1::Tensor& input) {
  TensorView view{SpecOf(input)};
  const int64_t bytes = view.spec.extent_bytes();
  if (input.has_slice()) {
    view.data = InRegion(input.name(), view.spec, input.slice());
  } else if (origin_.chunked && !input.has_content()) {
    view.data = chunked_inputs_.emplace_back(Allocate(input.name(), view.spec)).bytes.data();
  } else if (std::ssize(input.content()) == bytes) {
    // Kernels only read their inputs.
    view.data = reinterpret_cast<std::byte*>(const_cast<char*>(input.content().data()));
    work_.traffic.inline_bytes += bytes;
  } else {
    throw InvalidArgument(input.name(), "has ", input.content().size(), " bytes of content but ",
                          view.spec.dtype, " ", ToString(view.spec.shape), " takes ", bytes,
                          "; send exactly those");
  }
  work_.operands.inputs.emplace(input.name(), std::move(view));
}

void Job::BindOutputs() {
  int64_t reply_bytes = 0;
  for (int i = 0; i < std::ssize(outputs_); ++i) {
    const std::string& name = outputs_[i].name();
    TensorView view{SpecOf(outputs_[i])};
    if (i < call_.outputs_size() && call_.outputs(i).has_slice()) {
      view.data = InRegion(name, view.spec, call_.outputs(i).slice());
      inline_outputs_.push_back({name, {}});
    } else {
      // Gaps would send the client whatever the server's memory held.
      if (!view.spec.dense()) {
        throw InvalidArgument(name, "strides ", ToString(view.spec.strides),
                              " leave gaps in an inline output; ask for a dense layout");
      }
      reply_bytes += view.spec.extent_bytes();
      if (!origin_.chunked && reply_bytes > kUnaryBytesLimit) {
        throw OutOfRange(name, "brings the reply to ", reply_bytes, " bytes, over the limit of ",
                         kUnaryBytesLimit, "; call ExecuteStream or pass a region");
      }
      view.data = inline_outputs_.emplace_back(Allocate(name, view.spec)).bytes.data();
    }
    work_.operands.outputs.emplace(name, std::move(view));
  }
  ValidateDisjoint(work_.operands.outputs);
}

std::byte* Job::InRegion(const std::string& name, const TensorSpec& spec,
                         const v1::RegionSlice& slice) {
  if (!origin_.local) {
    throw FieldError(Code::kPermissionDenied, name, "region ", slice.region(),
                     " cannot be used over TCP; connect to the Unix socket or send the bytes");
  }
  const Region region = attachments_.Lease(call_.attachment(), slice.region(), name);
  const auto bytes = static_cast<uint64_t>(spec.extent_bytes());
  if (slice.offset() > region.size || bytes > region.size - slice.offset()) {
    throw OutOfRange(name, bytes, " bytes at offset ", slice.offset(), " end past the region's ",
                     region.size, "; lower the offset or register more memory");
  }
  if (slice.offset() % SizeOf(spec.dtype) != 0) {
    throw InvalidArgument(name, "offset ", slice.offset(), " is misaligned for ", spec.dtype,
                          "; use a multiple of ", SizeOf(spec.dtype));
  }
  if (region.on_gpu && plan_.backend() != Backend::kCuda) {
    throw InvalidArgument(name, "is in GPU memory but the reference runs on the host; ",
                          "pass a host tensor");
  }
  memory_.push_back(region.base);
  std::byte* data = region.base.get() + slice.offset();
  if (region.on_gpu) work_.on_gpu.insert(data);
  Traffic& traffic = work_.traffic;
  int64_t& shared = region.on_gpu ? traffic.shared_gpu_bytes : traffic.shared_host_bytes;
  (slice.staged() ? traffic.staged_bytes : shared) +=
      std::min(spec.extent_bytes(), spec.elements() * SizeOf(spec.dtype));
  return data;
}

Job::Payload Job::Allocate(const std::string& name, const TensorSpec& spec) {
  const int64_t bytes = spec.extent_bytes();
  work_.traffic.inline_bytes += bytes;
  return {name, {memory_.emplace_back(AllocateHost(bytes)).get(), static_cast<size_t>(bytes)}};
}

}  // namespace outboard::server
