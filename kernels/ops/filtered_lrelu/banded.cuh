// The filters of the tensor-core kernel, as products with banded matrices.
//
// Along one axis, input i adds to element j of z with tap i·up - j + phase (see Origin). For a
// factor of 2, a phase of 1 and taps f0 to f11, that is the matrix
//
//            i = 0   1   2   3   4   5    6
//     j = 0  |  f1  f3  f5  f7  f9  f11   .
//         1  |  f0  f2  f4  f6  f8  f10   .
//         2  |   .  f1  f3  f5  f7  f9   f11
//         3  |   .  f0  f2  f4  f6  f8   f10
//
// The pattern repeats, so a few 16×16 pieces of it serve the whole image, and stay in registers.
// The down filter is alike. Multiplying an image by such a matrix from the left filters its
// columns, and multiplying by the transpose from the right filters its rows. The zeros are
// multiplied too, so an infinity or a NaN can spoil results beyond the filters' reach.
//
// A warp's step makes 32 rows of z, in tiles of 16 columns. A tile is two bands of 16 rows. In
// each, lane 4g + t has columns 4t to 4t + 3 of rows 2g and 2g + 1, which make two whole bytes of
// signs:
//
//     columns       0-3   4-7   8-11  12-15
//     rows 0, 1    |  0  |  1  |  2  |  3  |     the lane that holds each 2x4 piece
//     rows 2, 3    |  4  |  5  |  6  |  7  |
//      ...
//     rows 14, 15  | 28  | 29  | 30  | 31  |
//
// The hardware gives that lane rows g and g + 8 of a matrix, and columns 2t, 2t + 1, 2t + 8 and
// 2t + 9. No data moves to make up the difference: the matrices of taps have their rows and columns
// permuted instead, by RowAt and ColumnAt.
//
// In this file, T is the 16-bit type and E is an Extents.
#pragma once

#include "kernels/cuda/tensor_core.cuh"
#include "kernels/ops/filtered_lrelu/scaled_taps.cuh"
#include "kernels/ops/filtered_lrelu/variant.h"

namespace outboard::filtered_lrelu {

struct ZTile {
  Pair at[2][2][2];  // By band, row and pair of columns.
};

struct Lane {
  int g, t;

  __device__ static Lane Own() {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    return {lane / 4, lane % 4};
  }
  __device__ int number() const { return 4 * g + t; }
};

// Which row or column of its 16 stands at a matrix's index:
//
//   index      0  1  2  3  4   5   6   7  8  9  10  11  12  13  14  15
//   RowAt      0  2  4  6  8  10  12  14  1  3   5   7   9  11  13  15
//   ColumnAt   0  1  4  5  8   9  12  13  2  3   6   7  10  11  14  15
__device__ __forceinline__ int RowAt(int index) { return index % 8 * 2 + index / 8; }
__device__ __forceinline__ int ColumnAt(int index) {
  return index % 8 / 2 * 4 + index / 8 * 2 + index % 2;
}

// `entry(row, column)` gives the matrix.
template <class T, class Entry>
__device__ __forceinline__ Left MakeLeft(Entry entry) {
  const auto [g, t] = Lane::Own();
  Left left;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = g + i % 2 * 8;
    const int column = 2 * t + i / 2 * 8;
    left.at[i] = MakePair<T>(entry(row, column), entry(row, column + 1));
  }
  return left;
}

template <class T, class Entry>
__device__ __forceinline__ Right MakeRight(Entry entry) {
  const auto [g, t] = Lane::Own();
  return {MakePair<T>(entry(2 * t, g), entry(2 * t + 1, g)),
          MakePair<T>(entry(2 * t + 8, g), entry(2 * t + 9, g))};
}

// The extents of a warp's step, for a strip of kWidth outputs.
template <int kUpFactor, int kDownFactor, int kStripWidth>
struct Extents {
  static constexpr int kUp = kUpFactor, kDown = kDownFactor, kWidth = kStripWidth;
  // z starts on a byte of signs, up to 3 columns early.
  static constexpr int kTiles = CeilDiv((kWidth - 1 + kTapsPerPhase) * kDown + 3, 16);
  // The input comes in 8×8 blocks, transposed. A step keeps one row of them from the last.
  static constexpr int kBlocks = (kTiles - 1) * 2 / kUp + 2, kNewRows = 4 / kUp;
  struct Input {
    Pair data[kNewRows + 1][kBlocks];
    // The bias is zero outside the plane. As whole blocks, it would take as many registers again.
    Pair row_bias[kNewRows + 1];
    unsigned columns;  // From ColumnsWithin.

    __device__ Pair Bias(int row, int block) const {
      return (columns >> block & 1) != 0 ? row_bias[row] : 0;
    }
  };
};

// An odd number of 16-byte packs, so that the rows of a matrix meet in no bank.
constexpr int PitchFor(int pairs) { return (pairs / 4 | 1) * 4; }

// Filters up with two kinds of product. The vertical pass ("raising") comes first:
//
//   raised   16 rows of z x 8 input columns  =  vertical_ x two input blocks, one above the other
//   z        16 rows of z x 8 columns of z   =  two raised blocks, side by side x horizontal_
//
// 16 inputs cover one band or tile of z when the factor is 2. They cover two when it is 4, and each
// of the two has its own matrix.
//
// With kAddsBias the bias gets a product of its own. Rounding x + b would move more of z across 0
// than any other rounding does.
template <class T, class E, bool kAddsBias>
class SeparableUp {
 public:
  using Taps = ScaledTaps<T, kTapsPerPhase * E::kUp, true, E::kUp>;
  static constexpr int kSharedPairs = 0;

  // The vertical pass is further multiplied by `first_scale`, and the horizontal one by
  // `last_scale`.
  __device__ __forceinline__ SeparableUp(const Taps& taps, float first_scale, float last_scale,
                                         const Origin& y, const Origin& x, Pair* /*shared*/)
      : scale(taps.scale() * taps.scale() * first_scale * last_scale) {
#pragma unroll
    for (int i = 0; i < kPhases; ++i) {
      vertical_[i] = MakeLeft<T>([&](int m, int k) {
        return first_scale * taps(k * E::kUp - 16 * i - RowAt(m) + y.phase);
      });
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        horizontal_[i][half] = MakeRight<T>([&](int k, int n) {
          return last_scale * taps(k * E::kUp - 16 * i - ColumnAt(8 * half + n) + x.phase);
        });
      }
    }
  }

  __device__ __forceinline__ void Begin(const typename E::Input& input) { Raise(input, 0); }

  // Must be called for each tile in turn, because a tile reuses what the one before has raised.
  __device__ __forceinline__ ZTile Make(const typename E::Input& input, int tile) {
    const int block = tile / kPhases;
    if (tile % kPhases == 0) Raise(input, block + 1);
    ZTile z;
#pragma unroll
    for (int band = 0; band < 2; ++band) {
      const auto& raised = raised_[band];
      const Left left = {raised[block][0], raised[block][1], raised[block + 1][0],
                         raised[block + 1][1]};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Multiply<T>(z.at[band][0][half], z.at[band][1][half], left,
                    horizontal_[tile % kPhases][half]);
      }
    }
    return z;
  }

  float scale;

 private:
  static constexpr int kPhases = E::kUp / 2;  // Tiles, and bands, per block of the input.

  __device__ __forceinline__ void Raise(const typename E::Input& input, int block) {
#pragma unroll
    for (int band = 0; band < 2; ++band) {
      const int row = band / kPhases;
      const Left& taps = vertical_[band % kPhases];
      const Right data = {input.data[row][block], input.data[row + 1][block]};
      Pair(&raised)[2] = raised_[band][block];
      if constexpr (kAddsBias) {
        Product sum;
        AddProduct<T>(sum, taps, {input.Bias(row, block), input.Bias(row + 1, block)});
        AddProduct<T>(sum, taps, data);
        raised[0] = Rounded<T>(sum, 0);
        raised[1] = Rounded<T>(sum, 1);
      } else {
        Multiply<T>(raised[0], raised[1], taps, data);
      }
    }
  }

  Left vertical_[kPhases];
  Right horizontal_[kPhases][2];
  Pair raised_[2][E::kBlocks][2];  // By band, block and parity of the row.
};

// Filters up with a 2-D filter, as a sum of horizontal passes: one for each row of taps, on the
// input shifted by some rows. The rows of an operand lie in different lanes, so the step's 24 input
// rows go to shared memory, and each shift is a load from there.
//
// The vertical phase must be 1. Rows 2m and 2m + 1 of z then both take input rows m + shift, for
// shifts from 0 to 5, with the rows of taps 2·shift + 1 and 2·shift. So one load serves all 32 rows
// of a tile.
template <class T, class E>
class FullUp {
 public:
  using Taps = ScaledTaps<T, kTapsPerPhase * E::kUp, false, E::kUp>;
  static_assert(E::kUp == 2);
  static constexpr int kPitch = PitchFor(4 * E::kBlocks), kSharedPairs = 24 * kPitch;

  __device__ __forceinline__ FullUp(const Taps& taps, float /*first_scale*/, float /*last_scale*/,
                                    const Origin& /*y*/, const Origin& x, Pair* shared)
      : scale(taps.scale()), shared_(shared) {
#pragma unroll
    for (int s = 0; s < 2 * kTapsPerPhase; ++s) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        rows_[s][half] = MakeRight<T>(
            [&](int k, int n) { return taps(2 * k - ColumnAt(8 * half + n) + x.phase, s); });
      }
    }
  }

  __device__ __forceinline__ void Begin(const typename E::Input& input) {
    const auto [g, t] = Lane::Own();
    __syncwarp();
#pragma unroll
    for (int row = 0; row < 3; ++row) {
#pragma unroll
      for (int block = 0; block < E::kBlocks; ++block) {
        shared_[(8 * row + g) * kPitch + 4 * block + t] = Transposed(input.data[row][block]);
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ ZTile Make(const typename E::Input& /*input*/, int tile) {
    const int lane = Lane::Own().number();
    Product sums[2][2];  // By parity of the row and pair of columns. The lower half is band 1.
#pragma unroll
    for (int shift = 0; shift < kTapsPerPhase; ++shift) {
      const Left left = LoadLeft(shared_ + (shift + lane % 16) * kPitch + 4 * (tile + lane / 16));
#pragma unroll
      for (int i = 0; i < 4; ++i)
        AddProduct<T>(sums[i / 2][i % 2], left, rows_[2 * shift + 1 - i / 2][i % 2]);
    }
    ZTile z;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      z.at[i / 4][i / 2 % 2][i % 2] = Rounded<T>(sums[i / 2 % 2][i % 2], i / 4);
    return z;
  }

  float scale;

 private:
  Pair* shared_;
  Right rows_[2 * kTapsPerPhase][2];
};

// Both kinds of down filter are driven alike: Begin for each step, and then Accept and After for
// each tile. They hand out a step's results as pairs of neighbours in a row: `emit(index, first,
// second)`, at RowOf and ColumnOf. The rows lag kLag behind the step's.
//
// The separable one works on transposes, because a tile of z is a right operand as it stands. The
// horizontal pass ("lowering") comes first, for each part of 16 columns of the results:
//
//   lowered   16 result columns x 8 rows of z    +=  horizontal_ x the even or odd rows of a band
//   results   16 result columns x 8 result rows  +=  a band's two lowered products x vertical_
//
// A group of 8 result rows lies over 2·kBands bands of z. So each band is used twice: it helps to
// finish one group, and to start the next, which waits in `pending_`. With a factor of 2:
//
//   bands of z     | last step's 1 |       0       |       1       |
//   group 0        |    started    |   finished    |
//   group 1                        |    started    |   finished    |
//   next group 0                                   |    started    |
template <class T, class E>
class SeparableDown {
  static constexpr int kSpan = 3 * E::kDown / 2;  // Tiles of z under 16 columns of results.
  static constexpr int kParts = CeilDiv(E::kWidth, 16);
  static constexpr int kBands = E::kDown / 2,
                       kGroups = 2 / kBands;  // A group is 8 rows of results.

 public:
  using Taps = ScaledTaps<T, kTapsPerPhase * E::kDown, true, 1>;
  static constexpr int kSharedPairs = 0, kLag = 8, kResults = kParts * kGroups * 2;

  __device__ static int RowOf(Lane lane, int index) {
    return index / 2 % kGroups * 8 + index % 2 + 2 * lane.t;
  }
  __device__ static int ColumnOf(Lane lane, int index) {
    return index / 2 / kGroups * 16 + 2 * lane.g;
  }

  __device__ __forceinline__ SeparableDown(const Taps& taps, const Origin& y, const Origin& x,
                                           Pair* /*shared*/)
      : scale(taps.scale() * taps.scale()) {
#pragma unroll
    for (int i = 0; i < kSpan; ++i) {
      horizontal_[i] = MakeLeft<T>([&](int m, int k) {
        return taps(16 * i + ColumnAt(k) - RowAt(m) * E::kDown - x.offset);
      });
    }
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i) {
      vertical_[i] = MakeRight<T>(
          [&](int k, int n) { return taps(16 * i + RowAt(k) - n * E::kDown - y.offset); });
    }
  }

  __device__ __forceinline__ void Begin() {
#pragma unroll
    for (int i = 0; i < kParts * 4; ++i) lowered_[i / 4][i / 2 % 2][i % 2] = {};
  }

  __device__ __forceinline__ void Accept(const ZTile& z, int tile) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const int distance = tile - part * E::kDown;
      if (distance < 0 || distance >= kSpan) continue;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Pair(&row)[2] = z.at[i / 2][i % 2];
        AddProduct<T>(lowered_[part][i / 2][i % 2], horizontal_[distance], {row[0], row[1]});
      }
    }
  }

  // For each tile in turn, accepted or not. Finishes the parts whose last tile this is.
  template <class Emit>
  __device__ __forceinline__ void After(int tile, int /*tiles*/, Emit emit) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      if (tile != min(part * E::kDown + kSpan, E::kTiles) - 1) continue;
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        Product sum = pending_[part];
        pending_[part] = {};
#pragma unroll
        for (int i = 0; i < kBands; ++i) {
          const Product(&rows)[2] = lowered_[part][group * kBands + i];
          const Left left = {Rounded<T>(rows[0], 0), Rounded<T>(rows[0], 1), Rounded<T>(rows[1], 0),
                             Rounded<T>(rows[1], 1)};
          AddProduct<T>(sum, left, vertical_[kBands + i]);
          AddProduct<T>(pending_[part], left, vertical_[i]);
        }
        emit((part * kGroups + group) * 2, sum.at[0], sum.at[2]);
        emit((part * kGroups + group) * 2 + 1, sum.at[1], sum.at[3]);
      }
    }
  }

  float scale;

 private:
  Left horizontal_[kSpan];
  Right vertical_[2 * kBands];
  Product lowered_[kParts][2][2];  // Transposed; by band and parity of the row.
  Product pending_[kParts];        // The next group's sums so far.
};

// Filters down with a 2-D filter, as a sum of horizontal passes: row s of the taps meets rows s,
// s + 2, …, s + 30 of z, which are a left operand. 8 columns of results lie over two tiles of z, so
// each row of taps takes two products.
//
// z goes through shared memory, where the operands can start at any row. A step's 16 rows of
// results need 42 rows of z, some of them from the step before. So even and odd rows each go round
// a ring of kRing rows, to which a step adds 16.
template <class T, class E>
class FullDown {
  static constexpr int kRing = 24, kPitch = PitchFor(8 * E::kTiles);

 public:
  using Taps = ScaledTaps<T, kTapsPerPhase * E::kDown, false, 1>;
  static_assert(E::kDown == 2);
  static constexpr int kSharedPairs = 2 * kRing * kPitch, kLag = 6, kResults = E::kWidth / 4;

  __device__ static int RowOf(Lane lane, int index) { return index % 2 * 8 + lane.g; }
  __device__ static int ColumnOf(Lane lane, int index) { return index / 2 * 8 + 2 * lane.t; }

  __device__ __forceinline__ FullDown(const Taps& taps, const Origin& y, const Origin& x,
                                      Pair* shared)
      : scale(taps.scale()), shared_(shared), row_offset_(y.offset) {
#pragma unroll
    for (int s = 0; s < 2 * kTapsPerPhase; ++s) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        rows_[s][i] = MakeRight<T>(
            [&](int k, int n) { return taps(16 * i + ColumnAt(k) - 2 * n - x.offset, s); });
      }
    }
  }

  __device__ __forceinline__ void Begin() {
    head_ = head_ == 0 ? 16 : head_ - 8;  // 16 further round the ring.
    __syncwarp();
  }

  __device__ __forceinline__ void Accept(const ZTile& z, int tile) {
    const auto [g, t] = Lane::Own();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Pair* row = RowAddress(2 * kLag + i / 2 * 16 + 2 * g + i % 2 - row_offset_) + 8 * tile + t;
      row[0] = z.at[i / 2][i % 2][0];
      row[4] = z.at[i / 2][i % 2][1];
    }
  }

  // Does all of its work after the step's last tile. Only the first `tiles` were accepted.
  template <class Emit>
  __device__ __forceinline__ void After(int last, int tiles, Emit emit) {
    if (last + 1 < E::kTiles) return;
    const int lane = Lane::Own().number();
    __syncwarp();
    Product sums[E::kTiles];
#pragma unroll
    for (int tile = 0; tile < E::kTiles; ++tile) {
      if (tile < tiles) {
#pragma unroll
        for (int s = 0; s < 2 * kTapsPerPhase; ++s) {
          const Left left = LoadLeft(RowAddress(2 * (lane % 16 + s / 2)) + s % 2 * kRing * kPitch +
                                     8 * tile + lane / 16 * 4);
          if (tile > 0) AddProduct<T>(sums[tile - 1], left, rows_[s][1]);
          if (tile + 1 < E::kTiles) AddProduct<T>(sums[tile], left, rows_[s][0]);
        }
      }
      if (tile == 0) continue;
      emit(2 * tile - 2, sums[tile - 1].at[0], sums[tile - 1].at[1]);
      emit(2 * tile - 1, sums[tile - 1].at[2], sums[tile - 1].at[3]);
    }
  }

  float scale;

 private:
  // `row` counts from the first that this step's results need.
  __device__ Pair* RowAddress(int row) const {
    const int place = head_ + (row >> 1);
    return shared_ + ((row & 1) * kRing + (place < kRing ? place : place - kRing)) * kPitch;
  }

  Pair* shared_;
  int row_offset_;
  int head_ = 0;
  Right rows_[2 * kTapsPerPhase][2];
};

}  // namespace outboard::filtered_lrelu
