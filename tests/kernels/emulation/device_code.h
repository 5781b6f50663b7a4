// Included before a .cu file, this lets the host's compiler build its kernels for threads.h. It has
// only what the emulated kernels use.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>

#include "tests/kernels/emulation/threads.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef __shared__
#define __shared__ thread_local
#define __launch_bounds__(...)

#define threadIdx (::outboard::emulation::position.thread)
#define blockIdx (::outboard::emulation::position.block)
#define blockDim (::outboard::emulation::position.threads)
#define gridDim (::outboard::emulation::position.blocks)

// These stand inside Launch and Enable, and use their parameters.
#define cudaLaunchKernel(function, blocks, threads, addresses, shared_bytes, stream) \
  ((void)(addresses), (void)(stream),                                                \
   ::outboard::emulation::RunGrid(blocks, threads, shared_bytes, [&] { kernel(arguments...); }))
#define cudaFuncGetAttributes(attributes, kernel) (*(attributes) = {.ptxVersion = 90}, cudaSuccess)
#define cudaFuncSetAttribute(...) cudaSuccess

using std::max;
using std::min;

inline void __syncthreads() { outboard::emulation::WaitForBlock(); }

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, int distance) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = outboard::emulation::Exchange(bits, distance);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class T>
T __ldcg(const T* address) {
  return *address;
}

// Only one thread runs at a time.
template <class T>
T atomicAdd(T* address, std::type_identity_t<T> term) {
  return std::exchange(*address, *address + term);
}

template <class T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, std::max(*address, value));
}

inline void __syncwarp() { outboard::emulation::Exchange(0, 0); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return (uint64_t{a} * b) >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (__uint128_t{a} * b) >> 64; }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) << (shift % 32) >> 32;
}
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> (shift % 32);
}
// NOLINTEND(bugprone-reserved-identifier)
