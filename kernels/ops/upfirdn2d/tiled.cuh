// The unrolled kernel for planar images with short rows. A block copies a tile of whole rows into
// shared memory, filters it there, and copies the result out. Its threads take the tile's items
// (item.cuh) in turn:
//
//   +----+----+----+----+
//   |  0 |  1 |  2 |  3 |     the thread of each item
//   +----+----+----+----+
//   |  4 |  5 |  6 |  7 |     Of small images, a tile holds several whole planes.
//   +----+----+----+----+
//
// Both copies move aligned 16-byte packs at any image width, because shared memory mirrors the
// alignment of global memory. A tile is one run of elements, which starts as far into a pack in one
// as in the other:
//
//   global   | . . a b | c d e f | g . . . |
//   shared   | . . a b | c d e f | g . . . |
//
// Loading copies all three packs whole. Storing copies the middle one whole, and the ends by the
// element.
//
// T is the stored type, and Row carries a row of tuning::kVariants: the taps, the factors and the
// item's size.
//
// Instructions bound the kernel for 16-bit data.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "kernels/ops/upfirdn2d/item.cuh"
#include "kernels/ops/upfirdn2d/tuning.h"

namespace outboard::upfirdn2d {

template <class T>
struct TiledWork {
  const T* input;
  const T* input_end;
  T* output;
  Filter<float> filter;
  ShiftedAxis x, y;
  int64_t images;
  int planes, in_bytes;
  Divisor<int> tiles_y, items_x, items_y;
};

// The part of [begin, begin + size) that lies in [0, limit).
struct Span {
  int begin, size;

  __device__ static Span Clipped(int begin, int size, int limit) {
    const int first = max(begin, 0);
    return {first, max(min(begin + size, limit) - first, 0)};
  }
};

// A tile's rows of one tensor, and their mirror in shared memory.
template <class T>
struct Window {
  static constexpr int kPack = kPackBytes / sizeof(T);

  Span rows;
  T* global;
  std::remove_const_t<T>* shared;
  int size;

  __device__ Window(T* tensor, std::byte* storage, Span rows, int height, int width, int64_t plane,
                    int planes)
      : rows(rows),
        global(tensor + (plane * height + rows.begin) * width),
        shared(reinterpret_cast<std::remove_const_t<T>*>(storage) + Misalignment()),
        size(planes * rows.size * width) {}

  __device__ int Misalignment() const {
    return static_cast<int>(reinterpret_cast<uintptr_t>(global) % kPackBytes / sizeof(T));
  }

  // Calls `copy(global, shared, start)` for each aligned pack that touches the window, where
  // `start` is the pack's position in it.
  template <class Copy>
  __device__ __forceinline__ void ForEachPack(Copy copy) const {
    if (size == 0) return;
    for (int start = static_cast<int>(threadIdx.x) * kPack - Misalignment(); start < size;
         start += static_cast<int>(blockDim.x) * kPack) {
      copy(global + start, shared + start, start);
    }
  }
};

// Reads nothing outside [begin, end).
template <class T>
__device__ __forceinline__ void StartLoading(const Window<const T>& window, const T* begin,
                                             const T* end) {
  window.ForEachPack([&](const T* global, T* shared, int) {
    if (global >= begin && global + window.kPack <= end) {
      __pipeline_memcpy_async(shared, global, kPackBytes);
      return;
    }
#pragma unroll 1
    for (int i = 0; i < window.kPack; ++i) {
      if (global + i >= begin && global + i < end) shared[i] = global[i];
    }
  });
  __pipeline_commit();
}

template <class T>
__device__ __forceinline__ void StoreTile(const Window<T>& window) {
  window.ForEachPack([&](T* global, const T* shared, int start) {
    if (start >= 0 && start + window.kPack <= window.size) {
      *reinterpret_cast<uint4*>(global) = *reinterpret_cast<const uint4*>(shared);
      return;
    }
#pragma unroll
    for (int i = 0; i < window.kPack; ++i) {
      if (Within(start + i, window.size)) global[i] = shared[i];
    }
  });
}

// All ones if 0 <= index < count. The compiler would turn a comparison back into predicates.
__device__ __forceinline__ unsigned MaskWithin(int index, int count) {
  return static_cast<unsigned>(((index - count) & ~index) >> 31);
}

__device__ __forceinline__ float Masked(float value, unsigned mask, unsigned other_mask) {
  return __uint_as_float(__float_as_uint(value) & mask & other_mask);
}

template <class T, class Row>
__global__ void __launch_bounds__(tuning::kMostThreads)
    Tiled(const __grid_constant__ TiledWork<T> work) {
  constexpr Variant V = Row::kVariant;
  constexpr int kColumns = V.Window(V.item_x);
  extern __shared__ __align__(kPackBytes) std::byte storage[];
  __shared__ SharedFilter<V> filter;

  const auto [group, tile_y] = work.tiles_y.Divide(static_cast<int>(blockIdx.x));
  const int64_t plane = int64_t{group} * work.planes;
  const auto planes = static_cast<int>(min(int64_t{work.planes}, work.images - plane));
  const int height = work.items_y.value() * V.item_y;
  const int out_y = tile_y * height - work.y.shift;
  const int in_y = work.y.origin + V.Advance(tile_y * height);

  const Window<const T> in(
      work.input, storage + V.MarginBytes(sizeof(T)),
      work.planes > 1 ? Span{0, work.y.in} : Span::Clipped(in_y, V.Window(height), work.y.in),
      work.y.in, work.x.in, plane, planes);
  StartLoading(in, work.input, work.input_end);
  if (threadIdx.x < kWarpSize) filter.Fill(work.filter, static_cast<int>(threadIdx.x));
  const Window<T> out(work.output, storage + work.in_bytes,
                      Span::Clipped(out_y, height, work.y.out), work.y.out, work.x.out, plane,
                      planes);
  __pipeline_wait_prior(0);
  __syncthreads();

  filter.Visit([&]<bool kSeparable>(const float* taps) {
    const int items = planes * work.items_y.value() * work.items_x.value();
    for (auto item = static_cast<int>(threadIdx.x); item < items;
         item += static_cast<int>(blockDim.x)) {
      const auto [strip, item_x] = work.items_x.Divide(item);
      const auto [own_plane, item_y] = work.items_y.Divide(strip);
      // Positions relative to the two windows.
      const int top = in_y - in.rows.begin + item_y * V.Advance(V.item_y);
      const int left = work.x.origin + item_x * V.Advance(V.item_x);
      const int out_top = out_y - out.rows.begin + item_y * V.item_y;
      const int out_left = item_x * V.item_x - work.x.shift;
      // Samples outside the image are read from nearby and masked. Conditional loads would run out
      // of predicate registers, and zero weights would spread a neighbour's NaN.
      const int near_left = min(max(left, -kColumns), work.x.in);
      const int near_top = min(max(top, -V.Window(V.item_y)), in.rows.size);
      const int first = (own_plane * work.y.in + near_top) * work.x.in + near_left;
      unsigned column_masks[kColumns];
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        column_masks[column] = MaskWithin(left + column, work.x.in);
      }
      T* target = out.shared + (own_plane * work.y.out + out_top) * work.x.out + out_left;
      FilterItem<V, kSeparable>(
          taps,
          [&](int row, int column) -> Pixel<1> {
            const unsigned row_mask = MaskWithin(top + row, in.rows.size);
            const T* source = in.shared + static_cast<int>((first + row * work.x.in) & row_mask);
            return {Masked(Widen(source[column]), column_masks[column], row_mask)};
          },
          [&](int y, int x, const Pixel<1>& pixel) {
            if (Within(out_top + y, out.rows.size) && Within(out_left + x, work.x.out)) {
              target[y * work.x.out + x] = static_cast<T>(pixel.at[0]);
            }
          });
    }
  });
  __syncthreads();
  StoreTile(out);
}

template <class T, class Row>
void LaunchTiled(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const Tiling& tiling = plan.tiling;
  const T* input = buffers.Input<T>(kImage);
  const TiledWork<T> work{
      .input = input,
      .input_end = input + plan.images * plan.y.in * plan.x.in,
      .output = buffers.Output<T>(0),
      .filter = Filter<float>(plan, buffers),
      .x = ShiftedAxis(plan.x),
      .y = ShiftedAxis(plan.y),
      .images = plan.images,
      .planes = tiling.planes,
      .in_bytes = tiling.in_bytes,
      .tiles_y = Divisor(tiling.tiles_y),
      .items_x = Divisor(tiling.items_x),
      .items_y = Divisor(tiling.items_y),
  };
  const Grid grid{ExactBlocks(CeilDiv(plan.images, tiling.planes) * tiling.tiles_y),
                  static_cast<unsigned>(tiling.threads),
                  static_cast<size_t>(tiling.in_bytes + tiling.out_bytes)};
  Launch(Tiled<T, Row>, grid, stream, work);
}

}  // namespace outboard::upfirdn2d
