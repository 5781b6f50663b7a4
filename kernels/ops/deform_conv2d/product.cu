// sums[row, column] = Σ left[row, k] · right[column, k], for each group. A block of 2 × 2 warps
// takes a tile of the sums and one part of k. While it multiplies one stage, the next two are on
// their way into shared memory. The columns' bytes bound it for few channels, and else the
// multiplications.
//
// Tensor cores give a lane pairs of columns, eight apart. The right operand's lines are shuffled on
// their way in, so that those pairs make up whole packs of the result. For float32:
//
//   line in shared memory   0  1  2  3  4  5  6  7  8  9 10 11 ...
//   its lane of the four    0  0  1  1  2  2  3  3  0  0  1  1
//   column of the result    0  1  4  5  8  9 12 13  2  3  6  7

#include <tuple>

#include "kernels/ops/deform_conv2d/result.cuh"
#include "kernels/ops/deform_conv2d/stage.cuh"

namespace outboard::deform_conv {
namespace {

using tuning::kStages;
using tuning::kTileColumns;
using tuning::kTileRows;

constexpr int kWarpsAcross = kTileColumns / kWarpColumns;
constexpr int kThreads = kTileRows / kWarpRows * kWarpsAcross * kWarpSize;

// Each row is made of aligned packs.
template <class T>
struct Matrices {
  T* data;
  int pitch;
  int64_t group_stride;
};

template <class T>
struct Work {
  Matrices<const T> left, right;
  int rows, columns, depth, part_depth;
  Divisor<int> tiles_across, tiles_down, groups;
  // The first of these that exists takes the sums.
  Compute<T>* partials;  // [parts, groups, rows, columns]
  Matrices<T> matrices;
  Result<T> result;
};

// Of sum `index` of lane `t` of four, within the warp's columns. A lane's come in runs of kRun.
template <int kRun>
__device__ __forceinline__ int ColumnOf(int t, int index) {
  return index / kRun * 4 * kRun + t * kRun + index % kRun;
}

// Copies one thread's packs of an operand's tiles. What lies beyond the operand becomes zero. Runs
// of 2 leave the lines in their order.
template <class Tile, int kRun>
class Feeder {
 public:
  using T = typename Tile::Element;

  __device__ __forceinline__ Feeder(const Matrices<const T>& matrices, int group, int first_line,
                                    int lines, int first_k)
      : origin_(matrices.data + group * matrices.group_stride +
                (Tile::kDepthOuter ? int64_t{first_k} * matrices.pitch + first_line
                                   : int64_t{first_line} * matrices.pitch + first_k)),
        pitch_(matrices.pitch),
        lines_(lines - first_line) {}

  __device__ __forceinline__ void Start(Tile& tile, int first_k, int depth) const {
    constexpr int kPack = Pack<T>::kSize;
    constexpr int kAcross = (Tile::kDepthOuter ? Tile::kLines : Tile::kDepth) / kPack;
    static_assert(kThreads % kAcross == 0 && Tile::kLines * Tile::kDepth % (kThreads * kPack) == 0);
    const auto inner = static_cast<int>(threadIdx.x % kAcross * kPack);
#pragma unroll
    for (int i = 0; i < Tile::kLines * Tile::kDepth / (kThreads * kPack); ++i) {
      const auto outer = static_cast<int>(threadIdx.x / kAcross + i * (kThreads / kAcross));
      const int place = outer % kWarpColumns;
      const int shuffled =
          kRun == 2 ? outer
                    : outer - place + ColumnOf<kRun>(place % 8 / 2, place / 8 * 2 + place % 2);
      const int line = Tile::kDepthOuter ? inner : shuffled;
      const int k = first_k + (Tile::kDepthOuter ? outer : inner);
      const bool exists = line < lines_ && k < depth;
      const T* from =
          origin_ + (Tile::kDepthOuter ? int64_t{k} * pitch_ + line : int64_t{line} * pitch_ + k);
      T* to = tile.at + outer * Tile::kPitch + inner;
      if constexpr (kCompiledCapability >= 80) {
        StartCopy<false>(to, exists ? from : origin_, exists);
      } else {
        StorePack(to, exists ? LoadPack<uint4>(from) : uint4{});
      }
    }
  }

 private:
  const T* origin_;
  int pitch_, lines_;
};

// The lane's place is that in the whole product.
template <class T, int kRun>
__device__ __forceinline__ void WritePartials(const Work<T>& work, WarpSums<T>& sums,
                                              const Lane& lane, int64_t matrix) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (lane.RowOf(i) >= work.rows) continue;
    Compute<T>* row = work.partials + (matrix * work.rows + lane.RowOf(i)) * work.columns;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int column = lane.first_column + ColumnOf<kRun>(lane.t(), j);
      if (column < work.columns) row[column] = sums.At(i, j);
    }
  }
}

template <class T, int kRun>
__device__ __forceinline__ void WriteMatrices(const Work<T>& work, WarpSums<T>& sums,
                                              const Lane& lane, int group) {
  const Matrices<T>& to = work.matrices;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    T* row = to.data + group * to.group_stride + int64_t{lane.RowOf(i)} * to.pitch;
#pragma unroll
    for (int j = 0; j < 8; j += kRun) {
      Pack<T, kRun> pack;
#pragma unroll
      for (int e = 0; e < kRun; ++e) pack.at[e] = static_cast<T>(sums.At(i, j + e));
      const int column = lane.first_column + ColumnOf<kRun>(lane.t(), j);
      if (lane.RowOf(i) < work.rows && column < work.columns) StorePack(row + column, pack);
    }
  }
}

template <class T, int kRun>
__device__ __forceinline__ void WriteResult(const Work<T>& work, WarpSums<T>& sums,
                                            const Lane& lane, int group) {
  T* pixels[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) pixels[i] = work.result.At(lane.RowOf(i));
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    const int column = lane.first_column + ColumnOf<kRun>(lane.t(), j);
    if (column >= work.columns) continue;
    const int channel = group * work.columns + column;
    const Compute<T> bias = work.result.BiasOf(channel);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (lane.RowOf(i) < work.rows)
        pixels[i][channel * work.result.strides.channel] = static_cast<T>(sums.At(i, j) + bias);
    }
  }
}

// The code for an older generation multiplies plainly, whatever card it runs on.
template <class T, bool kTensorCores>
constexpr Engine kEngineOf = [] {
  if (!kTensorCores || kCompiledCapability < (std::is_same_v<T, Half> ? 75 : 80))
    return Engine::kPlain;
  return sizeof(T) == 2 ? Engine::kHalves : Engine::kTf32;
}();

template <class T, bool kTensorCores, bool kDepthOuter>
__global__ void __launch_bounds__(kThreads, kEngineOf<T, kTensorCores> == Engine::kPlain
                                                ? 2
                                                : tuning::kProductBlocks)
    MultiplyTile(const __grid_constant__ Work<T> work) {
  using Stage = Stage<T, kDepthOuter, kEngineOf<T, kTensorCores>>;
  constexpr int kDepth = decltype(Stage::left)::kDepth;
  constexpr int kRun = kDepthOuter ? 2 : Pack<T>::kSize;
  __shared__ Stage stages[kStages];
  const auto [strip, across] = work.tiles_across.Divide(static_cast<int>(blockIdx.x));
  const auto [matrix, down] = work.tiles_down.Divide(strip);
  const auto [part, group] = work.groups.Divide(matrix);
  const int first_k = part * work.part_depth;
  const int depth = min(work.part_depth, work.depth - first_k);
  const Feeder<decltype(Stage::left), 2> left(work.left, group, down * kTileRows, work.rows,
                                              first_k);
  const Feeder<decltype(Stage::right), kRun> right(work.right, group, across * kTileColumns,
                                                   work.columns, first_k);
  const auto warp = static_cast<int>(threadIdx.x / kWarpSize);
  const Lane lane{warp / kWarpsAcross * kWarpRows, warp % kWarpsAcross * kWarpColumns,
                  static_cast<int>(threadIdx.x % kWarpSize)};
  const Lane in_all{down * kTileRows + lane.first_row, across * kTileColumns + lane.first_column,
                    lane.index};
  const bool has_sums = in_all.first_row < work.rows && in_all.first_column < work.columns;

  const auto fetch = [&](int stage, int k) {
    if (k < depth) {
      left.Start(stages[stage].left, k, depth);
      right.Start(stages[stage].right, k, depth);
    }
    if constexpr (kCompiledCapability >= 80) GroupCopies();
  };
#pragma unroll
  for (int stage = 0; stage < kStages - 1; ++stage) fetch(stage, stage * kDepth);
  WarpSums<T> sums;
  for (int k = 0, stage = 0; k < depth; k += kDepth, stage = stage == kStages - 1 ? 0 : stage + 1) {
    if constexpr (kCompiledCapability >= 80) AwaitCopies<kStages - 2>();
    __syncthreads();  // This stage has arrived, and nobody still reads the one before it.
    fetch(stage == 0 ? kStages - 1 : stage - 1, k + (kStages - 1) * kDepth);
    if (has_sums) AddStage(sums, lane, stages[stage]);
  }

  if (!has_sums) return;
  if (kDepthOuter || work.partials != nullptr)
    return WritePartials<T, kRun>(work, sums, in_all, matrix);
  if constexpr (!kDepthOuter) {
    if (work.matrices.data != nullptr) return WriteMatrices<T, kRun>(work, sums, in_all, group);
    WriteResult<T, kRun>(work, sums, in_all, group);
  }
}

template <class T>
Work<T> WorkOf(const Job& job, Slab slab, Target target) {
  const Plan& plan = job.plan;
  const Geometry& g = plan.geometry;
  const auto pixels = static_cast<int>(slab.count);
  const auto depth = static_cast<int>(g.taps() * g.group_inputs);
  const auto outputs = static_cast<int>(g.group_outputs);
  const Matrices<T> columns{job.At<T>(plan.columns), static_cast<int>(g.groups * plan.column_pitch),
                            plan.column_pitch};
  const auto weights = [&](int64_t lines, int64_t pitch) {
    return Matrices<const T>{reinterpret_cast<const T*>(job.weight), static_cast<int>(pitch),
                             lines * pitch};
  };
  const auto dy = [&] {
    const int64_t pitch = g.groups * plan.output_pitch;
    return Matrices<const T>{reinterpret_cast<const T*>(job.dy) + slab.first * pitch,
                             static_cast<int>(pitch), plan.output_pitch};
  };
  Work<T> work = {};
  work.left = {columns.data, columns.pitch, columns.group_stride};
  work.part_depth = static_cast<int>(plan.part_depth);
  if (target == Target::kResult) {
    work.right = weights(outputs, plan.column_pitch);
    std::tie(work.rows, work.columns, work.depth) = std::tuple(pixels, outputs, depth);
    work.result = {job, slab};
    if (depth > work.part_depth) work.partials = job.At<Compute<T>>(plan.partials);
  } else if (target == Target::kColumns) {
    work.left = dy();
    work.right = weights(depth, plan.output_pitch);
    std::tie(work.rows, work.columns, work.depth) = std::tuple(pixels, depth, outputs);
    work.part_depth = outputs;
    work.matrices = {job.At<T>(plan.dcolumns), columns.pitch, columns.group_stride};
  } else {
    work.right = dy();
    std::tie(work.rows, work.columns, work.depth) = std::tuple(depth, outputs, pixels);
    work.partials = job.At<Compute<T>>(plan.partials);
  }
  work.tiles_across = Divisor(CeilDiv(work.columns, kTileColumns));
  work.tiles_down = Divisor(CeilDiv(work.rows, kTileRows));
  work.groups = Divisor(static_cast<int>(g.groups));
  return work;
}

template <class T, bool kDepthOuter>
auto KernelFor(const Plan& plan) {
  // Only float32 has a choice that the code's generation does not settle.
  constexpr bool kMay = !std::is_same_v<T, double>;
  constexpr bool kMust = sizeof(T) == 2;
  return tuning::SplitsFloat32(plan.card.capability) ? MultiplyTile<T, kMay, kDepthOuter>
                                                     : MultiplyTile<T, kMust, kDepthOuter>;
}

}  // namespace

int Multiply(const Job& job, Slab slab, Target target) {
  return VisitType(job.plan.dtype, [&]<class T>() {
    const Work<T> work = WorkOf<T>(job, slab, target);
    const int parts = CeilDiv(work.depth, work.part_depth);
    const int64_t tiles = int64_t{work.tiles_across.value()} * work.tiles_down.value();
    Launch(
        target == Target::kWeights ? KernelFor<T, true>(job.plan) : KernelFor<T, false>(job.plan),
        {ExactBlocks(tiles * work.groups.value() * parts), kThreads}, job.stream, work);
    return work.partials != nullptr ? parts : 0;
  });
}

}  // namespace outboard::deform_conv
