#include "kernels/core/route.h"

#include <algorithm>

#include "kernels/core/numeric.h"
#include "kernels/cpu/copy.h"
#include "kernels/cuda/copy.h"

namespace outboard {

TensorSpec AsSeenBy(Backend backend, const TensorSpec& required) {
  if (backend != Backend::kReference) return required;
  return TensorSpec::Contiguous(IsFloating(required.dtype) ? DType::kFloat64 : required.dtype,
                                required.shape);
}

Route::Route(const Plan& plan, std::vector<Operand> operands)
    : plan_(plan),
      operands_(std::move(operands)),
      workspace_bytes_(RoundUp(plan.requirements().workspace_bytes, kWorkspaceAlignment)) {
  for (int slot = 0; slot < kMaxTensors; ++slot) {
    if (const auto& required = plan.requirements().inputs[slot]) {
      AddLeg(false, slot, plan.op().inputs[slot], *required);
    }
    if (const auto& required = plan.requirements().outputs[slot]) {
      AddLeg(true, slot, plan.op().outputs[slot], *required);
    }
  }
}

void Route::AddLeg(bool is_output, int slot, std::string_view name, const TensorSpec& required) {
  const TensorSpec layout = AsSeenBy(plan_.backend(), required);
  Leg& leg = legs_.emplace_back(Leg{is_output, slot, std::nullopt, std::nullopt, workspace_bytes_});
  const auto operand = std::ranges::find_if(operands_, [&](const Operand& candidate) {
    return candidate.name == name && (candidate.role != Role::kInput) == is_output;
  });
  if (operand != operands_.end()) {
    leg.operand = operand - operands_.begin();
    // A copy converts only between floating types. It would take an integer's bits for a float's.
    if (const DType given = operand->spec.dtype;
        given != layout.dtype && !(IsFloating(given) && IsFloating(layout.dtype))) {
      throw InvalidArgument(name, "is ", given, "; convert it to ", required.dtype);
    }
    has_work_ |= is_output && operand->spec.elements() > 0;
    if (operand->role != Role::kOutputInPlace && operand->spec.SameLayout(layout)) return;
    rearranged_bytes_ += layout.extent_bytes();
  }
  leg.detour = layout;
  workspace_bytes_ += RoundUp(layout.extent_bytes(), kWorkspaceAlignment);
}

template <class Queue, class RunKernel>
void Route::RunOn(Addresses addresses, std::byte* workspace, Queue& queue,
                  RunKernel run_kernel) const {
  if (!has_work_) return;
  const auto view = [&](size_t index) {
    return TensorView{operands_[index].spec, addresses[index]};
  };
  Buffers buffers;
  buffers.workspace = workspace;
  for (const Leg& leg : legs_) {
    std::byte* data = leg.operand && !leg.detour ? addresses[*leg.operand] : workspace + leg.offset;
    (leg.is_output ? buffers.outputs : buffers.inputs)[leg.slot] = data;
    if (!leg.is_output && leg.detour && leg.operand) {
      Copy(view(*leg.operand), {*leg.detour, data}, queue);
    }
  }
  run_kernel(buffers);
  for (const Leg& leg : legs_) {
    if (leg.is_output && leg.detour && leg.operand) {
      Copy({*leg.detour, workspace + leg.offset}, view(*leg.operand), queue);
    }
  }
}

void Route::Run(Addresses addresses, std::byte* workspace, ThreadPool& pool) const {
  for (const Leg& leg : legs_) {
    const ValueCheck& check = plan_.requirements().value_checks[leg.slot];
    if (check && !leg.is_output && leg.operand)
      check({operands_[*leg.operand].spec, addresses[*leg.operand]});
  }
  RunOn(addresses, workspace, pool, [&](const Buffers& buffers) {
    if (plan_.backend() == Backend::kReference) {
      plan_.kernel().RunReference(buffers);
    } else {
      plan_.kernel().RunCpu(buffers, pool);
    }
  });
}

void Route::Run(Addresses addresses, std::byte* workspace, cudaStream_t stream) const {
  RunOn(addresses, workspace, stream,
        [&](const Buffers& buffers) { plan_.kernel().RunCuda(buffers, stream); });
}

}  // namespace outboard
