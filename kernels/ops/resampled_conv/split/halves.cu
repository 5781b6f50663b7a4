// Two passes, each over both operands: one finds the largest values, and one writes the halves.

#include "kernels/cuda/device.cuh"
#include "kernels/ops/resampled_conv/split/halves.h"

namespace outboard::resampled_conv::split {
namespace {

constexpr int kThreads = 256;
constexpr int kSearchedEach = 32, kSearched = kThreads * kSearchedEach;
constexpr uint32_t kMagnitude = 0x7fffffff, kInfinity = 0x7f800000;

using Eight = Pack<Half>;
// Four threads share a line, so that a warp reads whole sectors in either layout.
constexpr int kLineThreads = kLineChannels / Eight::kSize, kBlockRows = kThreads / kLineThreads;

struct Both {
  Halves at[2];  // By blockIdx.y.
};

OUTBOARD_INLINE int GroupElements(const Halves& halves) {
  return halves.rows() / halves.groups() * halves.channels;
}

__global__ void __launch_bounds__(kThreads) FindLargest(const __grid_constant__ Both both) {
  const Halves& halves = both.at[blockIdx.y];
  const int elements = GroupElements(halves);
  const int group_blocks = CeilDiv(elements, kSearched);
  const int group = static_cast<int>(blockIdx.x) / group_blocks;
  if (group >= halves.groups()) return;
  const float* values = halves.values + group * elements;
  const int first =
      static_cast<int>(blockIdx.x) % group_blocks * kSearched + static_cast<int>(threadIdx.x);
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < kSearchedEach; ++i) {
    const uint32_t bits =
        __float_as_uint(__ldg(values + min(first + i * kThreads, elements - 1))) & kMagnitude;
    if (bits < kInfinity) largest = max(largest, bits);
  }
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    largest = max(largest, __shfl_xor_sync(kWholeWarp, largest, distance));
  if (threadIdx.x % kWarpSize == 0) atomicMax(halves.largest + group, largest);
}

__global__ void __launch_bounds__(kThreads) WriteHalves(const __grid_constant__ Both both) {
  const Halves& halves = both.at[blockIdx.y];
  const int line = static_cast<int>(blockIdx.x) % halves.row_lines();
  const int row_block = static_cast<int>(blockIdx.x) / halves.row_lines();
  if (row_block >= CeilDiv(halves.rows(), kBlockRows)) return;
  const int row = row_block * kBlockRows + static_cast<int>(threadIdx.x) / kLineThreads;
  if (row >= halves.rows()) return;
  const int pack = static_cast<int>(threadIdx.x) % kLineThreads;
  const int outer = row / halves.inner;
  const float* values =
      halves.values + outer * halves.outer_stride + row % halves.inner * halves.inner_stride;
  const int shift = halves.Shift(outer);
  Eight high;
  Eight low;
#pragma unroll
  for (int i = 0; i < Eight::kSize; ++i) {
    const int channel = line * kLineChannels + pack * Eight::kSize + i;
    const float value = ldexpf(
        channel < halves.channels ? __ldg(values + channel * halves.channel_stride) : 0, shift);
    high.at[i] = static_cast<Half>(value);
    low.at[i] = static_cast<Half>((value - Widen(high.at[i])) * kLowScale);
  }
  std::byte* to =
      halves.lines + int64_t{row * halves.row_lines() + line} * kLineBytes + pack * kPackBytes;
  StorePack(to, high);
  StorePack(to + kLineBytes / 2, low);
}

}  // namespace

void Split(const std::array<Halves, 2>& operands, cudaStream_t stream) {
  unsigned searching = 0;
  unsigned writing = 0;
  for (const Halves& halves : operands) {
    searching =
        std::max<unsigned>(searching, halves.groups() * CeilDiv(GroupElements(halves), kSearched));
    writing = std::max<unsigned>(writing, halves.row_lines() * CeilDiv(halves.rows(), kBlockRows));
  }
  const Both both{{operands[0], operands[1]}};
  Launch(FindLargest, {{searching, 2}, kThreads}, stream, both);
  Launch(WriteHalves, {{writing, 2}, kThreads}, stream, both);
}

}  // namespace outboard::resampled_conv::split
