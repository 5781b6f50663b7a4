// Runs a CUDA grid on one processor core, so that a machine without a GPU can check a kernel's
// arithmetic, indices and barriers. It says nothing of speed, or of what nvcc makes of the kernel.
//
// Blocks run one after the other. Each thread runs until it has to wait for others, forwards in one
// block and backwards in the next, so a missing barrier gives a wrong result. Dynamic shared memory
// starts as NaN.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#include "kernels/cuda/card.h"

namespace outboard::emulation {

struct Position {
  dim3 thread, block, threads, blocks;
};

inline Position position;       // Of the running thread.
inline Card card = CardOf(90);  // What the CUDA runtime reports, and holds launches to.

cudaError_t RunGrid(dim3 blocks, dim3 threads, size_t shared_bytes,
                    const std::function<void()>& run);

std::byte* DynamicShared();

void WaitForBlock();
// What that lane of the running thread's warp has offered.
void* OfferOf(int lane);
// Waits until the whole warp has made an offer. True in the first thread to go on, whose work the
// others then see.
bool Offer(void* offer);

// All lanes call it. `work` runs once for the warp, with a function that gives each lane's `own`.
template <class Lane, class Work>
void ForWarp(Lane& own, Work work) {
  if (Offer(&own)) work([](int lane) -> Lane& { return *static_cast<Lane*>(OfferOf(lane)); });
}

// The value of the lane whose number differs in the bits of `distance`.
uint64_t Exchange(uint64_t value, int distance);

}  // namespace outboard::emulation
