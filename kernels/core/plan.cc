#include "kernels/core/plan.h"

#include <algorithm>

#include "kernels/core/copy.h"
#include "kernels/core/numeric.h"

namespace outboard {
namespace {

constexpr int64_t kWorkspaceAlignment = 256;

bool Overlap(const TensorView& a, const TensorView& b) {
  const auto a_begin = reinterpret_cast<intptr_t>(a.data);
  const auto b_begin = reinterpret_cast<intptr_t>(b.data);
  return std::max(a_begin, b_begin) <
         std::min(a_begin + a.spec.extent_bytes(), b_begin + b.spec.extent_bytes());
}

}  // namespace

void ValidateDisjoint(const ByName<TensorView>& outputs) {
  for (const auto& [name, output] : outputs) {
    for (const auto& [other_name, other] : outputs) {
      if (name != other_name && Overlap(output, other)) {
        throw InvalidArgument(name, "overlaps ", other_name, "; give each output its own memory");
      }
    }
  }
}

Plan::Plan(const Operator& op, const Signature& signature, Backend backend)
    : op_(op), backend_(backend) {
  Planner planner(op, signature, backend);
  kernel_ = op.plan(planner);
  requirements_ = planner.requirements();
  for (int slot = 0; slot < std::ssize(op.outputs); ++slot) {
    if (!planner.Wants(slot)) continue;
    const std::optional<TensorSpec>& layout = requirements_.outputs[slot];
    if (!layout) {
      throw InvalidArgument("outputs", "'", op.outputs[slot],
                            "' does not follow from these inputs; leave it out");
    }
    outputs_.emplace(op.outputs[slot], *layout);
  }
}

void Plan::ValidateOutput(const std::string& name, const TensorSpec& spec) const {
  ValidateSpec(name, spec);
  const TensorSpec& planned = outputs_.at(name);
  if (spec.dtype != planned.dtype || spec.shape != planned.shape) {
    throw InvalidArgument(name, "the output is ", spec.dtype, " ", ToString(spec.shape), "; pass ",
                          planned.dtype, " ", ToString(planned.shape));
  }
  if (spec.overlaps_itself()) {
    throw InvalidArgument(name, "strides ", ToString(spec.strides),
                          " make the output's elements overlap; pass a contiguous tensor");
  }
}

Call::Call(const Plan& plan, const Operands& operands)
    : plan_(plan),
      workspace_bytes_(RoundUp(plan.requirements_.workspace_bytes, kWorkspaceAlignment)) {
  for (const auto& [name, output] : operands.outputs) has_work_ |= output.spec.elements() > 0;
  const Operator& op = plan.op();
  for (int slot = 0; slot < kMaxTensors; ++slot) {
    if (const auto& required = plan.requirements_.inputs[slot]) {
      Route(false, slot, *required, &operands.inputs.at(std::string(op.inputs[slot])), false);
    }
    if (const auto& required = plan.requirements_.outputs[slot]) {
      const auto found = operands.outputs.find(op.outputs[slot]);
      const TensorView* output = found == operands.outputs.end() ? nullptr : &found->second;
      const bool in_place =
          output != nullptr && std::ranges::any_of(operands.inputs, [&](const auto& input) {
            return Overlap(*output, input.second);
          });
      Route(true, slot, *required, output, in_place);
    }
  }
}

void Call::Route(bool is_output, int slot, const TensorSpec& required, const TensorView* operand,
                 bool must_detour) {
  const TensorSpec layout = plan_.backend() == Backend::kReference
                                ? TensorSpec::Contiguous(DType::kFloat64, required.shape)
                                : required;
  if (operand != nullptr && !must_detour && operand->spec.SameLayout(layout)) {
    (is_output ? direct_.outputs : direct_.inputs)[slot] = operand->data;
    return;
  }
  detours_.push_back({is_output, slot, layout, workspace_bytes_,
                      operand != nullptr ? std::optional(*operand) : std::nullopt});
  workspace_bytes_ += RoundUp(layout.extent_bytes(), kWorkspaceAlignment);
  if (operand != nullptr) rearranged_bytes_ += layout.extent_bytes();
}

template <class Queue, class RunKernel>
void Call::RunOn(std::byte* workspace, Queue& queue, RunKernel run_kernel) const {
  if (!has_work_) return;
  Buffers buffers = direct_;
  buffers.workspace = workspace;
  for (const Detour& detour : detours_) {
    std::byte* data = workspace + detour.offset;
    (detour.is_output ? buffers.outputs : buffers.inputs)[detour.slot] = data;
    if (!detour.is_output && detour.operand) Copy(*detour.operand, {detour.layout, data}, queue);
  }
  run_kernel(buffers);
  for (const Detour& detour : detours_) {
    if (detour.is_output && detour.operand) {
      Copy({detour.layout, workspace + detour.offset}, *detour.operand, queue);
    }
  }
}

void Call::Run(std::byte* workspace, ThreadPool& pool) const {
  RunOn(workspace, pool, [&](const Buffers& buffers) {
    if (plan_.backend() == Backend::kReference) {
      plan_.kernel_->RunReference(buffers);
    } else {
      plan_.kernel_->RunCpu(buffers, pool);
    }
  });
}

void Call::Run(std::byte* workspace, cudaStream_t stream) const {
  RunOn(workspace, stream,
        [&](const Buffers& buffers) { plan_.kernel_->RunCuda(buffers, stream); });
}

}  // namespace outboard
