// The kernels for linear interpolation. Points are seen as rows; a warp takes a few rows of
// neighbouring points, whose taps usually coincide. Loads then hit the L1 cache, and the backward
// kernel adds coinciding terms in registers before it spends an atomic on them.
#pragma once

#include "kernels/core/device.cuh"
#include "kernels/resample/locate.h"
#include "kernels/resample/task.h"
#include "kernels/resample/tuning.h"

namespace outboard::resample {

template <class T>
struct LinearWork {
  Task<T> task;
  int row_points;
  int lane_bits;  // 2^lane_bits neighbouring lanes share a point and divide its channels.
  int channels_per_block;
  Divisor<int> tiles_x, tiles_y;
};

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
      if (!IsInterior(axis, position)) {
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
};

// A thread's points and channels.
template <class T, int D, int kRows>
struct LinearThread {
  int batch, first_point;
  int first_channel, end_channel, channel_step;
  bool present[kRows];
  LinearPoint<D> points[kRows];

  __device__ __forceinline__ explicit LinearThread(const LinearWork<T>& work) {
    const Geometry<float>& geometry = work.task.geometry;
    const auto [band, tile_x] = work.tiles_x.Divide(static_cast<int>(blockIdx.x));
    const auto [image, tile_y] = work.tiles_y.Divide(band);
    const auto lane = static_cast<int>(threadIdx.x);
    const int column = (tile_x * kWarpSize + lane) >> work.lane_bits;
    const int row = (tile_y * tuning::kWarps + static_cast<int>(threadIdx.y)) * kRows;
    const int block_channel = static_cast<int>(blockIdx.y) * work.channels_per_block;
    batch = image;
    first_point = row * work.row_points + column;
    channel_step = 1 << work.lane_bits;
    first_channel = block_channel + (lane & (channel_step - 1));
    end_channel = min(block_channel + work.channels_per_block, static_cast<int>(geometry.channels));

    float coordinates[kRows][D];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      present[r] = column < work.row_points && Index(work, r) < static_cast<int>(geometry.points);
    }
    if (sizeof(T) == 4 || work.task.coords.wide) {
      LoadCoordinates<float>(work, coordinates);
    } else {
      LoadCoordinates<T>(work, coordinates);
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) points[r].Set(geometry, coordinates[r], present[r]);
  }

  __device__ int Index(const LinearWork<T>& work, int r) const {
    return first_point + r * work.row_points;
  }

  template <class Stored>
  __device__ __forceinline__ void LoadCoordinates(const LinearWork<T>& work,
                                                  float (&coordinates)[kRows][D]) const {
    const Geometry<float>& geometry = work.task.geometry;
    const Stored* base =
        static_cast<const Stored*>(work.task.coords.data) + batch * geometry.coords.batch;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      // Absent points borrow the first one's coordinates, which spares a branch.
      const int at = present[r] ? Index(work, r) * static_cast<int>(geometry.coords.point) : 0;
#pragma unroll
      for (int d = 0; d < D; ++d) {
        coordinates[r][d] =
            Widen(__ldg(base + (at + static_cast<int>(geometry.axes[d].component))));
      }
    }
  }
};

template <class T>
__device__ __forceinline__ float SampleOr(const T* plane, int offset, T fallback) {
  return Widen(offset >= 0 ? __ldg(plane + offset) : fallback);
}

template <class T, int D, int kRows, int kTogether, int kBlocks>
__global__ void __launch_bounds__(tuning::kWarps* kWarpSize, kBlocks)
    LinearForward(const __grid_constant__ LinearWork<T> work) {
  constexpr int kTaps = 1 << D;
  const Geometry<float>& geometry = work.task.geometry;
  const LinearThread<T, D, kRows> thread(work);

  float weights[kRows][kTaps];
  float constants[kRows];  // What the taps outside x contribute.
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const LinearPoint<D>& point = thread.points[r];
    float outside = 0;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      weights[r][tap] = point.Weight(tap);
      if (point.offsets[tap] < 0) outside += weights[r][tap];
    }
    if (point.fate == Fate::kCutOff) outside = 1;
    constants[r] = outside != 0 ? outside * geometry.cval : 0;
    if (point.fate == Fate::kNotFinite) constants[r] = NAN;
  }

  const int y_row = work.row_points * static_cast<int>(geometry.y.point);
  const T* x =
      work.task.x + thread.batch * geometry.x.batch + thread.first_channel * geometry.x.channel;
  T* y = work.task.values + thread.batch * geometry.y.batch +
         thread.first_channel * geometry.y.channel + thread.first_point * geometry.y.point;
#pragma unroll kTogether
  for (int c = thread.first_channel; c < thread.end_channel; c += thread.channel_step) {
    float sums[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      sums[r] = constants[r];
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        sums[r] += weights[r][tap] * SampleOr(x, thread.points[r].offsets[tap], T{});
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (thread.present[r]) y[r * y_row] = static_cast<T>(sums[r]);
    }
    x += geometry.x.channel << work.lane_bits;
    y += geometry.y.channel << work.lane_bits;
  }
}

// Which of a thread's terms join another's that goes to the same element: each passes first to
// the point below, then to the point on the right. Bit r·taps + tap stands for a term.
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

  __device__ __forceinline__ void Add(const LinearPoint<D> (&points)[kRows],
                                      const float (&dy)[kRows], int lanes, float* plane,
                                      bool active) const {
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
        if (active && (added & Bit(r, tap)) != 0) {
          atomicAdd(plane + points[r].offsets[tap], terms[tap]);
        }
      }
    }
  }
};

// `dots` holds dy·X for each tap, over this lane's channels.
template <class T, int D>
__device__ __forceinline__ void WriteForCoords(const LinearWork<T>& work,
                                               const LinearPoint<D>& point,
                                               const float (&dots)[1 << D], int64_t at,
                                               bool writes) {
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
    if (writes) work.task.for_coords.Set(at + work.task.geometry.axes[d].component, sum);
  }
}

template <class T, int D, int kRows, int kTogether, int kBlocks, bool kToX, bool kToCoords>
__global__ void __launch_bounds__(tuning::kWarps* kWarpSize, kBlocks)
    LinearBackward(const __grid_constant__ LinearWork<T> work) {
  constexpr int kTaps = 1 << D;
  const Geometry<float>& geometry = work.task.geometry;
  const LinearThread<T, D, kRows> thread(work);
  const Merges<D, kRows> merges(thread.points, thread.channel_step);

  const int y_row = work.row_points * static_cast<int>(geometry.y.point);
  int64_t x_at = thread.batch * geometry.x.batch + thread.first_channel * geometry.x.channel;
  const T* dy_at = work.task.dy + thread.batch * geometry.y.batch +
                   thread.first_channel * geometry.y.channel +
                   thread.first_point * geometry.y.point;
  float dots[kRows][kTaps] = {};
  // Every lane runs every round, because the rounds shuffle.
#pragma unroll kTogether
  for (int c = thread.first_channel; (c & -thread.channel_step) < thread.end_channel;
       c += thread.channel_step) {
    const bool active = c < thread.end_channel;
    float dy[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      dy[r] = Widen(active && thread.present[r] ? __ldg(dy_at + r * y_row) : T{});
    }
    if (kToCoords && active) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
#pragma unroll
        for (int tap = 0; tap < kTaps; ++tap) {
          const int offset = thread.points[r].offsets[tap];
          const float sample = SampleOr(work.task.x + x_at, offset, T{});
          dots[r][tap] += dy[r] * (offset < 0 ? geometry.cval : sample);
        }
      }
    }
    if (kToX) merges.Add(thread.points, dy, thread.channel_step, work.task.sums + x_at, active);
    x_at += geometry.x.channel << work.lane_bits;
    dy_at += geometry.y.channel << work.lane_bits;
  }
  if constexpr (kToCoords) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int64_t at =
          thread.batch * geometry.coords.batch + thread.Index(work, r) * geometry.coords.point;
      WriteForCoords(work, thread.points[r], dots[r], at,
                     thread.present[r] && thread.first_channel == 0);
    }
  }
}

template <class T>
void LaunchLinearKernel(void (*kernel)(LinearWork<T>), int rows, const Plan& plan,
                        const Task<T>& task, cudaStream_t stream) {
  const Geometry<double>& geometry = plan.geometry;
  const auto channels = static_cast<int>(geometry.channels);
  const auto points = static_cast<int>(geometry.points);
  const bool innermost = geometry.x.channel == 1;
  const int lanes = static_cast<int>(std::bit_floor<unsigned>(
      std::clamp(innermost ? channels / tuning::kChannelsPerLane : 1, 1, kWarpSize)));
  const int tile_width = kWarpSize / lanes;
  const int tile_height = tuning::kWarps * rows;
  // Points that form no rows worth tiling are folded into rows one tile wide.
  const bool has_rows = plan.row_points >= tile_width && points / plan.row_points >= tile_height;
  const int row_points = has_rows ? static_cast<int>(plan.row_points) : tile_width;
  const int tiles_x = CeilDiv(row_points, tile_width);
  const int tiles_y = CeilDiv(CeilDiv(points, row_points), tile_height);
  const int64_t blocks = geometry.batch * tiles_y * tiles_x;
  const auto groups =
      static_cast<int>(task.for_coords ? 1 : CeilDiv<int64_t>(tuning::kFewestBlocks, blocks));
  const LinearWork<T> work{
      .task = task,
      .row_points = row_points,
      .lane_bits = std::countr_zero<unsigned>(lanes),
      .channels_per_block = RoundUp(CeilDiv(channels, groups), lanes * tuning::kChannelsPerLane),
      .tiles_x = Divisor(tiles_x),
      .tiles_y = Divisor(tiles_y),
  };
  Launch(kernel,
         {dim3(ExactBlocks(blocks), CeilDiv(channels, work.channels_per_block)),
          dim3(kWarpSize, tuning::kWarps)},
         stream, work);
}

}  // namespace outboard::resample
