// The activation of 16 elements of z in registers, which make a word of signs.
//
// The up filter's taps carry the activation's gain, negated. So the registers hold -gain·z.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/ops/filtered_lrelu/task.h"

namespace outboard::filtered_lrelu {

using Word = float[kSignsPerWord];

inline constexpr uint32_t kEachElement = 0x55555555;

// Returns the signs. A sum that starts at +0 never ends as -0, and a GPU's NaN has no sign. So an
// element is positive exactly if the top bit of its negative is set.
__device__ __forceinline__ uint32_t Activate(Word& z, const Activation<float>& activation) {
  uint32_t tops = 0;
  float squares = 0;
#pragma unroll
  for (int j = kSignsPerWord - 1; j >= 0; --j) {
    tops = __funnelshift_l(__float_as_uint(z[j]), tops, 2);
    z[j] *= z[j] > 0 ? activation.slope : 1;
    squares += z[j] * z[j];
  }
  uint32_t codes = ~tops >> 1 & kNotPositive * kEachElement;
  // Few words come near the clamp.
  if (squares < activation.clamp * activation.clamp) return codes;
  const Activation<float> clamp_alone = {1, 1, activation.clamp, activation.clamped};
#pragma unroll
  for (int j = 0; j < kSignsPerWord; ++j) codes |= (clamp_alone.Apply(z[j]) & kClamped) << (2 * j);
  return codes;
}

__device__ __forceinline__ void Mask(Word& z, uint32_t codes, float slope) {
#pragma unroll
  for (int j = 0; j < kSignsPerWord; ++j)
    z[j] *= (codes & kNotPositive << (2 * j)) != 0 ? slope : 1;
  if ((codes & kClamped * kEachElement) == 0) return;
#pragma unroll
  for (int j = 0; j < kSignsPerWord; ++j) {
    if ((codes & kClamped << (2 * j)) != 0) z[j] *= 0;
  }
}

}  // namespace outboard::filtered_lrelu
