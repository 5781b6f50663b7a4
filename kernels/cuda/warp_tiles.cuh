// How tiles of 16-bit matrices get from global memory, through shared memory, into the operands of
// tensor_core.cuh. From Ampere on. The tests have a twin of this file for the host.
#pragma once

#include "kernels/cuda/tensor_core.cuh"

namespace outboard {

__device__ __forceinline__ std::byte* DynamicShared() {
  extern __shared__ __align__(128) std::byte dynamic_shared[];
  return dynamic_shared;
}

__device__ __forceinline__ uint32_t SharedAddress(const void* address) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(address));
}

// Starts to copy a pack into shared memory, or zeros unless it `exists`. `global` must be valid
// either way. kAgain keeps it in the L1 cache, for a block that will read it again.
template <bool kAgain>
__device__ __forceinline__ void StartCopy(void* shared, const void* global, bool exists) {
#define OUTBOARD_COPY(cache)                                                      \
  asm volatile("cp.async." cache                                                  \
               ".shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(shared)), \
               "l"(global), "r"(exists ? kPackBytes : 0)                          \
               : "memory")
  if constexpr (kAgain) {
    OUTBOARD_COPY("ca");
  } else {
    OUTBOARD_COPY("cg");
  }
#undef OUTBOARD_COPY
}

// Makes a group of the copies that this thread has started since the last one.
__device__ __forceinline__ void GroupCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's kPending newest groups.
template <int kPending>
__device__ __forceinline__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// As LoadLeft, with each block transposed if kTransposed.
template <bool kTransposed>
__device__ __forceinline__ Left LoadBlocks(const void* row) {
  if constexpr (kTransposed) {
    Left left;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(left.at[0]), "=r"(left.at[1]), "=r"(left.at[2]), "=r"(left.at[3])
                 : "r"(SharedAddress(row))
                 : "memory");
    return left;
  } else {
    return LoadLeft(static_cast<const Pair*>(row));
  }
}

}  // namespace outboard
