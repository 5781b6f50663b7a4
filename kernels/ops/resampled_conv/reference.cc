#include <algorithm>

#include "kernels/ops/resampled_conv/convolution.h"

namespace outboard::resampled_conv {

void CorrelateForReference(const Correlation& correlation, const Factors& factors) {
  const auto& [narrow, wide, kernel] = correlation.shapes;
  const auto data = [&](int factor) { return reinterpret_cast<double*>(factors[factor]); };
  const int result = correlation.result;
  const int left = (result + 1) % 3;
  const int right = (result + 2) % 3;
  std::fill_n(data(result), correlation.Layout(correlation.result).elements(), 0);
  const int64_t taps = kernel[1] * kernel[2] * kernel[3];
  for (int64_t index = 0; index < correlation.Layout(kNarrow).elements(); ++index) {
    const int64_t j = index % narrow[3];
    const int64_t i = index / narrow[3] % narrow[2];
    const int64_t o = index / narrow[3] / narrow[2] % narrow[1];
    const int64_t n = index / narrow[3] / narrow[2] / narrow[1];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t c =
          o / (narrow[1] / correlation.groups) * kernel[1] + tap / kernel[3] / kernel[2];
      const int64_t row = i * correlation.stride + tap / kernel[3] % kernel[2] - correlation.pad_y;
      const int64_t column = j * correlation.stride + tap % kernel[3] - correlation.pad_x;
      if (row < 0 || row >= wide[2] || column < 0 || column >= wide[3]) continue;
      const std::array at = {index, ((n * wide[1] + c) * wide[2] + row) * wide[3] + column,
                             o * taps + tap};
      data(result)[at[result]] += data(left)[at[left]] * data(right)[at[right]];
    }
  }
}

}  // namespace outboard::resampled_conv
