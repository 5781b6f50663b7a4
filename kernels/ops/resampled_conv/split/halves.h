// A float32 tensor as float16 numbers that tensor cores can multiply: 2^shift · x = high + low /
// 2^11.
//
// The shift takes the largest finite value of a group to between 2^14 and 2^15. So values down to
// 2^-28 of that one keep 22 bits, and smaller ones err by at most 2^-50 of it.
//
// The halves lie in lines of 128 bytes: the high ones of 32 channels, and then their low ones. A
// row of the tensor has as many lines as its channels need, with zeros to fill the last.
#pragma once

#include <cuda_runtime_api.h>

#include <array>

#include "kernels/core/numeric.h"

namespace outboard::resampled_conv::split {

inline constexpr int kLineChannels = 32, kLineBytes = 128;
inline constexpr float kLowScale = 1 << 11;

// A dense tensor, whose rows count through two axes. Strides count elements.
struct Halves {
  int outer = 0, inner = 0, channels = 0;
  int outer_stride = 0, inner_stride = 0, channel_stride = 0;
  bool groups_by_outer = false;  // Else the tensor is one group.
  const float* values = nullptr;
  uint32_t* largest = nullptr;  // The bits of each group's largest finite magnitude.
  std::byte* lines = nullptr;

  OUTBOARD_INLINE int rows() const { return outer * inner; }
  OUTBOARD_INLINE int row_lines() const { return CeilDiv(channels, kLineChannels); }
  OUTBOARD_INLINE int groups() const { return groups_by_outer ? outer : 1; }
  OUTBOARD_INLINE int Shift(int outer_index) const {
    return 127 + 14 - static_cast<int>(largest[groups_by_outer ? outer_index : 0] >> 23);
  }
};

// Enqueues what fills `largest`, which must hold zeros, and `lines`.
void Split(const std::array<Halves, 2>& operands, cudaStream_t stream);

}  // namespace outboard::resampled_conv::split
