// How the products' and the gradients' kernels divide their work.
//
// A lane takes one column of a few rows, so a warp's loads are coalesced whatever the shifts are.
// The warps of a block take different `parts` for the same lanes: other shifts, or other channels.
// They read mostly the same lines, which the first-level cache then holds.
//
// A small call has too few warps to hide the memory's delay. Several then share each sum, as its
// `slices`, and add their results in a fixed order.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/ops/correlation/correlation.h"
#include "kernels/ops/correlation/tuning.h"

namespace outboard::correlation {

inline constexpr int kWarpsPerBlock = tuning::kThreads / kWarpSize;

// Deals `items` into hands of `size`, whose members are `spacing` apart. With 3 and 2:
//
//   item   0 1 2 3 4 5 6 7 8 9
//   hand   0 1 0 1 0 1 2 3 2 3
class Hands {
 public:
  Hands(int items, int size, int spacing)
      : side_by_side_(std::max(std::min(spacing, items), 1)),
        round_(size * spacing),
        count_(side_by_side_.value() * CeilDiv(items, round_)) {}

  int count() const { return count_; }

  // It may lie beyond the items, as the later members may.
  __device__ __forceinline__ int FirstOf(int hand) const {
    const auto [round, place] = side_by_side_.Divide(hand);
    return round * round_ + place;
  }

 private:
  Divisor<int> side_by_side_;
  int round_, count_;
};

struct Assignment {
  bool exists;
  int slice;
  int64_t image, part;
  int row, column;  // The first of its rows.
};

class Work {
 public:
  // Each sum has room for `most_slices`. None of the sizes is 0.
  Work(const Plan& plan, const Hands& rows, int columns, int64_t parts, int64_t most_slices)
      : rows_(rows),
        columns_(columns),
        lanes_per_image_(int64_t{rows.count()} * columns),
        parts_(parts),
        images_(plan.images),
        warps_(CeilDiv(images_ * lanes_per_image_.value(), kWarpSize) * parts) {
    const int64_t enough = int64_t{plan.processors} * tuning::kWarpsPerProcessor;
    while (slices() < kWarpsPerBlock && 2 * slices() <= most_slices && warps_ * slices() < enough)
      ++slice_bits_;
  }

  OUTBOARD_INLINE int slices() const { return 1 << slice_bits_; }
  unsigned blocks() const { return ExactBlocks(CeilDiv(warps_ * slices(), kWarpsPerBlock)); }

  __device__ __forceinline__ Assignment OfThisThread() const {
    const int64_t warp = int64_t{blockIdx.x} * kWarpsPerBlock + threadIdx.x / kWarpSize;
    const auto [group, part] = parts_.Divide(warp >> slice_bits_);
    const auto [image, lane] = lanes_per_image_.Divide(group * kWarpSize + threadIdx.x % kWarpSize);
    const auto [hand, column] = columns_.Divide(static_cast<int>(lane));
    return {image < images_, slice(), image, part, rows_.FirstOf(hand), column};
  }

  // Slice 0 gets the totals. All threads must call it.
  template <class Sum, int kCount>
  __device__ __forceinline__ void AddSlices(Sum (&sums)[kCount]) const {
    __shared__ Sum offered[kCount][tuning::kThreads];
    if (slice_bits_ == 0) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) offered[i][threadIdx.x] = sums[i];
    __syncthreads();
    OUTBOARD_UNROLL_BY(1)
    for (int other = 1; other < slices() && slice() == 0; ++other) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] += offered[i][threadIdx.x + other * kWarpSize];
    }
    __syncthreads();
  }

 private:
  __device__ __forceinline__ int slice() const {
    return static_cast<int>(threadIdx.x / kWarpSize) & (slices() - 1);
  }

  Hands rows_;
  Divisor<int> columns_;
  Divisor<int64_t> lanes_per_image_, parts_;
  int64_t images_, warps_;
  int slice_bits_ = 0;
};

}  // namespace outboard::correlation
