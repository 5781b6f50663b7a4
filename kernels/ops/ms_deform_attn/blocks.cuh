// Which queries a block of either CUDA kernel takes.
#pragma once

#include <array>

#include "kernels/cuda/device.cuh"
#include "kernels/ops/ms_deform_attn/launch.h"
#include "kernels/ops/ms_deform_attn/task.h"

namespace outboard::ms_deform_attn {

// A grid of kAxes axes, folded into one.
template <int kAxes>
class Blocks {
 public:
  // No axis may be empty.
  explicit Blocks(const Dims& shape) {
    for (int axis = 0; axis < kAxes; ++axis) {
      sizes_[axis] = Divisor(static_cast<int>(shape[axis]));
      count_ *= static_cast<unsigned>(shape[axis]);
    }
  }

  unsigned count() const { return count_; }

  __device__ __forceinline__ std::array<int, kAxes> OfThisBlock() const {
    std::array<int, kAxes> place = {static_cast<int>(blockIdx.x)};
#pragma unroll
    for (int axis = kAxes - 1; axis > 0; --axis) {
      const auto [quotient, remainder] = sizes_[axis].Divide(place[0]);
      place[0] = quotient;
      place[axis] = remainder;
    }
    return place;
  }

 private:
  Divisor<int> sizes_[kAxes];
  unsigned count_ = 1;
};

// Blocks take the queries in this order. If those are the levels' pixels, it goes down the columns
// of a band, so that any run of them is a patch, whose samples share most of their taps:
//
//    0  3  6  9 12
//    1  4  7 10 13      bands of 3 rows
//    2  5  8 11 14
//   15 17 19 21 23
//   16 18 20 22 24
//
// Whatever the tables hold, each query comes once.
__device__ __forceinline__ int QueryAt(int position, const Sizes& sizes, const Levels& levels) {
  constexpr int kLevelsSearched = 8;
  constexpr int kBand = tuning::kPatchHeight;
  if (!QueriesMayBePixels(sizes)) return position;
  for (int l = 0, first = 0; l < min(sizes.levels, kLevelsSearched); ++l) {
    const Level level = levels[l];
    const int end = first + level.height * level.width;
    if (end > sizes.queries) break;
    if (position < end) {
      const int top = (position - first) / (kBand * level.width) * kBand;
      const int in_band = position - first - top * level.width;
      const int rows = min(level.height - top, kBand);
      const int column = rows == kBand ? in_band / kBand : in_band / rows;
      return first + (top + in_band - column * rows) * level.width + column;
    }
    first = end;
  }
  return position;
}

}  // namespace outboard::ms_deform_attn
