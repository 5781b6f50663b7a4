// One stage of a product: a tile of each operand in shared memory, and the three ways in which a
// warp multiplies them. A warp sums 64 rows by 32 columns, as 4 × 4 products of tensor_core.cuh.
// It keeps to that layout without tensor cores too.
//
// Both operands are seen as [lines, depth], where the depth is summed over. With kDepthOuter, the
// lines are contiguous in memory, and else the depth.
#pragma once

#include "kernels/cuda/tf32.cuh"
#include "kernels/cuda/warp_tiles.cuh"
#include "kernels/ops/deform_conv2d/tuning.h"

namespace outboard::deform_conv {

inline constexpr int kWarpRows = 64, kWarpColumns = 32;

enum class Engine : uint8_t { kPlain, kTf32, kHalves };

template <class T, int kLineCount, bool kIsDepthOuter, Engine kEngine>
struct Tile {
  using Element = T;
  static constexpr int kLines = kLineCount;
  static constexpr bool kDepthOuter = kIsDepthOuter;
  static constexpr int kDepth = tuning::kStageBytes / sizeof(T);
  // Each engine's reads then meet no bank twice.
  static constexpr int kPitch =
      kDepthOuter ? kLines + 8 : kDepth + (kEngine == Engine::kTf32 ? 0 : Pack<T>::kSize);

  alignas(kPackBytes) T at[(kDepthOuter ? kDepth : kLines) * kPitch];

  __device__ __forceinline__ static int IndexOf(int line, int k) {
    return kDepthOuter ? k * kPitch + line : line * kPitch + k;
  }

  // Along the depth, in steps of `step`. That must be 1 unless kDepthOuter.
  template <int kCount>
  __device__ __forceinline__ Pack<Compute<T>, kCount> Read(int line, int k, int step = 1) const {
    Pack<T, kCount> values;
    if constexpr (kDepthOuter) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values.at[i] = at[IndexOf(line, k + i * step)];
    } else {
      values = reinterpret_cast<const Pack<T, kCount>&>(at[IndexOf(line, k)]);
    }
    return ConvertPack<Compute<T>>(values);
  }
};

template <class T, bool kDepthOuter, Engine kEngine>
struct Stage {
  Tile<T, tuning::kTileRows, kDepthOuter, kEngine> left;
  Tile<T, tuning::kTileColumns, kDepthOuter, kEngine> right;
};

struct WideProduct {
  double at[4] = {};
};

template <class T>
struct WarpSums {
  std::conditional_t<std::is_same_v<T, double>, WideProduct, Product> blocks[4][4];

  // A lane has 8 × 8 sums.
  __device__ __forceinline__ Compute<T>& At(int row, int column) {
    return blocks[row / 2][column / 2].at[row % 2 * 2 + column % 2];
  }
};

// Where a lane's sums lie in the block's tiles.
struct Lane {
  int first_row, first_column;  // The warp's.
  int index;

  __device__ __forceinline__ int g() const { return index / 4; }
  __device__ __forceinline__ int t() const { return index % 4; }
  __device__ __forceinline__ int RowOf(int row) const { return first_row + 8 * row + g(); }
  __device__ __forceinline__ int LineOf(int column) const {
    return first_column + column / 2 * 8 + 2 * t() + column % 2;
  }
};

template <class T, bool kDepthOuter>
__device__ __forceinline__ void AddStage(WarpSums<T>& sums, const Lane& lane,
                                         const Stage<T, kDepthOuter, Engine::kHalves>& stage) {
  const int block = lane.index / 8;
  const auto load = [&](const auto& tile, int line, int k) {
    const int within = lane.index % 8;
    return LoadBlocks<kDepthOuter>(
        tile.at + (kDepthOuter ? tile.IndexOf(line, k + within) : tile.IndexOf(line + within, k)));
  };
#pragma unroll
  for (int k = 0; k < decltype(stage.left)::kDepth; k += 16) {
    Left pairs[2];  // Of right operands.
#pragma unroll
    for (int j = 0; j < 2; ++j)
      pairs[j] = load(stage.right, lane.first_column + 16 * j + block / 2 * 8, k + block % 2 * 8);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Left left =
          load(stage.left, lane.first_row + 16 * i + block % 2 * 8, k + block / 2 * 8);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const Right right = {{pairs[j / 2].at[j % 2 * 2], pairs[j / 2].at[j % 2 * 2 + 1]}};
        AddProduct<T>(sums.blocks[i][j], left, right);
      }
    }
  }
}

// Four float32 values, each as the nearest tf32 and what that leaves over.
struct Split {
  uint32_t parts[2][4];

  Split() = default;
  __device__ __forceinline__ explicit Split(const Pack<float, 4>& values) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      parts[0][i] = (__float_as_uint(values.at[i]) + 0x1000) & 0xffffe000;
      parts[1][i] = __float_as_uint(values.at[i] - __uint_as_float(parts[0][i]));
    }
  }
};

// Three products keep 22 bits of each factor. Tensor cores round their sums towards zero, which
// would add up over a long sum, so a stage starts from zero and ordinary additions take its result.
template <bool kDepthOuter>
__device__ __forceinline__ void AddStage(WarpSums<float>& sums, const Lane& lane,
                                         const Stage<float, kDepthOuter, Engine::kTf32>& stage) {
  static_assert(decltype(stage.left)::kDepth == 16);
  // Any order of the depth will do, if both operands have it.
  const auto read = [&](const auto& tile, int line) {
    return Split(kDepthOuter ? tile.template Read<4>(line, lane.t(), 4)
                             : tile.template Read<4>(line, 4 * lane.t()));
  };
  Split right[4];
#pragma unroll
  for (int j = 0; j < 4; ++j) right[j] = read(stage.right, lane.first_column + 8 * j + lane.g());
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Split upper = read(stage.left, lane.RowOf(2 * i));
    const Split lower = read(stage.left, lane.RowOf(2 * i + 1));
    Product products[4];
#pragma unroll
    for (int step = 0; step < 6; ++step) {  // The small terms come first.
      const int k = step % 2 * 2;
      const int of_left = step / 2 == 0 ? 1 : 0;
      const int of_right = step / 2 == 1 ? 1 : 0;
      const Left left = {{upper.parts[of_left][k], lower.parts[of_left][k],
                          upper.parts[of_left][k + 1], lower.parts[of_left][k + 1]}};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        AddTf32Product(products[j], left,
                       {{right[j].parts[of_right][k], right[j].parts[of_right][k + 1]}});
      }
    }
#pragma unroll
    for (int e = 0; e < 16; ++e) sums.blocks[i][e / 4].at[e % 4] += products[e / 4].at[e % 4];
  }
}

template <class T, bool kDepthOuter>
__device__ __forceinline__ void AddStage(WarpSums<T>& sums, const Lane& lane,
                                         const Stage<T, kDepthOuter, Engine::kPlain>& stage) {
  constexpr bool kIsDouble = std::is_same_v<T, double>;
  constexpr int kRun = kIsDouble ? 2 : 4;
  WarpSums<T> fresh;  // In float32 a stage is one block of a long sum.
  WarpSums<T>& into = kIsDouble ? sums : fresh;
#pragma unroll 1
  for (int k = 0; k < decltype(stage.left)::kDepth; k += kRun) {
    Pack<Compute<T>, kRun> right[8];
#pragma unroll
    for (int j = 0; j < 8; ++j) right[j] = stage.right.template Read<kRun>(lane.LineOf(j), k);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const auto left = stage.left.template Read<kRun>(lane.RowOf(i), k);
#pragma unroll
      for (int e = 0; e < 8 * kRun; ++e)
        into.At(i, e % 8) += left.at[e / 8] * right[e % 8].at[e / 8];
    }
  }
  if constexpr (!kIsDouble) {
#pragma unroll
    for (int e = 0; e < 64; ++e) sums.At(e / 8, e % 8) += fresh.At(e / 8, e % 8);
  }
}

}  // namespace outboard::deform_conv
