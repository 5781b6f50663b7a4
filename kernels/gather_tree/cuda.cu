#include "kernels/core/device.cuh"
#include "kernels/gather_tree/beams.h"

namespace outboard {
namespace {

// Each step waits for the one before, so small blocks spread the few beams over more caches.
constexpr int kThreads = 64;

__global__ void FollowBeams(const __grid_constant__ gather_tree::Beams beams) {
  for (int64_t index = GridIndex(); index < beams.count(); index += GridSize()) beams.Follow(index);
}

}  // namespace

void GatherTree::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const gather_tree::Beams beams(plan, buffers);
  Launch(FollowBeams, {BlocksFor(beams.count(), kThreads), kThreads}, stream, beams);
}

}  // namespace outboard
