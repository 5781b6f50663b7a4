// The CUDA kernels' entry points. Each kind has its own file, so that they compile side by side.
// For db, each leaves a partial sum per tile in the workspace: [channels, batch, tiles].
#pragma once

#include "kernels/ops/filtered_lrelu/filtered_lrelu.h"

namespace outboard::filtered_lrelu {

void LaunchGeneral(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
void LaunchPointwise(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
void LaunchPolyphase(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
void LaunchMarch(const Plan& plan, const Buffers& buffers, cudaStream_t stream);

// False if this GPU cannot run it.
template <class T>
bool LaunchTensorCore(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
// Follows it in a forward call, and runs the polyphase kernel if need be (see trial.cuh).
void RepeatIfTrialFailed(const Plan& plan, const Buffers& buffers, cudaStream_t stream);

}  // namespace outboard::filtered_lrelu
