// In place of CUB's. As there, only the first thread gets the result.
#pragma once

namespace cub {

template <class Number, int kThreads>
struct BlockReduce {
  using TempStorage = Number[kThreads];

  Number Sum(Number term) {
    if (blockDim.x != kThreads) __builtin_trap();
    terms[threadIdx.x] = term;
    __syncthreads();
    for (int i = 1; threadIdx.x == 0 && i < kThreads; ++i) term += terms[i];
    return term;
  }

  TempStorage& terms;
};

}  // namespace cub
