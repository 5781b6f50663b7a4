// Linear interpolation at points strictly inside a planar x. One offset then gives all of a point's
// taps, which leaves the registers to loads in flight.
#pragma once

#include "kernels/ops/resample/linear_work.cuh"

namespace outboard::resample {

// A thread's N points on D axes. `offsets` locate their first taps in a channel of x.
template <int D, int N>
struct InteriorPoints {
  static constexpr int kTaps = 1 << D;

  int cells[N][D];
  float fractions[N][D];
  int offsets[N];
  unsigned inside = 0;  // The others stand on the first cell.

  template <class T>
  __device__ __forceinline__ InteriorPoints(const LinearWork<T>& work, const Share<T>& share,
                                            const float (&coordinates)[N][D]) {
    const Geometry<float>& geometry = work.task.geometry;
#pragma unroll
    for (int p = 0; p < N; ++p) {
      bool interior = share.Has(p);
      unsigned offset = 0;
#pragma unroll
      for (int d = 0; d < D; ++d) {
        const Axis<float>& axis = geometry.axes[d];
        const float position = coordinates[p][d] * axis.scale + axis.shift;
        interior &= IsInterior(axis, position);
        cells[p][d] = static_cast<int>(position);
        fractions[p][d] = position - static_cast<float>(cells[p][d]);
        offset += cells[p][d] * static_cast<unsigned>(d + 1 < D ? axis.stride : 1);
      }
      offsets[p] = interior ? static_cast<int>(offset) : 0;
      if (interior) inside |= 1U << p;
    }
  }

  __device__ bool Has(int p) const { return (inside >> p & 1) != 0; }

  // `strides` are those of x, or of a box within it. Bit 0 of `tap` selects along the last axis.
  __device__ __forceinline__ static int Step(const int (&strides)[D], int tap) {
    int step = 0;
#pragma unroll
    for (int d = 0; d + 1 < D; ++d) step += (tap >> (D - 1 - d) & 1) * strides[d];
    return step;
  }

  template <class T>
  __device__ __forceinline__ void Load(const T* plane, const int (&strides)[D],
                                       T (&samples)[N][kTaps]) const {
#pragma unroll
    for (int tap = 0; tap < kTaps; tap += 2) {
      const T* line = plane + Step(strides, tap);
#pragma unroll
      for (int p = 0; p < N; ++p) {
        samples[p][tap] = __ldg(line + offsets[p]);
        samples[p][tap + 1] = __ldg(line + offsets[p] + 1);
      }
    }
  }

  // Calls `visit(tap, term)` with each tap's part of `value`.
  template <class Visit>
  __device__ __forceinline__ void Spread(int p, float value, Visit visit) const {
    float terms[kTaps] = {value};
#pragma unroll
    for (int d = 0; d < D; ++d) {
#pragma unroll
      for (int i = (1 << d) - 1; i >= 0; --i) {
        terms[2 * i + 1] = terms[i] * fractions[p][d];
        terms[2 * i] = terms[i] * (1 - fractions[p][d]);
      }
    }
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) visit(tap, terms[tap]);
  }

  // With `slope_axis`, the derivative along that axis.
  template <class T>
  __device__ __forceinline__ float Interpolate(int p, const T (&samples)[kTaps],
                                               int slope_axis = -1) const {
    float values[kTaps];
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) values[tap] = Widen(samples[tap]);
#pragma unroll
    for (int d = D - 1; d >= 0; --d) {
#pragma unroll
      for (int i = 0; i < (1 << d); ++i) {
        const float lower = values[2 * i];
        const float upper = values[2 * i + 1];
        values[i] = d == slope_axis ? upper - lower
                                    : fmaf(fractions[p][d], upper, (1 - fractions[p][d]) * lower);
      }
    }
    return values[0];
  }
};

template <int D>
struct AxisStrides {
  int of[D];

  __device__ __forceinline__ explicit AxisStrides(const Geometry<float>& geometry) {
#pragma unroll
    for (int d = 0; d < D; ++d) of[d] = static_cast<int>(geometry.axes[d].stride);
  }
};

// Does nothing, and returns false, unless all of the warp's points are interior.
template <class T, int kPoints, int D>
__device__ __forceinline__ bool ForwardInterior(const LinearWork<T>& work, const Share<T>& share,
                                                const float (&coordinates)[kPoints][D]) {
  const Geometry<float>& geometry = work.task.geometry;
  const InteriorPoints<D, kPoints> points(work, share, coordinates);
  if (__any_sync(kWholeWarp, points.inside != share.present) != 0) return false;

  const AxisStrides<D> strides(geometry);
  const T* x = work.task.x + share.InX(geometry);
  T* y = work.task.values + share.InY(geometry);
  T samples[kPoints][1 << D];
  ForEachChannel(
      share,
      [&] {
        points.Load(x, strides.of, samples);
        x += geometry.x.channel;
      },
      [&] {
#pragma unroll
        for (int p = 0; p < kPoints; ++p) {
          const float value = points.Interpolate(p, samples[p]);
          if (share.Has(p)) *At(y, p * share.StepInY(geometry)) = static_cast<T>(value);
        }
        y += geometry.y.channel;
      });
  return true;
}

__device__ __forceinline__ int LeastInWarp(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(kWholeWarp, value);
#else
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value = min(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
#endif
}

// The cells of x under a warp's points: the smallest box that holds all of their taps. Atomics on
// global memory cost by the request, so for each channel the terms are first added up in a copy of
// the box in shared memory. Each cell that is not zero then takes one atomic.
//
//   +---+---+---+---+
//   | 1 | 2 | 1 | 0 |     The terms in each cell, for points a, b and c.
//   +---a---b---+---+     A point adds to the four cells around it.
//   | 1 | 2 | 2 | 1 |
//   +---+---+---c---+
//   | 0 | 0 | 1 | 1 |
//   +---+---+---+---+
//
// Shared memory adds only integers natively. So a cell counts units of a power of two, between
// 2^-30 and 2^-29 of the sum of the warp's |dy|. That is as fine as float32 is for that sum, and
// cannot overflow.
template <int D>
struct Box {
  int corner = 0;  // In x.
  int low[D], strides[D];
  int cells = 1;  // Too many, if the points are far apart.
  float inverses[D];

  template <int N>
  __device__ __forceinline__ Box(const InteriorPoints<D, N>& points, const int (&x_strides)[D]) {
#pragma unroll
    for (int d = D - 1; d >= 0; --d) {
      int least = INT32_MAX;
      int most = 0;
#pragma unroll
      for (int p = 0; p < N; ++p) {
        if (!points.Has(p)) continue;
        least = min(least, points.cells[p][d]);
        most = max(most, points.cells[p][d]);
      }
      low[d] = LeastInWarp(least);
      corner += low[d] * x_strides[d];
      strides[d] = cells;
      inverses[d] = __frcp_rn(static_cast<float>(cells));
      cells *= 2 - LeastInWarp(-most) - low[d];
    }
  }

  __device__ __forceinline__ int IndexOf(const int (&cell)[D]) const {
    int index = 0;
#pragma unroll
    for (int d = 0; d < D; ++d) index += (cell[d] - low[d]) * strides[d];
    return index;
  }

  __device__ __forceinline__ int InX(int index, const int (&x_strides)[D]) const {
    int at = corner;
#pragma unroll
    for (int d = 0; d + 1 < D; ++d) {
      const auto position = static_cast<int>((static_cast<float>(index) + 0.5F) * inverses[d]);
      at += position * x_strides[d];
      index -= position * strides[d];
    }
    return at + index;
  }
};

// A warp's cells, and where each lies in x.
template <int kCells>
struct Counts {
  static constexpr int kTogether = 2 * kWarpSize;
  static_assert(kCells % kTogether == 0);

  int counts[kCells];
  int places[kCells];

  template <int D>
  __device__ __forceinline__ void Prepare(const Box<D>& box, const int (&x_strides)[D]) {
#pragma unroll 1
    for (int first = 0; first < box.cells; first += kTogether) {
#pragma unroll
      for (int i = 0; i < kTogether; i += kWarpSize) {
        const int index = first + i + static_cast<int>(threadIdx.x);
        counts[index] = 0;
        places[index] = box.InX(index, x_strides);
      }
    }
  }

  // Calls `add(wanted, place, count)` for each cell, and empties it.
  template <class Add>
  __device__ __forceinline__ void Flush(int cells, Add add) {
#pragma unroll 1
    for (int first = 0; first < cells; first += kTogether) {
      const int index = first + static_cast<int>(threadIdx.x);
      const int taken[] = {counts[index], counts[index + kWarpSize]};
      const int where[] = {places[index], places[index + kWarpSize]};
      counts[index] = counts[index + kWarpSize] = 0;
      add(taken[0] != 0, where[0], static_cast<float>(taken[0]));
      add(taken[1] != 0, where[1], static_cast<float>(taken[1]));
    }
  }
};

// Deals with the interior points and takes them out of `share`. Does nothing, and returns false, if
// dx is wanted and their box is too large. A channel's dy is loaded while the one before is added
// up.
template <class Row, class T, int kPoints, int D, bool kExact>
__device__ __forceinline__ bool BackwardInterior(const LinearWork<T>& work, Share<T>& share,
                                                 const float (&coordinates)[kPoints][D],
                                                 const Adder<kExact>& adder) {
  constexpr int kCells = Row::kShape.box_cells;
  __shared__ Counts<kCells> warps[tuning::kWarps];
  const Geometry<float>& geometry = work.task.geometry;
  const InteriorPoints<D, kPoints> points(work, share, coordinates);
  if (__all_sync(kWholeWarp, points.inside == 0) != 0) return true;
  const T* dy_at = work.task.dy + share.InY(geometry);
  T next[kPoints];
  const auto load_dy = [&] {
#pragma unroll
    for (int p = 0; p < kPoints; ++p) {
      next[p] = points.Has(p) ? __ldg(At(dy_at, p * share.StepInY(geometry))) : T{};
    }
    dy_at = At(dy_at, static_cast<int>(geometry.y.channel));
  };
  load_dy();

  const AxisStrides<D> strides(geometry);
  const Box<D> box(points, strides.of);
  const bool scatters = work.task.for_x != nullptr;
  if (scatters && box.cells > kCells) return false;
  Counts<kCells>& own = warps[threadIdx.y];
  share.present &= ~points.inside;
  if (scatters) own.Prepare(box, strides.of);
  int* corners[kPoints];  // The other points add zeros.
#pragma unroll
  for (int p = 0; p < kPoints; ++p)
    corners[p] = own.counts + (points.Has(p) ? box.IndexOf(points.cells[p]) : threadIdx.x);

  const T* x = work.task.x + share.InX(geometry);
  auto* sums = adder.sums + share.InX(geometry);
  float slopes[kPoints][D] = {};
#pragma unroll 1
  for (int left = share.end_channel - share.first_channel; left > 0; --left) {
    float dy[kPoints];
    float bound = 0;
#pragma unroll
    for (int p = 0; p < kPoints; ++p) bound += fabsf(dy[p] = Widen(next[p]));
    if (left > 1) load_dy();
    T samples[kPoints][1 << D];
    if (work.task.for_coords) points.Load(x, strides.of, samples);

    bound = scatters ? SumLanes(bound) : 0;
    // The unit and its inverse are made from the exponent of `bound`. If that is tiny, infinite or
    // NaN, each term takes an atomic of its own instead.
    if (bound > 0x1p-90F && bound < INFINITY) {
      const unsigned exponent = (__float_as_uint(bound) >> 23) - 29;
      const float unit = __uint_as_float(exponent << 23);
      const float inverse = __uint_as_float((254 - exponent) << 23);
      __syncwarp();
#pragma unroll
      for (int p = 0; p < kPoints; ++p) {
        points.Spread(p, dy[p] * inverse, [&](int tap, float term) {
          atomicAdd(corners[p] + points.Step(box.strides, tap) + tap % 2, __float2int_rn(term));
        });
      }
      __syncwarp();
      own.Flush(box.cells, [&](bool wanted, int at, float count) {
        adder.Add(wanted, sums, at, count * unit);
      });
    } else if (bound != 0) {
#pragma unroll
      for (int p = 0; p < kPoints; ++p) {
        auto* corner = At(sums, points.offsets[p]);
        points.Spread(p, dy[p], [&](int tap, float term) {
          adder.Add(points.Has(p), corner + tap % 2, points.Step(strides.of, tap), term);
        });
      }
    }
    x = At(x, static_cast<int>(geometry.x.channel));
    sums = At(sums, static_cast<int>(geometry.x.channel));

    if (!work.task.for_coords) continue;
#pragma unroll
    for (int p = 0; p < kPoints; ++p) {
#pragma unroll
      for (int d = 0; d < D; ++d) slopes[p][d] += dy[p] * points.Interpolate(p, samples[p], d);
    }
  }
  if (work.task.for_coords) {
    share.VisitStored(work.task.for_coords, [&]<class Stored>(Stored* data) {
      Stored* part = data + share.InForCoords(geometry);
#pragma unroll
      for (int i = 0; i < kPoints * D; ++i) {
        if (!points.Has(i / D)) continue;
        *share.Coordinate(geometry, part, share.Point(i / D), i % D) =
            static_cast<Stored>(slopes[i / D][i % D] * geometry.axes[i % D].scale);
      }
    });
  }
  return true;
}

}  // namespace outboard::resample
