// One thread's walk along a row of z, in steps of 16 elements: a word of signs.
//
// A step filters up along the row, activates or masks, and filters down along the row, all in
// registers. So z, the largest of the tensors, is neither stored nor loaded, and a row computes
// none of it twice.
//
// The up filter's table starts with as many zeros as bring the row's phase to a fixed one. Element
// j then meets sample j / up + m at entry m·up + up - 1 - j % up. Likewise the down filter is
// filled up with zeros. Only the number of taps is left to choose at run time, among unrolled
// pieces.
#pragma once

#include "kernels/ops/filtered_lrelu/polyphase/layout.h"
#include "kernels/ops/filtered_lrelu/word.cuh"
#include "kernels/ops/upfirdn2d/polyphase/strands.cuh"

namespace outboard::filtered_lrelu {

using upfirdn2d::kLongestPiece;
using upfirdn2d::Packed;
using upfirdn2d::VisitBetween;

struct UsualWalk {
  bool one_row;
  int up, up_reach, down, down_reach;
};

// Those of StyleGAN3's layers and their gradients.
// clang-format off
inline constexpr auto kUsualWalks = std::to_array<UsualWalk>({
    {true, 2, 6, 2, 6}, {true, 4, 7, 2, 6}, {true, 2, 7, 4, 6},
    {true, 2, 6, 2, 0}, {true, 4, 7, 2, 0}, {false, 2, 6, 2, 6}, {false, 2, 7, 4, 6},
});
// clang-format on

// Calls `visit` with the walk, whose choices are constants if they are among the usual ones. The
// compiler then drops the branches between the pieces, which are a tenth of a step.
template <size_t kIndex = 0, class Visit>
__device__ __forceinline__ void VisitWalk(Walk walk, Visit visit) {
  if constexpr (kIndex == kUsualWalks.size()) {
    visit(walk);
  } else {
    constexpr UsualWalk kUsual = kUsualWalks[kIndex];
    if (walk.one_row != kUsual.one_row || walk.up != kUsual.up ||
        walk.up_reach != kUsual.up_reach || walk.down != kUsual.down ||
        walk.down_reach != kUsual.down_reach)
      return VisitWalk<kIndex + 1>(walk, visit);
    walk.one_row = kUsual.one_row;
    walk.up = kUsual.up;
    walk.up_reach = kUsual.up_reach;
    walk.down = kUsual.down;
    walk.down_reach = kUsual.down_reach;
    visit(walk);
  }
}

template <int kUp, int kReach>
__device__ __forceinline__ void AddRaisedPiece(Word& z, const float* taps, const float* samples) {
  const Packed<kReach * kUp, float> weights(taps);
  const Packed<kSignsPerWord / kUp + kReach - 1, float> window(samples);
#pragma unroll
  for (int m = 0; m < kReach; ++m) {
#pragma unroll
    for (int j = 0; j < kSignsPerWord; ++j)
      z[j] += weights[m * kUp + kUp - 1 - j % kUp] * window[j / kUp + m];
  }
}

template <int kUp>
__device__ __forceinline__ void AddRaisedUnrolled(Word& z, int reach, const float* taps,
                                                  const float* samples) {
#pragma unroll 1
  for (; reach >= kLongestPiece; reach -= kLongestPiece) {
    AddRaisedPiece<kUp, kLongestPiece>(z, taps, samples);
    taps += kLongestPiece * kUp;
    samples += kLongestPiece;
  }
  if (reach == 0) return;
  VisitBetween<1, kLongestPiece - 1>(
      reach, [&]<int kReach>() { AddRaisedPiece<kUp, kReach>(z, taps, samples); });
}

// Adds one row of samples, under one row of taps, to the word of that step.
__device__ __forceinline__ void AddRaised(Word& z, const Walk& walk, int step, const float* taps,
                                          const float* samples) {
  const int first = step * kSignsPerWord;
  if (walk.up == 2) return AddRaisedUnrolled<2>(z, walk.up_reach, taps, samples + first / 2);
  if (walk.up == 4) return AddRaisedUnrolled<4>(z, walk.up_reach, taps, samples + first / 4);
  if (walk.up == 1) return AddRaisedUnrolled<1>(z, walk.up_reach, taps, samples + first);
  // Each sample meets the whole word. The table has a word of zeros at both ends for that.
#pragma unroll 1
  for (int i = first / walk.up; (i - walk.up_reach + 1) * walk.up < first + kSignsPerWord; ++i) {
    const float sample = samples[i];
    const float* weights = taps + kSignsPerWord + i * walk.up + walk.up - 1 - first;
#pragma unroll
    for (int j = 0; j < kSignsPerWord; ++j) z[j] += weights[-j] * sample;
  }
}

template <int N>
__device__ __forceinline__ void StorePacks(float* target, const float* values) {
#pragma unroll
  for (int i = 0; i < N; i += 4) {
    *reinterpret_cast<Pack<float>*>(target + i) = {values[i], values[i + 1], values[i + 2],
                                                   values[i + 3]};
  }
}

// Filters z down as it comes. Each element adds to all the outputs that it meets, and the
// unfinished ones are carried to the next step. So output o lands at place o + down_reach - 1 of
// the line.
class Lowering {
 public:
  __device__ __forceinline__ void Take(const Word& z, const Walk& walk, int step, const float* taps,
                                       float* line) {
    if (walk.down_reach == 0) return StorePacks<kSignsPerWord>(line + step * kSignsPerWord, z);
    VisitBetween<1, kLongestLowering>(walk.down_reach, [&]<int kReach>() {
      if (walk.down == 2) {
        this->Lower<2, kReach>(z, step, taps, line);
      } else {
        this->Lower<4, kReach>(z, step, taps, line);
      }
    });
  }

 private:
  template <int kDown, int kReach>
  __device__ __forceinline__ void Lower(const Word& z, int step, const float* taps, float* line) {
    constexpr int kFinished = kSignsPerWord / kDown;
    const Packed<kReach * kDown, float> weights(taps);
    float sums[kFinished + kReach - 1] = {};
#pragma unroll
    for (int o = 0; o + 1 < kReach; ++o) sums[o] = carried_[o];
#pragma unroll
    for (int j = 0; j < kSignsPerWord; ++j) {
#pragma unroll
      for (int m = 0; m < kReach; ++m)
        sums[j / kDown + kReach - 1 - m] += weights[m * kDown + j % kDown] * z[j];
    }
    StorePacks<kFinished>(line + step * kFinished, sums);
#pragma unroll
    for (int o = 0; o + 1 < kReach; ++o) carried_[o] = sums[kFinished + o];
  }

  float carried_[kLongestLowering - 1] = {};
};

// A row's saved signs, 16 elements at a time from any column. It loads a step ahead.
class SignReader {
 public:
  // `row` is the row's first word, and it has `words` of them, `stride` apart.
  __device__ __forceinline__ SignReader(const uint32_t* row, int64_t stride, int words, int column)
      : row_(row), stride_(stride), words_(words), index_(column >> 4), shift_(2 * column) {
    low_ = Fetch();
    high_ = Fetch();
  }

  __device__ __forceinline__ uint32_t Next() {
    const uint32_t codes = __funnelshift_r(low_, high_, shift_);
    low_ = high_;
    high_ = Fetch();
    return codes;
  }

 private:
  __device__ __forceinline__ uint32_t Fetch() {
    const int index = index_++;
    return Within(index, words_) ? __ldg(row_ + index * stride_) : 0;
  }

  const uint32_t* row_;
  int64_t stride_;
  int words_, index_, shift_;
  uint32_t low_, high_;
};

}  // namespace outboard::filtered_lrelu
