#include "kernels/ops/resampled_conv/split/split.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/core/planner.h"
#include "kernels/cuda/card.h"
#include "kernels/cuda/cuda_check.h"

namespace outboard::resampled_conv {
namespace {

using namespace split;

// With fewer channels a line would be mostly zeros. The other two keep indices within 32 bits.
constexpr int64_t kFewestChannels = kLineChannels, kLongestSide = 64, kMostHalves = 1 << 30;
constexpr int kMostSlices = 32;
constexpr int64_t kMostSlicesBytes = 128 << 20;
// In steps of a block, which an H100 should do in about a microsecond. Reasoned, not measured.
constexpr double kStepsPerBlock = 4, kStepsPerLaunch = 3, kStepsPerSliceElement = 3e-6;

int Narrowed(int64_t value) { return static_cast<int>(value); }

// The rows count through the tensor's axis `outer`, 0 or 1, and then its pixels.
Halves HalvesOf(const TensorSpec& spec, int outer) {
  return {.outer = Narrowed(spec.shape[outer]),
          .inner = Narrowed(spec.shape[2] * spec.shape[3]),
          .channels = Narrowed(spec.shape[1 - outer]),
          .outer_stride = Narrowed(spec.strides[outer]),
          .inner_stride = Narrowed(spec.strides[3]),
          .channel_stride = Narrowed(spec.strides[1 - outer])};
}

// `axis` is 2 or 3. `place` tells the phases of a wide image apart.
Reach ReachOf(const Correlation& correlation, int axis, int place) {
  const int stride = Narrowed(correlation.stride);
  const int pad = Narrowed(axis == 2 ? correlation.pad_y : correlation.pad_x);
  const auto size = [&](Factor factor) { return Narrowed(correlation.shapes[factor][axis]); };
  if (correlation.result != kWide)
    return {.outputs = size(kNarrow), .taps = size(kKernel), .origin = -pad};
  const int first_tap = (place + pad) % stride;
  return {.outputs = CeilDiv(size(kWide) - place, stride),
          .place = place,
          .taps = CeilDiv(size(kKernel) - first_tap, stride),
          .first_tap = first_tap,
          .origin = (place + pad) / stride};
}

int SlicesFor(const Work& work) {
  double longest = 0;
  double mean = 0;
  for (const Phase& phase : std::span(work.phases, work.phase_count)) {
    longest = std::max<double>(longest, work.Steps(phase));
    mean += work.Steps(phase) / static_cast<double>(work.phase_count);
  }
  const double blocks_each =
      static_cast<double>(work.tiles()) * work.products() / CurrentCard().processors;
  const auto time = [&](int slices) {
    const double waves = std::ceil(blocks_each * slices);
    const double adding = kStepsPerLaunch + kStepsPerSliceElement * slices * work.result_elements;
    return std::max(waves * (mean / slices + kStepsPerBlock), longest / slices + kStepsPerBlock) +
           (slices > 1 ? adding : 0);
  };
  const int64_t most = std::min<int64_t>(kMostSlices, kMostSlicesBytes / 4 / work.result_elements);
  int best = 1;
  for (int slices = 2; slices <= most; ++slices) {
    if (time(slices) < time(best)) best = slices;
  }
  return best;
}

int64_t BytesOf(const Halves& halves) {
  return int64_t{halves.rows()} * halves.row_lines() * kLineBytes;
}

}  // namespace

std::optional<SplitCorrelation> SplitCorrelation::For(const Correlation& correlation) {
  const Dims& kernel = correlation.shapes[kKernel];
  const auto fits = [](const Dims& shape) {
    return std::ranges::min(shape) > 0 && StepsThrough(shape) < kMostHalves;
  };
  const bool suits =
      correlation.dtype == DType::kFloat32 && correlation.groups == 1 &&
      correlation.stride <= kMostStride && std::min(kernel[0], kernel[1]) >= kFewestChannels &&
      std::max({kernel[2], kernel[3], correlation.pad_y, correlation.pad_x}) <= kLongestSide &&
      std::ranges::all_of(correlation.shapes, fits);
  if (!suits || !EnableProducts()) return std::nullopt;
  return SplitCorrelation(correlation);
}

SplitCorrelation::SplitCorrelation(const Correlation& correlation)
    : result_(correlation.result),
      left_(result_ == kNarrow ? kWide : kNarrow),
      right_(result_ == kKernel ? kWide : kKernel) {
  const bool backwards = result_ == kWide;
  const Dims& met = correlation.shapes[backwards ? kNarrow : kWide];
  const int stride = Narrowed(correlation.stride);
  TensorSpec result = correlation.Layout(result_);
  work_ = {.makes_kernel = result_ == kKernel,
           .left = HalvesOf(correlation.Layout(left_), 0),
           .right = HalvesOf(correlation.Layout(right_), backwards ? 1 : 0),
           .batch = Narrowed(met[0]),
           .height = Narrowed(met[2]),
           .width = Narrowed(met[3]),
           .kernel_width = Narrowed(correlation.shapes[kKernel][3]),
           .stride = backwards ? 1 : stride,
           .direction = backwards ? -1 : 1,
           .spacing = backwards ? stride : 1,
           .columns = Narrowed(result.shape[1]),
           .result_elements = Narrowed(result.elements())};
  work_.phase_count = work_.spacing * work_.spacing;
  for (int phase = 0; phase < work_.phase_count; ++phase) {
    work_.phases[phase] = {ReachOf(correlation, 2, phase / work_.spacing),
                           ReachOf(correlation, 3, phase % work_.spacing)};
  }
  Halves& right = work_.right;
  if (work_.makes_kernel) {
    // A tile has one tap, so it would write a planar kernel in single elements.
    if (!correlation.channels_last) moved_taps_ = work_.products();
    result = TensorSpec::WithInnermost(result.dtype, result.shape, 1);
  } else {
    work_.left.groups_by_outer = true;  // No image's values change another's result.
    work_.column_rows = right.inner;
    work_.tap_rows = 1;
    if (right.outer_stride < right.inner_stride) {  // Rows in the order of memory.
      std::swap(right.outer, right.inner);
      std::swap(right.outer_stride, right.inner_stride);
      work_.column_rows = 1;
      work_.tap_rows = right.inner;
    }
  }
  std::ranges::transform(result.strides, work_.result_strides, Narrowed);
  work_.slices = SlicesFor(work_);
  left_offset_ = RoundUp(int64_t{4} * (work_.left.groups() + 1), kLineBytes);
  right_offset_ = left_offset_ + BytesOf(work_.left);
  slices_offset_ = right_offset_ + BytesOf(right);
  scratch_bytes_ = slices_offset_ + (AddsSlices() ? work_.slices * result.extent_bytes() : 0);
}

void SplitCorrelation::Run(const Factors& factors, std::byte* scratch, cudaStream_t stream) const {
  const auto floats = [](std::byte* bytes) { return reinterpret_cast<float*>(bytes); };
  Work work = work_;
  work.left.values = floats(factors[left_]);
  work.right.values = floats(factors[right_]);
  work.right.largest = reinterpret_cast<uint32_t*>(scratch);
  work.left.largest = work.right.largest + 1;
  work.left.lines = scratch + left_offset_;
  work.right.lines = scratch + right_offset_;
  work.results = floats(AddsSlices() ? scratch + slices_offset_ : factors[result_]);
  CheckCuda(cudaMemsetAsync(scratch, 0, left_offset_, stream), "clearing scratch memory");
  Split({work.left, work.right}, stream);
  Multiply(work, stream);
  if (AddsSlices()) AddSlices(work, moved_taps_, floats(factors[result_]), stream);
}

}  // namespace outboard::resampled_conv
