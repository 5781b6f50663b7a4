// The two filters of one thread, which marches down its columns of z with all it needs in
// registers. Every loop here is unrolled, so each tap's index is a constant.
//
// A separable filter's table has the taps along the rows, and then those along the columns. A 2-D
// filter's has its rows.
#pragma once

#include "kernels/ops/filtered_lrelu/march/layout.h"
#include "kernels/ops/filtered_lrelu/word.cuh"
#include "kernels/ops/upfirdn2d/polyphase/strands.cuh"

namespace outboard::filtered_lrelu::march {

using upfirdn2d::Packed;

constexpr int TableSize(const Stage& stage) {
  return (stage.separable ? 2 : stage.taps()) * stage.taps();
}

// A step's part of z. Two rows make a word.
struct Patch {
  static constexpr int kWords = kRows * kColumns / kSignsPerWord;
  Word words[kWords] = {};

  __device__ __forceinline__ float& operator()(int row, int column) {
    return words[row / 2][row % 2 * kColumns + column];
  }
};

// Keeps a window of the latest rows of samples: as they are for a 2-D filter, or else filtered
// along the row.
template <Filters kFilters>
class Raising {
 public:
  static constexpr int kUp = kFilters.up.factor;
  static constexpr int kFresh = kRows / kUp;  // Rows of samples that a step takes.
  static constexpr int kWidth = kFilters.Under(kColumns), kHeight = kFilters.Under(kRows);

  __device__ __forceinline__ void Take(const float (&samples)[kFresh][kWidth], const float* table) {
#pragma unroll
    for (int row = 0; row < kHeight; ++row) {
      const int fresh = row + kFresh - kHeight;
#pragma unroll
      for (int c = 0; c < kKept; ++c) {
        if (fresh < 0) {
          window_[row][c] = window_[row + kFresh][c];
        } else {
          window_[row][c] = kSeparable ? 0 : samples[fresh][c];
        }
      }
    }
    if constexpr (kSeparable) {
      const Packed<kTaps, float> taps(table);
#pragma unroll
      for (int fresh = 0; fresh < kFresh; ++fresh) {
        ForEachPair<kColumns>([&](int t, int c, int i) {
          window_[kHeight - kFresh + fresh][c] += taps[t] * samples[fresh][i];
        });
      }
    }
  }

  __device__ __forceinline__ void Add(Patch& z, const float* table) const {
    if constexpr (kSeparable) {
      const Packed<kTaps, float> taps(table + kTaps);
      ForEachPair<kRows>([&](int s, int r, int i) {
#pragma unroll
        for (int c = 0; c < kColumns; ++c) z(r, c) += taps[s] * window_[i][c];
      });
    } else {
      ForEachPair<kRows>([&](int s, int r, int i) {
        const Packed<kTaps, float> taps(table + s * kTaps);
        ForEachPair<kColumns>([&](int t, int c, int j) { z(r, c) += taps[t] * window_[i][j]; });
      });
    }
  }

 private:
  static constexpr bool kSeparable = kFilters.up.separable;
  static constexpr int kTaps = kFilters.up.taps(), kPhase = kFilters.phase;
  static constexpr int kKept = kSeparable ? kColumns : kWidth;

  // Calls `visit(tap, element, sample)` wherever a sample meets one of the first elements of z.
  template <int kElements, class Visit>
  __device__ __forceinline__ static void ForEachPair(Visit visit) {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
#pragma unroll
      for (int j = 0; j < kElements; ++j) {
        if ((tap + j - kPhase) % kUp == 0) visit(tap, j, (tap + j - kPhase) / kUp);
      }
    }
  }

  float window_[kHeight][kKept] = {};
};

// Each element of z adds to all the outputs that it meets. Along either axis, those start kLag
// before the step's own. Unfinished rows are carried to the next step; the columns before the
// thread's own are for its neighbours to finish.
template <Filters kFilters>
class Lowering {
 public:
  static constexpr int kDown = kFilters.down.factor;
  static constexpr int kFinished = kRows / kDown;
  static constexpr int kWidth = kLag + kColumns / kDown;

  __device__ __forceinline__ void Take(Patch& z, const float* table,
                                       float (&finished)[kFinished][kWidth]) {
    float sums[kLag + kFinished][kKept] = {};
#pragma unroll
    for (int row = 0; row < kLag; ++row) Copy(carried_[row], sums[row]);
    if constexpr (kSeparable) {
      const Packed<kTaps, float> along_columns(table + kTaps);
      ForEachPair<kRows>([&](int s, int r, int row) {
#pragma unroll
        for (int c = 0; c < kColumns; ++c) sums[row][c] += along_columns[s] * z(r, c);
      });
      const Packed<kTaps, float> along_rows(table);
#pragma unroll
      for (int row = 0; row < kFinished; ++row) {
        ForEachPair<kColumns>(
            [&](int t, int c, int o) { finished[row][o] += along_rows[t] * sums[row][c]; });
      }
    } else {
      ForEachPair<kRows>([&](int s, int r, int row) {
        const Packed<kTaps, float> taps(table + s * kTaps);
        ForEachPair<kColumns>([&](int t, int c, int o) { sums[row][o] += taps[t] * z(r, c); });
      });
#pragma unroll
      for (int row = 0; row < kFinished; ++row) Copy(sums[row], finished[row]);
    }
#pragma unroll
    for (int row = 0; row < kLag; ++row) Copy(sums[row + kFinished], carried_[row]);
  }

 private:
  static constexpr bool kSeparable = kFilters.down.separable;
  static constexpr int kTaps = kFilters.down.taps();
  static constexpr int kKept = kSeparable ? kColumns : kWidth;

  // Calls `visit(tap, element, output)` wherever one of the first elements of z meets an output.
  template <int kElements, class Visit>
  __device__ __forceinline__ static void ForEachPair(Visit visit) {
#pragma unroll
    for (int tap = kTaps - 1; tap >= 0; --tap) {
#pragma unroll
      for (int j = 0; j < kElements; ++j) {
        if ((j - tap) % kDown == 0) visit(tap, j, (j - tap) / kDown + kLag);
      }
    }
  }

  __device__ __forceinline__ static void Copy(const float (&from)[kKept], float (&to)[kKept]) {
#pragma unroll
    for (int c = 0; c < kKept; ++c) to[c] = from[c];
  }

  float carried_[kLag][kKept] = {};
};

}  // namespace outboard::filtered_lrelu::march
