// Copies between layouts and types. StridedCopy serves any two, with a thread for each element.
// Common cases move whole packs instead, or go through Transpose so that accesses coalesce.

#include <span>

#include "kernels/core/copy_axes.h"
#include "kernels/cuda/copy.h"
#include "kernels/cuda/device.cuh"

namespace outboard {
namespace {

constexpr int kThreads = 256;
constexpr int kLanes = 4;

constexpr int kTileSide = 64;
// With fewer elements along either side, most of a tile would be empty.
constexpr int64_t kShortestTiledSide = 16;

struct Offsets {
  int64_t from, to;
};

// Counts through some axes, the first fastest.
class Walk {
 public:
  explicit Walk(std::span<const CopyAxis> axes) {
    for (const CopyAxis& axis : axes) {
      sizes_[rank_] = Divisor(axis.size);
      strides_[rank_++] = {axis.from_stride, axis.to_stride};
      count_ *= axis.size;
    }
  }

  OUTBOARD_INLINE int64_t count() const { return count_; }

  __device__ __forceinline__ Offsets At(int64_t index) const {
    Offsets offsets = {};
    for (int axis = 0; axis < rank_; ++axis) {
      const auto [quotient, position] = sizes_[axis].Divide(index);
      offsets.from += position * strides_[axis].from;
      offsets.to += position * strides_[axis].to;
      index = quotient;
    }
    return offsets;
  }

 private:
  int rank_ = 0;
  int64_t count_ = 1;
  Divisor<int64_t> sizes_[kMaxRank];
  Offsets strides_[kMaxRank] = {};
};

template <class From, class To>
__global__ void StridedCopy(const From* from, To* to, const __grid_constant__ Walk walk) {
  for (int64_t index = GridIndex(); index < walk.count(); index += GridSize()) {
    const Offsets offsets = walk.At(index);
    to[offsets.to] = Convert<To>(from[offsets.from]);
  }
}

// For tensors that are contiguous along different axes. The axes are divided between two walks:
// `read` starts with the one that is contiguous in the source, and `written` with that of the
// target. A block reads a tile along one and writes it along the other, so that neighbouring lanes
// touch neighbouring elements both times:
//
//   loading     --> read              storing     --> read
//      |      0   1  ...   63            |      0   64  ...
//      v     64  65  ...  127            v      1   65  ...       the thread of each element
//   written  ...                      written  ...
//
// The tile's rows are padded, so that a column's elements lie in different banks. Past the end of
// either walk, a block repeats the last element, which spares a test at each access.
template <class T>
__global__ void __launch_bounds__(kThreads)
    Transpose(const T* from, T* to, const __grid_constant__ Walk read,
              const __grid_constant__ Walk written, Divisor<int> tiles_across) {
  constexpr int kRowsAtOnce = kThreads / kTileSide;
  __shared__ T tile[kTileSide][kTileSide + (sizeof(T) == 2 ? 2 : 1)];
  __shared__ Offsets along_read[kTileSide];
  __shared__ Offsets along_written[kTileSide];
  const auto [down, across] = tiles_across.Divide(static_cast<int>(blockIdx.x));
  const int column = static_cast<int>(threadIdx.x) % kTileSide;
  const int first_row = static_cast<int>(threadIdx.x) / kTileSide;
  const auto offsets = [&](const Walk& walk, int64_t tiles) {
    return walk.At(std::min(tiles * kTileSide + column, walk.count() - 1));
  };
  // An element's offset is the sum of one from each walk, so only the tile's two sides take
  // divisions.
  if (first_row == 0) along_read[column] = offsets(read, across);
  if (first_row == 1) along_written[column] = offsets(written, down);
  __syncthreads();
  from += along_read[column].from;
  to += along_written[column].to;
  T values[kTileSide / kRowsAtOnce];
#pragma unroll
  for (int i = 0; i < kTileSide / kRowsAtOnce; ++i)
    values[i] = __ldg(from + along_written[first_row + i * kRowsAtOnce].from);
#pragma unroll
  for (int i = 0; i < kTileSide / kRowsAtOnce; ++i)
    tile[first_row + i * kRowsAtOnce][column] = values[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kTileSide / kRowsAtOnce; ++i) {
    const int row = first_row + i * kRowsAtOnce;
    to[along_read[row].to] = tile[column][row];
  }
}

// False, with nothing enqueued, unless the two tensors are contiguous along different long axes.
template <class T>
bool TryTransposing(const T* from, T* to, std::vector<CopyAxis> axes, cudaStream_t stream) {
  const auto in_source = [](const CopyAxis& axis) { return std::abs(axis.from_stride); };
  const auto fastest_read = std::ranges::min_element(axes, {}, in_source);
  if (fastest_read == axes.begin() || in_source(*fastest_read) != 1) return false;
  // The longer of the two axes is one side of the tiles, and all others make up the other side.
  const bool alone_in_source = fastest_read->size > axes.front().size;
  const auto alone = alone_in_source ? fastest_read : axes.begin();
  CopyAxis lone = *alone;
  axes.erase(alone);
  if (!alone_in_source) std::ranges::sort(axes, {}, in_source);
  // Short runs are cheap to read, so pieces of the long axis may fill the other side.
  if (!alone_in_source && Walk(axes).count() < kShortestTiledSide && lone.size % kTileSide == 0) {
    axes.push_back(
        {lone.size / kTileSide, lone.from_stride * kTileSide, lone.to_stride * kTileSide});
    lone.size = kTileSide;
  }
  const Walk line({&lone, 1});
  const Walk rest(axes);
  if (std::min(line.count(), rest.count()) < kShortestTiledSide) return false;
  const Walk& read = alone_in_source ? line : rest;
  const Walk& written = alone_in_source ? rest : line;
  const int64_t across = CeilDiv(read.count(), kTileSide);
  const Grid grid{ExactBlocks(across * CeilDiv(written.count(), kTileSide)), kThreads};
  Launch(Transpose<T>, grid, stream, from, to, read, written, Divisor(static_cast<int>(across)));
  return true;
}

// False, with nothing enqueued, unless both tensors are made of the same aligned packs.
template <class T>
bool TryInPacks(const T* from, T* to, std::vector<CopyAxis> axes, cudaStream_t stream) {
  constexpr int kSize = Pack<T>::kSize;
  CopyAxis& inner = axes.front();
  if (inner.from_stride != 1 || inner.to_stride != 1 || inner.size % kSize != 0) return false;
  if (!IsAligned(from) || !IsAligned(to)) return false;
  inner.size /= kSize;
  for (CopyAxis& axis : std::span(axes).subspan(1)) {
    if (axis.from_stride % kSize != 0 || axis.to_stride % kSize != 0) return false;
    axis = {axis.size, axis.from_stride / kSize, axis.to_stride / kSize};
  }
  const Walk walk(axes);
  Launch(StridedCopy<uint4, uint4>, {BlocksFor(walk.count(), kThreads), kThreads}, stream,
         reinterpret_cast<const uint4*>(from), reinterpret_cast<uint4*>(to), walk);
  return true;
}

// Rounds float32 sums to a 16-bit type at the memory's speed.
template <class To>
__global__ void Narrow(const float* from, To* to, int64_t count) {
  for (int64_t first = GridIndex() * kLanes; first < count; first += GridSize() * kLanes) {
    if (first + kLanes > count) {
      for (int64_t i = first; i < count; ++i) to[i] = Convert<To>(from[i]);
      return;
    }
    StorePack(to + first, ConvertPack<To>(LoadPack<Pack<float, kLanes>>(from + first)));
  }
}

template <class From, class To>
void CopyAs(const TensorView& from, const TensorView& to, cudaStream_t stream) {
  const auto* source = reinterpret_cast<const From*>(from.data);
  auto* target = reinterpret_cast<To*>(to.data);
  const int64_t count = to.spec.elements();
  const std::vector<CopyAxis> axes = CopyAxes(from.spec, to.spec);
  if constexpr (std::is_same_v<From, float> && sizeof(To) == 2) {
    const bool flat = axes.size() == 1 && axes[0].from_stride == 1 && axes[0].to_stride == 1;
    if (flat && IsAligned(source) && IsAligned(target)) {
      const Grid grid{BlocksFor(count, int64_t{kThreads} * kLanes), kThreads};
      return Launch(Narrow<To>, grid, stream, source, target, count);
    }
  }
  if constexpr (std::is_same_v<From, To> && sizeof(To) > 1) {
    if (TryInPacks(source, target, axes, stream)) return;
    if (TryTransposing(source, target, axes, stream)) return;
  }
  Launch(StridedCopy<From, To>, {BlocksFor(count, kThreads), kThreads}, stream, source, target,
         Walk(axes));
}

}  // namespace

void Copy(const TensorView& from, const TensorView& to, cudaStream_t stream) {
  if (to.spec.elements() == 0) return;
  if (SizeOf(to.spec.dtype) == 1) return CopyAs<uint8_t, uint8_t>(from, to, stream);
  VisitType(from.spec.dtype, [&]<class From>() {
    VisitType(to.spec.dtype, [&]<class To>() { CopyAs<From, To>(from, to, stream); });
  });
}

}  // namespace outboard
