// The kernels' side of exact_sums.h. One kernel notes the terms' magnitudes, a second adds the
// terms, and RoundExactSums writes the results.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/exact_sums.h"

namespace outboard {

struct ExactSums {
  unsigned long long* largest = nullptr;  // A double's bits, which order as it does.
  double* coarse = nullptr;
  double* fine = nullptr;  // Optional: the same again for what rounding left over.
  int headroom = 0;

  ExactSums() = default;
  ExactSums(const ExactLayout& layout, std::byte* workspace)
      : largest(reinterpret_cast<unsigned long long*>(workspace) + layout.words() - 1),
        coarse(reinterpret_cast<double*>(workspace)),
        fine(layout.twice ? coarse + layout.count : nullptr),
        headroom(layout.headroom) {}

  // `magnitude` must be finite.
  __device__ void Note(double magnitude) const {
    const auto bits = static_cast<unsigned long long>(__double_as_longlong(magnitude));
    // A stale read only costs a needless atomic.
    if (bits > __ldcg(largest)) atomicMax(largest, bits);
  }

  // Adding and subtracting this rounds to the coarse grid for level 1, and to the fine one for 2.
  // It is 1.5·2^52 times the grid's step, so its sum with a term of either sign has that step as
  // its last bit.
  __device__ double Offset(int level) const {
    const int magnitude = static_cast<int>(__ldg(largest) >> 52) - 1022;
    return ldexp(1.5, min(magnitude + level * (headroom - 52) + 52, 1022));
  }

  __device__ static double Quantize(double value, double offset) {
    return __dadd_rn(__dadd_rn(value, offset), -offset);
  }

  // The offsets are those of the two levels.
  __device__ void Add(int64_t at, double term, double coarse_offset, double fine_offset) const {
    const double rounded = Quantize(term, coarse_offset);
    atomicAdd(coarse + at, rounded);
    if (fine != nullptr && std::isfinite(term))
      atomicAdd(fine + at, Quantize(term - rounded, fine_offset));
  }
};

inline constexpr int kSumsRoundedTogether = 4;

// Static, so that each file has a kernel of its own: in tests, some files are built for the host.
template <class T>
static __global__ void RoundSums(ExactSums exact, T* result, int64_t count) {
#pragma unroll kSumsRoundedTogether
  for (int64_t i = GridIndex(); i < count; i += GridSize()) {
    result[i] = static_cast<T>(__ldg(exact.coarse + i) +
                               (exact.fine != nullptr ? __ldg(exact.fine + i) : 0));
  }
}

// For a positive `count`.
template <class T>
static void RoundExactSums(const ExactSums& exact, T* result, int64_t count, cudaStream_t stream) {
  constexpr int kThreads = 128;
  Launch(RoundSums<T>, {BlocksFor(count, int64_t{kThreads} * kSumsRoundedTogether), kThreads},
         stream, exact, result, count);
}

}  // namespace outboard
