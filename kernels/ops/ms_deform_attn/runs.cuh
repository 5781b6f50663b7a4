// How the scattering kernel adds up a run: the terms in its list that follow each other, and have
// the same pixel.
#pragma once

#include "kernels/cuda/atomics.cuh"
#include "kernels/cuda/exact_sums.cuh"
#include "kernels/ops/ms_deform_attn/launch.h"

namespace outboard::ms_deform_attn {

// A lane's channels are neighbours if they move as vectors, and else kLanesPerRow apart.
constexpr int ChannelOf(bool by_vectors, int lane, int k) {
  return by_vectors ? lane * kPackedChannels + k : lane + k * kLanesPerRow;
}

// `base + pixel·pitch`, in one instruction.
template <class A>
__device__ __forceinline__ A* AtPixel(A* base, uint32_t pixel, int pitch) {
  const auto bytes = static_cast<uint32_t>(pitch * sizeof(A));
  return reinterpret_cast<A*>(reinterpret_cast<std::byte*>(base) + uint64_t{pixel} * bytes);
}

// These two add up a lane's channels of one pixel. In pixel 0, the lane's first sum is number
// `first`, and the head has `room` channels from there on. `Flush` also starts anew.

template <class A, bool kVectors>
class FloatingRun {
 public:
  using Sums = A*;
  static constexpr bool kByVectors = kVectors;
  static constexpr int kBlocksPerSm = sizeof(A) == 4 ? tuning::kScatteringBlocksPerSm : 2;

  __device__ __forceinline__ FloatingRun(A* sums, int64_t first, int room)
      : sums_(sums + first), room_(room) {}

  __device__ __forceinline__ void Add(int k, A weight, A dy) { totals_.at[k] += weight * dy; }

  __device__ __forceinline__ void Flush(uint32_t pixel, int pitch) {
    A* sums = AtPixel(sums_, pixel, pitch);
    if constexpr (kByVectors) {
      AddFour(sums, totals_);
    } else {
#pragma unroll
      for (int k = 0; k < kPackedChannels; ++k) {
        const int channel = ChannelOf(kByVectors, 0, k);
        if (k == 0 || channel < room_) atomicAdd(sums + channel, totals_.at[k]);
      }
    }
    totals_ = {};
  }

 private:
  A* sums_;
  int room_;
  Pack<A, kPackedChannels> totals_ = {};
};

// The order within a bin differs from run to run, so each term is rounded by itself.
class ExactRun {
 public:
  using Sums = ExactSums;
  static constexpr bool kByVectors = false;
  static constexpr int kBlocksPerSm = 2;

  __device__ __forceinline__ ExactRun(const Sums& sums, int64_t first, int room)
      : sums_(sums),
        first_(first),
        room_(room),
        coarse_offset_(sums.Offset(1)),
        fine_offset_(sums.Offset(2)) {}

  template <class A>
  __device__ __forceinline__ void Add(int k, A weight, A dy) {
    const double term = weight * dy;
    const double rounded = ExactSums::Quantize(term, coarse_offset_);
    coarse_[k] += rounded;
    if (sums_.fine != nullptr && std::isfinite(term))
      fine_[k] += ExactSums::Quantize(__dadd_rn(term, -rounded), fine_offset_);
  }

  __device__ __forceinline__ void Flush(uint32_t pixel, int pitch) {
#pragma unroll
    for (int k = 0; k < kPackedChannels; ++k) {
      if (const int channel = ChannelOf(kByVectors, 0, k); channel < room_) {
        atomicAdd(AtPixel(sums_.coarse + first_, pixel, pitch) + channel, coarse_[k]);
        if (sums_.fine != nullptr)
          atomicAdd(AtPixel(sums_.fine + first_, pixel, pitch) + channel, fine_[k]);
      }
      coarse_[k] = fine_[k] = 0;
    }
  }

 private:
  Sums sums_;
  int64_t first_;
  int room_;
  double coarse_offset_, fine_offset_;
  double coarse_[kPackedChannels] = {}, fine_[kPackedChannels] = {};
};

}  // namespace outboard::ms_deform_attn
