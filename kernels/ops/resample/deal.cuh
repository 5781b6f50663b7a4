// Deals a block's tile to its warps, to suit the course that the tile's rows take through x.
//
// An access costs by the lines of x that its lanes touch. A warp therefore lies flat, as long as
// the points of a row stay within few rows of x. On a turned grid, it stands upright, and its lanes
// cover an area that is small whichever way it is turned. With 4 rows a thread:
//
//    flat                                  upright
//    +-------------------------------+     +-------+-------+-------+-------+
//    | warp 0: 32×1 lanes, 4 times   |     | warp  | warp  | warp  | warp  |
//    | warp 1                        |     |   0   |   1   |   2   |   3   |   8×4 lanes,
//    | warp 2                        |     |       |       |       |       |   4 times
//    | warp 3                        |     |       |       |       |       |
//    +-------------------------------+     +-------+-------+-------+-------+
//
// The choice changes only which thread takes which point.
#pragma once

#include "kernels/ops/resample/linear_work.cuh"

namespace outboard::resample {

// The rows of x that are crossed per point, from the point `distance` lanes to the left to this
// one. The whole warp must call it.
template <int D>
__device__ __forceinline__ float Slope(const Geometry<float>& geometry,
                                       const float (&coordinates)[D], int distance) {
  float rows = 0;
#pragma unroll
  for (int d = 0; d + 1 < D; ++d) {
    const float step = coordinates[d] - __shfl_up_sync(kWholeWarp, coordinates[d], distance);
    rows += fabsf(step) * geometry.axes[d].scale;
  }
  return rows / static_cast<float>(distance);
}

// The whole block must construct it.
template <class T, int D, int kRows>
struct Deal {
  Share<T> share;
  float coordinates[kRows][D];  // Of the share's points.
  bool scattered = false;       // The same in the whole warp, and only found forward.

  __device__ __forceinline__ Deal(const LinearWork<T>& work, bool forward)
      : share(work, kRows, false) {
    const Geometry<float>& geometry = work.task.geometry;
    share.LoadCoordinates(work, coordinates);
    if (D == 1 || work.lane_bits != 0) return;
    // A quarter of the lanes carry each vote.
    if (forward) {
      const bool apart = Slope(geometry, coordinates[0], 1) > tuning::kScattered;
      scattered = __popc(__ballot_sync(kWholeWarp, apart && share.Has(0))) > kWarpSize / 4;
    }
    // Over several points, so that a little noise does not count.
    const bool steep = Slope(geometry, coordinates[0], kUprightLanes) >
                       (forward ? tuning::kSteepForward : tuning::kSteepBackward);
    const bool upright =
        __syncthreads_count(steep && share.Has(0) && !scattered) > tuning::kWarps * kWarpSize / 4;
    if (!upright) return;
    share = Share<T>(work, kRows, true);
    share.LoadCoordinates(work, coordinates);
  }
};

}  // namespace outboard::resample
