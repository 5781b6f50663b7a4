#include "kernels/core/composition.h"

#include <algorithm>

#include "kernels/core/numeric.h"
#include "kernels/cpu/thread_pool.h"

namespace outboard {

std::byte* Composition::Addresses::Of(const Tensor& tensor) const {
  if (tensor.home == Tensor::Home::kWorkspace) return buffers_.workspace + tensor.at;
  return static_cast<std::byte*>(
      (tensor.home == Tensor::Home::kInput ? buffers_.inputs : buffers_.outputs)[tensor.at]);
}

void Composition::Runner::RunReference(const Plan& plan, const Buffers& buffers) {
  ThreadPool alone(1);
  RunCpu(plan, buffers, alone);
}

void Composition::Runner::RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool) {
  for (const Step& step : plan.steps_) step.on_host({buffers, plan.intermediate_bytes_}, pool);
}

void Composition::Runner::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  for (const Step& step : plan.steps_) step.on_gpu({buffers, plan.intermediate_bytes_}, stream);
}

Composer::Tensor Composer::Read(int input, const TensorSpec& layout) {
  planner_.Read(input, layout);
  return {AsSeenBy(planner_.backend(), layout), Tensor::Home::kInput, input};
}

Composer::Tensor Composer::Write(int output, const TensorSpec& layout) {
  planner_.Write(output, layout);
  return {AsSeenBy(planner_.backend(), layout), Tensor::Home::kOutput, output};
}

Composer::Tensor Composer::Call(const Operator& op, Attributes attributes,
                                const ByName<Tensor>& inputs, const std::string& output,
                                const std::optional<Tensor>& into) {
  Signature signature{std::string(op.name), std::move(attributes), {}, {output}};
  std::vector<Operand> operands;
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : inputs) {
    signature.inputs[name] = tensor.spec;
    operands.push_back({name, tensor.spec, Role::kInput});
    tensors.push_back(tensor);
  }
  Plan plan(op, signature, planner_.backend());
  planner_.AddCost(plan.requirements().cost);
  for (const WarmUp& warm_up : plan.requirements().warm_ups) planner_.AddWarmUp(warm_up);
  Tensor result = into ? *into : Reserve(plan.outputs().at(output));
  plan.ValidateOutput(output, result.spec.As(plan.outputs().at(output).dtype));
  operands.push_back({output, result.spec, Role::kOutput});
  tensors.push_back(result);
  const auto call = std::make_shared<const PreparedCall>(std::move(plan), std::move(operands));
  Add(
      [call, tensors](const Composition::Addresses& at, auto&& queue) {
        std::array<std::byte*, kMaxTensors + 1> addresses;
        std::ranges::transform(tensors, addresses.begin(),
                               [&](const Tensor& tensor) { return at.Of(tensor); });
        call->route().Run({addresses.data(), tensors.size()}, at.scratch(), queue);
      },
      call->route().workspace_bytes());
  return result;
}

Composer::Tensor Composer::Intermediate(const TensorSpec& layout) {
  return Reserve(AsSeenBy(planner_.backend(), layout));
}

Composer::Tensor Composer::Reserve(const TensorSpec& spec) {
  Tensor tensor{spec, Tensor::Home::kWorkspace, used_bytes_};
  used_bytes_ += RoundUp(spec.extent_bytes(), kWorkspaceAlignment);
  composition_.intermediate_bytes_ = std::max(composition_.intermediate_bytes_, used_bytes_);
  return tensor;
}

Composition Composer::Finish() {
  planner_.ReserveWorkspace(composition_.intermediate_bytes_ + step_bytes_);
  return std::move(composition_);
}

}  // namespace outboard
