// Loads kernels without running them: their launches are captured into a graph, which is built and
// thrown away.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace outboard {

// Nothing else may use the stream meanwhile. Throws what `enqueue` throws, or if memory runs out.
void DryRun(cudaStream_t stream, const std::function<void()>& enqueue);

// A plain wait for the whole device would fail during another thread's dry run, and spoil it.
void WaitForDevice();

}  // namespace outboard
