#pragma once

#include "kernels/cuda/device.cuh"

namespace outboard {

struct Scan {
  int before;  // The sum over the threads before this one.
  int total;
};

// All threads of a block must call it. `warp_totals` is shared memory.
template <int kWarps>
__device__ __forceinline__ Scan ScanBlock(int own, int (&warp_totals)[kWarps]) {
  const int thread = static_cast<int>(threadIdx.x);
  Scan scan = {};
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int others = __shfl_xor_sync(kWholeWarp, own, distance);
    if ((thread & distance) != 0) scan.before += others;
    own += others;
  }
  if (thread % kWarpSize == 0) warp_totals[thread / kWarpSize] = own;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp == thread / kWarpSize) scan.before += scan.total;
    scan.total += warp_totals[warp];
  }
  return scan;
}

}  // namespace outboard
