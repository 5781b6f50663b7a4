#include "kernels/ops/ms_deform_attn/launch.h"

namespace outboard::ms_deform_attn {

void Family::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const auto wants = [&](int slot) { return buffers.outputs[slot] != nullptr; };
  if (!plan.gradient || wants(kForLocations) || wants(kForWeights))
    LaunchGather(plan, buffers, stream);
  if (plan.gradient && wants(kForValue)) LaunchScatter(plan, buffers, stream);
}

}  // namespace outboard::ms_deform_attn
