#pragma once

#include "kernels/cuda/device.cuh"

namespace outboard {

// From this compute capability on, AddFour is one instruction. Before it, lanes do better to add
// to neighbouring floats, since each instruction costs a visit to every sector that it touches.
inline constexpr int kOldestWithVectorAtomics = 90;

// Adds to four floats in global memory, which are aligned to 16 bytes.
__device__ __forceinline__ void AddFour(float* sums, const Pack<float, 4>& terms) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(sums), "f"(terms.at[0]), "f"(terms.at[1]), "f"(terms.at[2]), "f"(terms.at[3]));
#else
  for (int i = 0; i < 4; ++i) atomicAdd(sums + i, terms.at[i]);
#endif
}

}  // namespace outboard
