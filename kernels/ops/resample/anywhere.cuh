// Linear interpolation at points anywhere, in any layout. Each tap has an offset of its own, to
// which the boundary rules have been applied. The gradient adds coinciding terms of neighbouring
// points in registers before it spends an atomic on them.
//
// A thread takes kRows points of a column at a time.
#pragma once

#include "kernels/ops/resample/linear_work.cuh"

namespace outboard::resample {

// The two taps of one axis, as offsets in x. Negative offsets stand for the constant, and are low
// enough to keep a sum of offsets negative.
struct TapPair {
  static constexpr int kConstant = -(1 << 29);

  int offsets[2];
  float fraction, slope;
  Fate fate;
};

__device__ __noinline__ inline TapPair TapsNearEdge(const Axis<float>& axis, Edge edge,
                                                    float coordinate) {
  const Place<float> place = LocateNearEdge(axis, edge, coordinate);
  const auto offset = [&](int64_t tap) {
    const int64_t index = place.fate == Fate::kSampled ? Resolve(axis, tap) : -1;
    return index < 0 ? TapPair::kConstant : static_cast<int>(index * axis.stride);
  };
  return {{offset(place.cell), offset(place.cell + 1)}, place.fraction, place.slope, place.fate};
}

// Whether the axis has no other rule than a constant on both sides, which is too usual for a call.
__device__ __forceinline__ bool IsPadded(const Axis<float>& axis, Edge edge) {
  return axis.lower == Boundary::kConstant && axis.upper == Boundary::kConstant &&
         (edge == Edge::kTaps || edge == Edge::kFold);
}

// Bit 0 of a tap's number selects along the last axis, bit 1 along the one before, and so on.
template <int D>
struct LinearPoint {
  static constexpr int kTaps = 1 << D;

  int offsets[kTaps];
  float fractions[D], slopes[D];
  Fate fate;

  __device__ static bool IsUpper(int tap, int axis) { return (tap >> (D - 1 - axis) & 1) != 0; }

  __device__ __forceinline__ void Set(const Geometry<float>& geometry,
                                      const float (&coordinates)[D], bool present) {
    fate = Fate::kSampled;
#pragma unroll
    for (int& offset : offsets) offset = present ? 0 : TapPair::kConstant;
#pragma unroll
    for (int d = 0; d < D; ++d) {
      const Axis<float>& axis = geometry.axes[d];
      const float position = coordinates[d] * axis.scale + axis.shift;
      const float cell = floorf(position);
      const auto stride = static_cast<unsigned>(axis.stride);
      const auto lower = static_cast<unsigned>(__float2int_rd(position)) * stride;
      TapPair pair{{static_cast<int>(lower), static_cast<int>(lower + stride)},
                   position - cell,
                   axis.scale,
                   Fate::kSampled};
      if (IsPadded(axis, geometry.edge) && fabsf(position) < 0x1p30F) {
        const int index = __float2int_rd(position);
        if (!Within(index, static_cast<int>(axis.size))) pair.offsets[0] = TapPair::kConstant;
        if (!Within(index + 1, static_cast<int>(axis.size))) pair.offsets[1] = TapPair::kConstant;
      } else if (!IsInterior(axis, position)) {
        pair = TapsNearEdge(axis, geometry.edge, coordinates[d]);
        fate = std::max(fate, pair.fate);
      }
      fractions[d] = pair.fraction;
      slopes[d] = pair.slope;
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) offsets[tap] += pair.offsets[IsUpper(tap, d) ? 1 : 0];
    }
  }

  // The product of the tap's weights, without that of axis `skipped`.
  __device__ __forceinline__ float Weight(int tap, int skipped = -1) const {
    float weight = 1;
#pragma unroll
    for (int d = 0; d < D; ++d) {
      if (d != skipped) weight *= IsUpper(tap, d) ? fractions[d] : 1 - fractions[d];
    }
    return weight;
  }

  // What the taps outside x contribute to y.
  __device__ __forceinline__ float Constant(float cval) const {
    if (fate == Fate::kNotFinite) return NAN;
    float outside = 0;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      if (offsets[tap] < 0) outside += Weight(tap);
    }
    if (fate == Fate::kCutOff) outside = 1;
    return outside != 0 ? outside * cval : 0;
  }
};

// For the share's first kRows points.
template <class T, int D, int kRows>
__device__ __forceinline__ void SetPoints(const LinearWork<T>& work, const Share<T>& share,
                                          LinearPoint<D> (&points)[kRows]) {
  float coordinates[kRows][D];
  share.LoadCoordinates(work, coordinates);
#pragma unroll
  for (int r = 0; r < kRows; ++r) points[r].Set(work.task.geometry, coordinates[r], share.Has(r));
}

template <class T>
__device__ __forceinline__ float SampleOr(const T* plane, int offset, T fallback) {
  return Widen(offset >= 0 ? __ldg(At(plane, offset)) : fallback);
}

// Zero stands for the constant.
template <class T, int kTaps>
__device__ __forceinline__ void LoadTaps(const T* plane, const int (&offsets)[kTaps],
                                         T (&samples)[kTaps]) {
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    samples[tap] = offsets[tap] >= 0 ? __ldg(At(plane, offsets[tap])) : T{};
  }
}

template <class T, int D, int kRows>
__device__ __forceinline__ void ForwardAnywhere(const LinearWork<T>& work, const Share<T>& share) {
  constexpr int kTaps = 1 << D;
  const Geometry<float>& geometry = work.task.geometry;
  LinearPoint<D> points[kRows];
  SetPoints(work, share, points);

  float weights[kRows][kTaps];
  float constants[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    constants[r] = points[r].Constant(geometry.cval);
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) weights[r][tap] = points[r].Weight(tap);
  }

  const int y_row = share.StepInY(geometry);
  const T* x = work.task.x + share.InX(geometry);
  T* y = work.task.values + share.InY(geometry);
  T samples[kRows][kTaps];
  ForEachChannel(
      share,
      [&] {
#pragma unroll
        for (int r = 0; r < kRows; ++r) LoadTaps(x, points[r].offsets, samples[r]);
        x += geometry.x.channel << work.lane_bits;
      },
      [&] {
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          float sum = constants[r];
#pragma unroll
          for (int tap = 0; tap < kTaps; ++tap) sum += weights[r][tap] * Widen(samples[r][tap]);
          if (share.Has(r)) *At(y, r * y_row) = static_cast<T>(sum);
        }
        y += geometry.y.channel << work.lane_bits;
      });
}

// Which of a thread's terms join another's that goes to the same element: each passes first to the
// point below, then to the point on the right. This is found once, and serves all channels. Here
// four points are one element apart, so that all of them have a tap on the middle one:
//
//           lane i    next lane
//           0   1       0   1
//   row r   2  [3]     [2]  3       The marked terms of row r pass down within their lanes.
//               |       |           The left lane's sum then passes right by a shuffle,
//   r + 1   0  [1] --> [0]  1       and the right lane issues the one atomic.
//           2   3       2   3
//
// Bit r·taps + tap stands for a term. `lanes` is the distance to the lane with the next point.
template <int D, int kRows>
struct Merges {
  static constexpr int kTaps = 1 << D;
  static constexpr int kBelow = D > 1 ? 2 : 0;
  static_assert(kRows * kTaps <= 32);

  unsigned from_above = 0, from_left = 0;
  unsigned added = 0;  // The terms that still need an atomic.

  __device__ static unsigned Bit(int r, int tap) { return 1U << (r * kTaps + tap); }

  __device__ __forceinline__ Merges(const LinearPoint<D> (&points)[kRows], int lanes) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        const int offset = points[r].offsets[tap];
        if (offset >= 0) added |= Bit(r, tap);
        if (kBelow != 0 && r > 0 && (tap & kBelow) == 0 &&
            offset == points[r - 1].offsets[tap | kBelow]) {
          from_above |= Bit(r, tap);
          added &= ~Bit(r - 1, tap | kBelow);
        }
      }
    }
    const unsigned added_on_left = __shfl_up_sync(kWholeWarp, added, lanes);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int tap = 0; tap < kTaps; tap += 2) {
        const int left = __shfl_up_sync(kWholeWarp, points[r].offsets[tap + 1], lanes);
        if (left == points[r].offsets[tap]) from_left |= Bit(r, tap);
      }
    }
    from_left &= static_cast<int>(threadIdx.x) < lanes ? 0 : added & (added_on_left >> 1);
    const unsigned taken = __shfl_down_sync(kWholeWarp, from_left, lanes);
    if (static_cast<int>(threadIdx.x) + lanes < kWarpSize) added &= ~(taken << 1);
  }

  template <class AddTerm>
  __device__ __forceinline__ void Add(const LinearPoint<D> (&points)[kRows],
                                      const float (&dy)[kRows], int lanes, bool active,
                                      AddTerm add) const {
    float above[kTaps] = {};
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float terms[kTaps];
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        terms[tap] = points[r].Weight(tap) * dy[r];
        if (r > 0 && (tap & kBelow) == 0 && (from_above & Bit(r, tap)) != 0) {
          terms[tap] += above[tap | kBelow];
        }
      }
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        above[tap] = terms[tap];
        if (tap % 2 == 0) {
          const float left = __shfl_up_sync(kWholeWarp, terms[tap + 1], lanes);
          if ((from_left & Bit(r, tap)) != 0) terms[tap] += left;
        }
        add(active && (added & Bit(r, tap)) != 0, points[r].offsets[tap], terms[tap]);
      }
    }
  }
};

// `dots` holds dy·X for each tap, over this lane's channels.
template <class T, int D>
__device__ __forceinline__ void WriteForCoords(const LinearWork<T>& work, const Share<T>& share,
                                               int row, const LinearPoint<D>& point,
                                               const float (&dots)[1 << D]) {
  const Geometry<float>& geometry = work.task.geometry;
  const int64_t at = share.InForCoords(geometry) + share.Point(row) * geometry.coords.point;
  const bool writes = share.Has(row) && (share.first_channel & (share.channel_step - 1)) == 0;
#pragma unroll
  for (int d = 0; d < D; ++d) {
    float sum = 0;
#pragma unroll
    for (int tap = 0; tap < (1 << D); ++tap) {
      if (point.IsUpper(tap, d)) {
        sum += point.Weight(tap, d) * (dots[tap] - dots[tap ^ (1 << (D - 1 - d))]);
      }
    }
    sum = SumLanes(sum, 1 << work.lane_bits) * point.slopes[d];
    if (point.fate != Fate::kSampled) sum = point.fate == Fate::kCutOff ? 0 : NAN;
    if (writes) work.task.for_coords.Set(at + geometry.axes[d].component, sum);
  }
}

template <class T, int D, int kRows, bool kExact>
__device__ __forceinline__ void BackwardAnywhere(const LinearWork<T>& work, const Share<T>& share,
                                                 const Adder<kExact>& adder) {
  constexpr int kTaps = 1 << D;
  const Geometry<float>& geometry = work.task.geometry;
  LinearPoint<D> points[kRows];
  SetPoints(work, share, points);
  const Merges<D, kRows> merges(points, share.channel_step);

  const int y_row = share.StepInY(geometry);
  int64_t x_at = share.InX(geometry);
  const T* dy_at = work.task.dy + share.InY(geometry);
  float dots[kRows][kTaps] = {};
  // Every lane runs every round, because the rounds shuffle.
#pragma unroll 1
  for (int c = share.first_channel; (c & -share.channel_step) < share.end_channel;
       c += share.channel_step) {
    const bool active = c < share.end_channel;
    float dy[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      dy[r] = Widen(active && share.Has(r) ? __ldg(At(dy_at, r * y_row)) : T{});
    }
    if (work.task.for_coords && active) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
#pragma unroll
        for (int tap = 0; tap < kTaps; ++tap) {
          const int offset = points[r].offsets[tap];
          const float sample = SampleOr(work.task.x + x_at, offset, T{});
          dots[r][tap] += dy[r] * (offset < 0 ? geometry.cval : sample);
        }
      }
    }
    if (work.task.for_x != nullptr) {
      merges.Add(points, dy, share.channel_step, active, [&](bool wanted, int at, float term) {
        adder.Add(wanted, adder.sums + x_at, at, term);
      });
    }
    x_at += geometry.x.channel << work.lane_bits;
    dy_at += geometry.y.channel << work.lane_bits;
  }
  if (!work.task.for_coords) return;
#pragma unroll
  for (int r = 0; r < kRows; ++r) WriteForCoords(work, share, r, points[r], dots[r]);
}

}  // namespace outboard::resample
