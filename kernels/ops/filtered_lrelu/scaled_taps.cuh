// The tensor-core kernel's taps, times a scale that a float32 gain undoes later.
//
// The scale has two jobs. It keeps a filter's sums within the range of 16 bits. And it makes the
// taps round well: a tap's error is the same for every output, so it does not average out, and a
// separable filter makes it twice. The lanes of a warp try different scales, and the best one wins.
// Taps that are exact in 16 bits stay so, because lane 0 tries a power of two.
#pragma once

#include "kernels/cuda/tensor_core.cuh"
#include "kernels/ops/filtered_lrelu/padded_filter.cuh"
#include "kernels/ops/filtered_lrelu/variant.h"

namespace outboard::filtered_lrelu {

// Lives in shared memory. The filter is padded to kSide taps, or kSide × kSide. The taps fall into
// kPhases sets per axis, of which an output meets one.
template <class T, int kSide, bool kSeparable, int kPhases>
class alignas(kPackBytes) ScaledTaps {
  static constexpr int kRows = kSeparable ? 1 : kSide, kRowPhases = kSeparable ? 1 : kPhases;
  static constexpr int kPerLane = CeilDiv(kRows * kSide, kWarpSize);
  // Four lanes share the rows of a 2-D filter, since the whole block waits for the search.
  static constexpr int kTeam = kSeparable ? 1 : 4, kScales = kWarpSize / kTeam;

 public:
  static constexpr bool kIsSeparable = kSeparable;

  // One whole warp must call this. Without kSearches, the scale is the power of two.
  template <bool kSearches>
  __device__ __forceinline__ void Fill(const PaddedFilter& filter) {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    float taps[kPerLane];  // All loads start before the first is needed.
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int index = i * kWarpSize + lane;
      taps[i] = filter(index / kSide, index % kSide);
    }
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) table_[i * kWarpSize + lane] = taps[i];
    __syncwarp();
    const float own = Candidate(taps, lane);
    if constexpr (!kSearches) {
      if (lane == 0) scale_ = own;
      return;
    }
    // Errors are not negative, so their bits sort as they do.
    unsigned best = __float_as_uint(ErrorAt(own, lane / kScales)) / kWarpSize * kWarpSize + lane;
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
      best = min(best, __shfl_xor_sync(kWholeWarp, best, distance));
    if (best % kWarpSize == lane) scale_ = own;
  }

  __device__ float scale() const { return scale_; }
  __device__ float At(int t, int s = 0) const { return table_[s * kSide + t] * scale_; }
  // Zero beyond the ends of a row.
  __device__ float operator()(int t, int s = 0) const { return Within(t, kSide) ? At(t, s) : 0; }

 private:
  // Brings the largest sum of a set's magnitudes to between about 1 and 2.
  __device__ __forceinline__ static float Candidate(const float (&taps)[kPerLane], int lane) {
    float largest = 0;
#pragma unroll
    for (int phase = 0; phase < kRowPhases * kPhases; ++phase) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        const int index = i * kWarpSize + lane;
        if (index / kSide % kPhases * kPhases + index % kPhases == phase) sum += fabsf(taps[i]);
      }
      largest = fmaxf(largest, SumLanes(sum));
    }
    constexpr unsigned kExponent = 0x7f800000;
    const float power = __uint_as_float(__float_as_uint(largest) & kExponent);
    if (power == 0 || !isfinite(power)) return 1;
    const float scale = (1 + static_cast<float>(lane % kScales) / kScales) / power;
    // The rest is left for the bias, and for taps that round up.
    return lane % kScales == 0 || scale * largest < 1.875F ? scale : scale / 2;
  }

  // The error that the rounded taps make on white noise plus a constant of the same size.
  __device__ __forceinline__ float ErrorAt(float scale, int first_row) const {
    float squares = 0;
    float sums[kPhases] = {};
#pragma unroll
    for (int i = 0; i < kRows / kTeam * kSide; i += 2) {
      const float* two = table_ + (first_row + i / kSide * kTeam) * kSide + i % kSide;
      const float taps[] = {two[0] * scale, two[1] * scale};
      const Typed<T> rounded = AsTyped<T>(MakePair<T>(taps[0], taps[1]));
      const float errors[] = {Widen(rounded.x) - taps[0], Widen(rounded.y) - taps[1]};
      squares += errors[0] * errors[0] + errors[1] * errors[1];
      sums[i % kPhases] += errors[0];
      sums[(i + 1) % kPhases] += errors[1];
    }
#pragma unroll
    for (float& sum : sums) {
      sum = SumTeam(sum, kRowPhases);
      squares += sum * sum * kRowPhases / kTeam;
    }
    return sqrtf(SumTeam(squares, 1)) / scale;
  }

  // Over the lanes of a team whose rows lie a multiple of `spacing` apart.
  __device__ static float SumTeam(float value, int spacing) {
    for (int distance = spacing * kScales; distance < kWarpSize; distance *= 2)
      value += __shfl_xor_sync(kWholeWarp, value, distance);
    return value;
  }

  float table_[kPerLane * kWarpSize];
  float scale_;
};

}  // namespace outboard::filtered_lrelu
