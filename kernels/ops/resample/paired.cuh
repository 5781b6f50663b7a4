// Linear interpolation at points that lie far from their neighbours. Each access then goes to a
// 32-byte sector of its own, and the caches' rate of sectors bounds the kernel. A point's left and
// right taps mostly lie in one sector, but count as one access only if one instruction makes both.
// So two lanes pool their points, a and b, and each takes one side of both:
//
//                     even lane   odd lane
//   one instruction    a, left    a, right
//   the next           b, left    b, right
#pragma once

#include "kernels/ops/resample/anywhere.cuh"

namespace outboard::resample {

// Transposes the 2×2 values of a pair of lanes: the even lane ends with both `first`, and the odd
// lane with both `second`.
template <class V>
__device__ __forceinline__ void Trade(V& first, V& second) {
  const bool odd = threadIdx.x % 2 != 0;
  const V taken = __shfl_xor_sync(kWholeWarp, odd ? first : second, 1);
  first = odd ? taken : first;
  second = odd ? second : taken;
}

// A lane's side of the taps of its pair's points. Bit 0 of a tap's number selects the point.
template <int D>
struct PairedTaps {
  static constexpr int kTaps = 1 << D;

  int offsets[kTaps];
  float weights[kTaps];

  __device__ __forceinline__ void Set(const LinearPoint<D>& point) {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      offsets[tap] = point.offsets[tap];
      weights[tap] = point.Weight(tap);
      if (tap % 2 == 0) continue;
      Trade(offsets[tap - 1], offsets[tap]);
      Trade(weights[tap - 1], weights[tap]);
    }
  }
};

template <class T, int D, int kRows>
__device__ __forceinline__ void ForwardPaired(const LinearWork<T>& work, const Share<T>& share) {
  const Geometry<float>& geometry = work.task.geometry;
  LinearPoint<D> points[kRows];
  SetPoints(work, share, points);
  PairedTaps<D> taps[kRows];
  float constants[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    taps[r].Set(points[r]);
    constants[r] = points[r].Constant(geometry.cval);
  }

  const int y_row = share.StepInY(geometry);
  const T* x = work.task.x + share.InX(geometry);
  T* y = work.task.values + share.InY(geometry);
  // Not ForEachChannel: the registers cannot hold all samples beside the offsets and weights.
#pragma unroll 1
  for (int c = share.first_channel; c < share.end_channel; ++c) {
    float sums[kRows][2] = {};
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int tap = 0; tap < (1 << D); ++tap) {
        sums[r][tap % 2] += taps[r].weights[tap] * SampleOr(x, taps[r].offsets[tap], T{});
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Trade(sums[r][0], sums[r][1]);
      if (share.Has(r)) *At(y, r * y_row) = static_cast<T>(constants[r] + sums[r][0] + sums[r][1]);
    }
    x += geometry.x.channel;
    y += geometry.y.channel;
  }
}

template <class T, int D, int kRows, bool kExact>
__device__ __forceinline__ void BackwardPaired(const LinearWork<T>& work, const Share<T>& share,
                                               const Adder<kExact>& adder) {
  constexpr int kTaps = 1 << D;
  const Geometry<float>& geometry = work.task.geometry;
  LinearPoint<D> points[kRows];
  SetPoints(work, share, points);
  PairedTaps<D> taps[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) taps[r].Set(points[r]);

  const int y_row = share.StepInY(geometry);
  int64_t x_at = share.InX(geometry);
  const T* dy_at = work.task.dy + share.InY(geometry);
  float dots[kRows][kTaps] = {};
#pragma unroll 1
  for (int c = share.first_channel; c < share.end_channel; ++c) {
    float dy[kRows][2];
    float samples[kRows][kTaps];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      dy[r][0] = dy[r][1] = Widen(share.Has(r) ? __ldg(At(dy_at, r * y_row)) : T{});
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        samples[r][tap] =
            SampleOr(work.task.x + x_at, work.task.for_coords ? taps[r].offsets[tap] : -1, T{});
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Trade(dy[r][0], dy[r][1]);
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        const int offset = taps[r].offsets[tap];
        adder.Add(work.task.for_x != nullptr && offset >= 0, adder.sums + x_at, offset,
                  taps[r].weights[tap] * dy[r][tap % 2]);
        dots[r][tap] += dy[r][tap % 2] * (offset < 0 ? geometry.cval : samples[r][tap]);
      }
    }
    x_at += geometry.x.channel;
    dy_at += geometry.y.channel;
  }
  if (!work.task.for_coords) return;
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
#pragma unroll
    for (int tap = 0; tap < kTaps; tap += 2) Trade(dots[r][tap], dots[r][tap + 1]);
    WriteForCoords(work, share, r, points[r], dots[r]);
  }
}

}  // namespace outboard::resample
