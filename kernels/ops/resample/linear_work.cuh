// What a thread of the linear kernels works on. A block takes a tile of points (tiling.h), one warp
// wide and a few rows high, because neighbouring points usually share taps. A thread takes a few
// points of one column (deal.cuh).
//
// With many channels innermost, 2^lane_bits neighbouring lanes share a column and take its channels
// in turn, so that they read neighbouring elements. The tile is that many times narrower.
#pragma once

#include "kernels/cuda/address.cuh"
#include "kernels/cuda/exact_sums.cuh"
#include "kernels/ops/resample/locate.h"
#include "kernels/ops/resample/task.h"
#include "kernels/ops/resample/tuning.h"

namespace outboard::resample {

static_assert(tuning::kTileLanes == kWarpSize);
inline constexpr int kUprightLanes = kWarpSize / tuning::kWarps;

template <class T>
struct LinearWork {
  Task<T> task;
  ExactSums exact;
  int row_points, plane_rows;
  int lane_bits;  // 2^lane_bits neighbouring lanes share a point and divide its channels.
  int group_channels;
  bool planar;  // Whether neighbours along the last axis of x are neighbours in memory.
  Divisor<int> tiles_x, tiles_y, planes, groups;
};

// A thread's points and its channels.
template <class T>
struct Share {
  int batch;
  int part;  // Numbers the channel groups of all images.
  int first_point, point_step;
  int first_channel, end_channel, channel_step;
  unsigned present = 0;  // A bit for each point.

  __device__ __forceinline__ Share(const LinearWork<T>& work, int rows, bool upright) {
    const Geometry<float>& geometry = work.task.geometry;
    // Backwards: the end of the gradient was cleared last and is still in the cache.
    const auto [band, tile_x] = work.tiles_x.Divide(static_cast<int>(gridDim.x - 1 - blockIdx.x));
    const auto [slab, tile_y] = work.tiles_y.Divide(band);
    const auto [volume, plane] = work.planes.Divide(slab);
    const auto [image, group] = work.groups.Divide(volume);
    const auto lane = static_cast<int>(threadIdx.x);
    const auto warp = static_cast<int>(threadIdx.y);
    const int across = upright ? warp * kUprightLanes + lane % kUprightLanes : lane;
    const int column = (tile_x * kWarpSize + across) >> work.lane_bits;
    const int row = tile_y * tuning::kWarps * rows + (upright ? lane / kUprightLanes : warp * rows);
    const int row_step = upright ? tuning::kWarps : 1;
    batch = image;
    part = volume;
    first_point = (plane * work.plane_rows + row) * work.row_points + column;
    point_step = row_step * work.row_points;
    channel_step = 1 << work.lane_bits;
    first_channel = group * work.group_channels + (lane & (channel_step - 1));
    end_channel = min((group + 1) * work.group_channels, static_cast<int>(geometry.channels));
#pragma unroll
    for (int p = 0; p < rows; ++p) {
      if (column < work.row_points && row + p * row_step < work.plane_rows &&
          Point(p) < static_cast<int>(geometry.points)) {
        present |= 1U << p;
      }
    }
  }

  __device__ bool IsUpright(const LinearWork<T>& work) const {
    return point_step != work.row_points;
  }
  __device__ int Point(int p) const { return first_point + p * point_step; }
  __device__ bool Has(int p) const { return (present >> p & 1) != 0; }

  // Calls `visit` with the typed data of the coordinates or their gradient.
  template <class Visit>
  __device__ __forceinline__ static void VisitStored(const Companion<T>& tensor, Visit visit) {
    if (sizeof(T) == 4 || tensor.wide) {
      visit(static_cast<float*>(tensor.data));
    } else {
      visit(static_cast<T*>(tensor.data));
    }
  }

  // Within one image's coordinates, or their gradient.
  template <class Stored>
  __device__ __forceinline__ static Stored* Coordinate(const Geometry<float>& geometry,
                                                       Stored* image, int point, int d) {
    return At(At(image, static_cast<int>(geometry.axes[d].component)),
              point * static_cast<int>(geometry.coords.point));
  }

  // An absent point borrows the image's first coordinates, which spares a branch.
  template <int N, int D>
  __device__ __forceinline__ void LoadCoordinates(const LinearWork<T>& work,
                                                  float (&coordinates)[N][D]) const {
    const Geometry<float>& geometry = work.task.geometry;
    VisitStored(work.task.coords, [&](auto* data) {
#pragma unroll
      for (int i = 0; i < N * D; ++i) {
        const int point = Has(i / D) ? Point(i / D) : 0;
        coordinates[i / D][i % D] =
            Widen(__ldg(Coordinate(geometry, data + batch * geometry.coords.batch, point, i % D)));
      }
    });
  }

  // Where this block's part of dcoords starts.
  __device__ int64_t InForCoords(const Geometry<float>& geometry) const {
    return int64_t{part} * static_cast<int>(geometry.points * geometry.rank);
  }
  // From one of the thread's points to the next, in y.
  __device__ int StepInY(const Geometry<float>& geometry) const {
    return point_step * static_cast<int>(geometry.y.point);
  }
  __device__ int64_t InX(const Geometry<float>& geometry) const {
    return batch * geometry.x.batch + static_cast<unsigned>(first_channel * geometry.x.channel);
  }
  __device__ int64_t InY(const Geometry<float>& geometry) const {
    return batch * geometry.y.batch + static_cast<unsigned>(first_channel * geometry.y.channel +
                                                            first_point * geometry.y.point);
  }
};

// Calls `load` and then `use` for each of the share's channels. The loop closes between the two, or
// the compiler would save registers by waiting for the first loads before it issues the last.
template <class T, class Load, class Use>
__device__ __forceinline__ void ForEachChannel(const Share<T>& share, Load load, Use use) {
  int left = share.end_channel - share.first_channel;
  if (left <= 0) return;
  load();
#pragma unroll 1
  while (true) {
    use();
    left -= share.channel_step;
    if (left <= 0) break;
    load();
  }
}

// Adds terms to the gradient for x.
template <bool kExact>
class Adder {
 public:
  using Sum = std::conditional_t<kExact, double, float>;

  template <class T>
  __device__ explicit Adder(const LinearWork<T>& work) {
    if constexpr (kExact) {
      sums = work.exact.coarse;
      offset_ = work.exact.Offset(1);
    } else {
      sums = work.task.sums;
    }
  }

  // The compiler would branch around each atomic.
  __device__ __forceinline__ void Add(bool wanted, Sum* plane, int at, float term) const {
    if constexpr (kExact) {
      asm volatile("{.reg .pred p; setp.ne.u32 p, %0, 0; @p red.global.add.f64 [%1], %2;}" ::"r"(
                       wanted ? 1 : 0),
                   "l"(At(plane, at)), "d"(ExactSums::Quantize(term, offset_)));
    } else {
      asm volatile("{.reg .pred p; setp.ne.u32 p, %0, 0; @p red.global.add.f32 [%1], %2;}" ::"r"(
                       wanted ? 1 : 0),
                   "l"(At(plane, at)), "f"(term));
    }
  }

  Sum* sums;

 private:
  double offset_ = 0;
};

}  // namespace outboard::resample
