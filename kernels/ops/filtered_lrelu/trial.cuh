// Finds out whether a call's filters bear the tensor-core kernel's rounding.
//
// Low-pass filters do. But a filter that rejects most of what it is given still passes the errors
// of rounding, and they can then be many times the limit. Only the GPU sees the taps, so the trial
// runs there, in kTrials blocks beside those that do the work. Each takes a small image of noise
// through both filters, once in float32 and once with the kernel's roundings, and leaves a flag if
// the two differ too much. The polyphase kernel then does the call again (see cuda.cc).
//
// The image is always the same, so that no plane's result depends on another's data. It wraps
// around, and has no edges.
#pragma once

#include <numbers>

#include "kernels/ops/filtered_lrelu/scaled_taps.cuh"
#include "kernels/ops/filtered_lrelu/tuning.h"

namespace outboard::filtered_lrelu {

// Lives in shared memory. Of each float2, x is exact and y has been rounded along the way.
template <class T, int kUp, int kDown>
class Trial {
  static constexpr int kSide = 32, kInSide = kSide / kUp, kOutSide = kSide / kDown;

 public:
  // The whole block must call this. Thread 0 learns whether trial `number` failed.
  template <class UpTaps, class DownTaps>
  __device__ __forceinline__ bool Fails(int number, const UpTaps& up, const DownTaps& down,
                                        const Origin& y, const Origin& x, float slope) {
    ForEach(kInSide * kInSide, [&](int i) {
      const float value = Round(Noise(i)) + tuning::kTrialBias * static_cast<float>(number);
      ends_[i] = {value, UpTaps::kIsSeparable ? value : Round(value)};
    });
    Filter<kUp, 1>(z_, ends_, up, y.phase, x.phase);
    ForEach(kSide * kSide, [&](int i) {
      const float2 z = z_[i];
      z_[i] = {fmaxf(z.x, z.x * slope), fmaxf(z.y, Round(z.y * Round(slope)))};
    });
    Filter<1, kDown>(ends_, z_, down, -y.offset, -x.offset);
    float errors = 0;
    float squares = 0;
    for (auto i = static_cast<int>(threadIdx.x); i < kOutSide * kOutSide; i += kWarpSize) {
      const auto [exact, rounded] = ends_[i];
      errors += (rounded - exact) * (rounded - exact);
      squares += exact * exact;
    }
    constexpr float kLimit = tuning::kTrialShare * (std::is_same_v<T, Half> ? 1e-3F : 8e-3F);
    return SumLanes(errors) > kLimit * kLimit * SumLanes(squares);
  }

 private:
  // Sample i meets output o at tap i·up - o·down + shift.
  template <int kSamples, int kUpBy = 1, int kDownBy = 1, int kTaps = 1>
  struct Axis {
    static constexpr int kIn = kSamples, kOut = kIn * kUpBy / kDownBy;
    int shift = 0;

    template <class Visit>
    __device__ __forceinline__ void ForEachTap(int output, Visit visit) const {
      const auto start = static_cast<unsigned>(output * kDownBy - shift);
#pragma unroll 6
      for (unsigned i = 0; i < kTaps / kUpBy; ++i) {
        const unsigned tap = -start % kUpBy + i * kUpBy;
        visit((start + tap) / kUpBy % kIn, tap);
      }
    }
  };

  __device__ static float Round(float value) { return Widen(static_cast<T>(value)); }

  // Uniform, with a variance of 1.
  __device__ static float Noise(unsigned bits) {
    for (int round = 0; round < 3; ++round) bits = (bits + 1 ^ bits >> 15) * 0x9e3779b1;
    return static_cast<float>(static_cast<int>(bits)) * 0x1p-31F * std::numbers::sqrt3_v<float>;
  }

  template <class Visit>
  __device__ __forceinline__ static void ForEach(int count, Visit visit) {
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < count; i += static_cast<int>(blockDim.x))
      visit(i);
    __syncthreads();
  }

  template <class Y, class X, class Tap>
  __device__ __forceinline__ static void Pass(float2* to, const float2* from, Y y, X x, Tap tap) {
    ForEach(Y::kOut * X::kOut, [&](int i) {
      float2 sum = {};
      y.ForEachTap(i / X::kOut, [&](int row, int s) {
        x.ForEachTap(i % X::kOut, [&](int column, int t) {
          const float2 sample = from[row * X::kIn + column];
          sum.x += tap(s, t) * sample.x;
          sum.y += Round(tap(s, t)) * sample.y;
        });
      });
      to[i] = {sum.x, Round(sum.y)};
    });
  }

  template <int kUpBy, int kDownBy, class Taps>
  __device__ __forceinline__ void Filter(float2* to, const float2* from, const Taps& taps,
                                         int shift_y, int shift_x) {
    using Filtered = Axis<kSide / kUpBy, kUpBy, kDownBy, kTapsPerPhase * kUpBy * kDownBy>;
    const auto tap = [&](int s, int t) {
      return Taps::kIsSeparable ? taps.At(s + t) : taps.At(t, s);
    };
    if constexpr (Taps::kIsSeparable) {
      Pass(middle_, from, Filtered{shift_y}, Axis<Filtered::kIn>(), tap);
      Pass(to, middle_, Axis<Filtered::kOut>(), Filtered{shift_x}, tap);
    } else {
      Pass(to, from, Filtered{shift_y}, Filtered{shift_x}, tap);
    }
  }

  float2 z_[kSide * kSide];
  float2 middle_[kSide * kSide / 2];
  float2 ends_[kSide * kSide / 4];  // The input, and later the result.
};

}  // namespace outboard::filtered_lrelu
