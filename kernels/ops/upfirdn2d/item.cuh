// One thread's share of an unrolled kernel: an item, which is a few columns by a few rows of
// outputs.
//
// Neighbouring outputs share most of their samples. So a thread reads the window under its item
// once, a row at a time, and adds each row to all the outputs that it meets, in registers. This is
// an item of 2 columns by 3 rows under 4×4 taps, with factors of 1:
//
//   window           adds to the rows    then stores
//   s s s s s        0
//   s s s s s        0 1
//   s s s s s        0 1 2
//   s s s s s        0 1 2               row 0
//   s s s s s          1 2               row 1
//   s s s s s            2               row 2
//
// That is 30 loads in place of 96. Items start on an input sample (see ShiftedAxis), so which tap
// joins a sample to an output is known when compiling, and upsampling's zeros are never multiplied.
//
// V is the variant, and N the number of channels that a thread computes at once.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/ops/upfirdn2d/taps.h"
#include "kernels/ops/upfirdn2d/variant.h"

namespace outboard::upfirdn2d {

// The filter with its gain, in shared memory: [taps, taps], or if `separable` the horizontal taps
// and then the vertical ones.
template <Variant V>
struct alignas(kPackBytes) SharedFilter {
  static constexpr int kCount = V.separable ? 2 * V.taps : V.taps * V.taps;
  // Factoring a 2-D filter pays where arithmetic, not memory, would bound the kernel.
  static constexpr bool kFactors = !V.separable && V.up == 1 && V.taps > 2;

  float taps[kCount];
  bool separable;

  // The block's first warp must call this, and the block then synchronise.
  __device__ void Fill(const Filter<float>& filter, int lane) {
    static_assert(kCount <= kWarpSize);
    const int index = lane % kCount;
    if constexpr (V.separable) {
      if (lane < kCount) taps[lane] = filter[lane % V.taps] * (lane < V.taps ? 1 : filter.gain);
    } else {
      const float own = filter[index];
      float value = own * filter.gain;
      if constexpr (kFactors) {
        // Most 2-D filters are outer products: each tap times the corner equals the top of its
        // column times the left of its row. Products of floats are exact as doubles.
        const float corner = __shfl_sync(kWholeWarp, own, 0);
        const float top = __shfl_sync(kWholeWarp, own, index % V.taps);
        const float left = __shfl_sync(kWholeWarp, own, index / V.taps * V.taps);
        const float vertical = __shfl_sync(kWholeWarp, own, index % V.taps * V.taps);
        const bool fits = fabsf(top) < 1024 * fabsf(corner) &&
                          double{own} * double{corner} == double{top} * double{left};
        const bool factored = __all_sync(kWholeWarp, static_cast<int>(fits)) != 0;
        if (factored) value = lane < V.taps ? top / corner : vertical * filter.gain;
        if (lane == 0) separable = factored;
      }
      if (lane < kCount) taps[lane] = value;
    }
  }

  // Calls `run.operator()<kSeparable>(taps)` with the taps in registers.
  template <class Run>
  __device__ __forceinline__ void Visit(Run run) const {
    const auto run_as = [&]<bool kSeparable>() {
      float copy[kSeparable ? 2 * V.taps : kCount];
#pragma unroll
      for (int i = 0; i < static_cast<int>(std::size(copy)); ++i) copy[i] = taps[i];
      run.template operator()<kSeparable>(copy);
    };
    if constexpr (kFactors) {
      if (separable) {
        run_as.template operator()<true>();
      } else {
        run_as.template operator()<false>();
      }
    } else {
      run_as.template operator()<V.separable>();
    }
  }
};

// N channels of one pixel.
template <int N>
using Pixel = Pack<float, N>;

template <int N>
__device__ __forceinline__ void AddScaled(Pixel<N>& sum, float weight, const Pixel<N>& pixel) {
#pragma unroll
  for (int i = 0; i < N; ++i) sum.at[i] = fmaf(weight, pixel.at[i], sum.at[i]);
}

// Adds one row of samples, filtered by `taps`, to one row of outputs.
template <Variant V, int N>
__device__ __forceinline__ void AddFilteredRow(Pixel<N> (&sums)[V.item_x], const float* taps,
                                               const Pixel<N> (&samples)[V.Window(V.item_x)]) {
  constexpr int kColumns = V.Window(V.item_x);
#pragma unroll
  for (int x = 0; x < V.item_x; ++x) {
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      const int t = column * V.up - x * V.down;
      if (t >= 0 && t < V.taps) AddScaled(sums[x], taps[t], samples[column]);
    }
  }
}

// Reads each sample of the item's window once, by `load(row, column)`, and hands each output to
// `store(y, x, pixel)` as soon as it is complete. Unrolling makes every index a constant.
template <Variant V, bool kSeparable, class Load, class Store>
__device__ __forceinline__ void FilterItem(const float* taps, Load load, Store store) {
  constexpr int kRows = V.Window(V.item_y);
  constexpr int kColumns = V.Window(V.item_x);
  Pixel<1> sums[V.item_y][V.item_x] = {};
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    Pixel<1> samples[kColumns];
#pragma unroll
    for (int column = 0; column < kColumns; ++column) samples[column] = load(row, column);
    Pixel<1> across[V.item_x] = {};
    if constexpr (kSeparable) AddFilteredRow<V>(across, taps, samples);
#pragma unroll
    for (int y = 0; y < V.item_y; ++y) {
      const int s = row * V.up - y * V.down;
      if (s < 0 || s >= V.taps) continue;
      if constexpr (!kSeparable) AddFilteredRow<V>(sums[y], taps + s * V.taps, samples);
#pragma unroll
      for (int x = 0; x < V.item_x; ++x) {
        if constexpr (kSeparable) AddScaled(sums[y][x], taps[V.taps + s], across[x]);
        if (s + V.up >= V.taps) store(y, x, sums[y][x]);
      }
    }
  }
}

}  // namespace outboard::upfirdn2d
