// Included before the program that NVRTC would get. It has only what the tests' kernels use.
#pragma once

#include "thread.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
static const StandInThread* running;

#define __global__
#define __device__
#define __shared__ static
#define __syncthreads() running->wait_for_block()
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define threadIdx running->thread
#define blockIdx running->block
#define blockDim running->threads
#define gridDim running->blocks

template <class A, class B>
auto min(A a, B b) {
  return a < b ? a : b;
}

template <class Number>
Number atomicAdd(Number* sum, Number term) {
  const Number before = *sum;
  *sum += term;
  return before;
}
// NOLINTEND(bugprone-reserved-identifier)
