// The kernels for linear interpolation.
//
// A thread locates a few points once, and then goes through their channels (linear_work.cuh,
// deal.cuh). There are three ways to do that:
//
//   interior.cuh   Points strictly inside a planar x, which need no boundary rules. Forward, a warp
//                  takes this way for all of its points or for none. Backward, it does for those
//                  that it can, if they lie close together.
//   paired.cuh     Points that are scattered. Backward, also what remains of a turned tile.
//   anywhere.cuh   All others.
//
// T is the stored type and D the number of axes. Row carries a tuning::Shape. With kExact, the
// gradient for x is added up in exact sums (exact_sums.cuh).
//
// On smooth grids, memory bounds the forward kernel and atomics the backward one, so terms that go
// to one element are added up before they take an atomic. On turned grids, the bound is the lines
// that L1 looks up, and on random ones the sectors that L2 serves: each is over 90% busy.
#pragma once

#include "kernels/ops/resample/anywhere.cuh"
#include "kernels/ops/resample/deal.cuh"
#include "kernels/ops/resample/interior.cuh"
#include "kernels/ops/resample/paired.cuh"

namespace outboard::resample {

// Calls `visit` with a share of `step` points at a time, unless the whole warp has none of them.
template <class T, class Visit>
__device__ __forceinline__ void InSteps(const Share<T>& share, int rows, int step, Visit visit) {
#pragma unroll 1
  for (int p = 0; p < rows; p += step) {
    Share<T> few = share;
    few.first_point = share.Point(p);
    few.present = share.present >> p & ((1U << step) - 1);
    if (__any_sync(kWholeWarp, few.present) != 0) visit(few);
  }
}

template <class T, int D, class Row>
__global__ void __launch_bounds__(tuning::kWarps* kWarpSize, Row::kShape.blocks_per_sm)
    LinearForward(const __grid_constant__ LinearWork<T> work) {
  constexpr tuning::Shape kShape = Row::kShape;
  const Deal<T, D, Row::kShape.rows> deal(work, true);
  const Share<T>& share = deal.share;
  if (__all_sync(kWholeWarp, share.present == 0) != 0) return;
  if (deal.scattered) {
    InSteps(share, kShape.rows, kShape.paired,
            [&](const Share<T>& few) { ForwardPaired<T, D, Row::kShape.paired>(work, few); });
    return;
  }
  if (work.planar && ForwardInterior(work, share, deal.coordinates)) return;
  InSteps(share, kShape.rows, kShape.anywhere,
          [&](const Share<T>& few) { ForwardAnywhere<T, D, Row::kShape.anywhere>(work, few); });
}

template <class T, int D, class Row, bool kExact>
__global__ void __launch_bounds__(tuning::kWarps* kWarpSize, Row::kShape.blocks_per_sm)
    LinearBackward(const __grid_constant__ LinearWork<T> work) {
  constexpr tuning::Shape kShape = Row::kShape;
  Deal<T, D, Row::kShape.rows> deal(work, false);
  Share<T>& share = deal.share;
  const Adder<kExact> adder(work);
  const bool spread = work.planar && !BackwardInterior<Row>(work, share, deal.coordinates, adder);
  if (spread || share.IsUpright(work)) {
    InSteps(share, kShape.rows, kShape.paired, [&](const Share<T>& few) {
      BackwardPaired<T, D, Row::kShape.paired>(work, few, adder);
    });
    return;
  }
  InSteps(share, kShape.rows, kShape.anywhere, [&](const Share<T>& few) {
    BackwardAnywhere<T, D, Row::kShape.anywhere>(work, few, adder);
  });
}

}  // namespace outboard::resample
