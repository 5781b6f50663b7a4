// Warp-wide products of tf32 matrices (mma.m16n8k8), from Ampere on. A register holds one float32,
// whose last 13 bits are ignored. The tests have a twin of this file for the host.
//
// Lane 4g + t holds these, and the product as tensor_core.cuh draws it:
//
//   Left, 16x8     at[0] = (g, t)    at[1] = (g + 8, t)    at[2], at[3]: the same in column t + 4
//   Right, 8x8     at[0] = (t, g)    at[1] = (t + 4, g)
#pragma once

#include "kernels/cuda/tensor_core.cuh"

namespace outboard {

__device__ __forceinline__ void AddTf32Product(Product& sum, const Left& left, const Right& right) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum.at[0]), "+f"(sum.at[1]), "+f"(sum.at[2]), "+f"(sum.at[3])
      : "r"(left.at[0]), "r"(left.at[1]), "r"(left.at[2]), "r"(left.at[3]), "r"(right.at[0]),
        "r"(right.at[1]));
}

}  // namespace outboard
