// A float32 correlation on float16 tensor cores, at float32's accuracy. Each number is split in two
// (halves.h), and three products take the place of one (product.cu).
//
// The result has the same bits on every run. Where a term is infinite, it is NaN.
#pragma once

#include <optional>

#include "kernels/ops/resampled_conv/correlation.h"
#include "kernels/ops/resampled_conv/split/product.h"

namespace outboard::resampled_conv {

class SplitCorrelation {
 public:
  // Absent unless it suits the correlation and the current GPU.
  static std::optional<SplitCorrelation> For(const Correlation& correlation);

  int slices() const { return work_.slices; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  // Only enqueues. The scratch is aligned as a workspace is, and the factors need not be.
  void Run(const Factors& factors, std::byte* scratch, cudaStream_t stream) const;

 private:
  explicit SplitCorrelation(const Correlation& correlation);

  bool AddsSlices() const { return work_.slices > 1 || moved_taps_ > 1; }

  Factor result_, left_, right_;
  split::Work work_;
  int moved_taps_ = 1;
  // In the scratch, which starts with the largest values.
  int64_t left_offset_, right_offset_, slices_offset_, scratch_bytes_;
};

}  // namespace outboard::resampled_conv
