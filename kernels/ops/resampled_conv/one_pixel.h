// Correlations in groups whose narrow side is one pixel of one image. cuDNN 9 gets some of those
// wrong, and may write outside the result: seen with 3 groups of 3 or 4 channels, in both layouts.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/ops/resampled_conv/correlation.h"

namespace outboard::resampled_conv {

inline bool IsOnePixelInGroups(const Correlation& correlation) {
  const Dims& narrow = correlation.shapes[kNarrow];
  return correlation.groups > 1 && narrow[0] == 1 && narrow[2] == 1 && narrow[3] == 1;
}

// Only enqueues.
void CorrelateOnePixel(const Correlation& correlation, const Factors& factors, cudaStream_t stream);

}  // namespace outboard::resampled_conv
