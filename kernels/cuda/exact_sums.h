// Sums with the same bits on every run. A first pass finds a bound on the terms, and so on every
// sum. Each term is then rounded to a multiple of 2^-52 of that. Such doubles add without rounding,
// so the order of the atomics no longer matters.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/core/tensor.h"

namespace outboard {

// What such sums keep in the workspace. All of it must start as zeros.
struct ExactLayout {
  int64_t count = 0;   // Of sums.
  int headroom = 0;    // No sum exceeds the largest term by more than 2^headroom.
  bool twice = false;  // Whether what the rounding leaves over is summed as well.

  // For `count` sums of at most `terms` terms each, whose results are of type `dtype`.
  static ExactLayout For(int64_t count, int64_t terms, DType dtype) {
    constexpr int kFloatBits = 26;
    const int headroom = static_cast<int>(std::bit_width(static_cast<uint64_t>(terms)));
    return {count, headroom, dtype == DType::kFloat64 || 52 - headroom < kFloatBits};
  }

  int64_t words() const { return count * (twice ? 2 : 1) + 1; }
  int64_t bytes() const { return words() * SizeOf(DType::kFloat64); }
};

}  // namespace outboard
