// narrow[n, o, i, j] = Σ kernel[o, c, s, t] · wide[n, c, i·stride + s, j·stride + t], in groups,
// where `wide` has been padded with zeros.
// A convolution, its transpose and their gradients each make one of the three from the other two.
#pragma once

#include "kernels/core/tensor.h"

namespace outboard::resampled_conv {

enum Factor : uint8_t { kNarrow, kWide, kKernel };

struct Correlation {
  Factor result = kNarrow;
  DType dtype = DType::kFloat32;
  bool channels_last = false, allow_tf32 = false, deterministic = false;
  int64_t groups = 1, stride = 1;
  int64_t pad_y = 0, pad_x = 0;  // On both sides.
  // By Factor. The kernel's is [narrow channels, wide ones / groups, height, width].
  std::array<Dims, 3> shapes = {};

  TensorSpec Layout(Factor factor) const {
    return TensorSpec::WithInnermost(dtype, shapes[factor], channels_last ? 1 : 3);
  }

  bool operator==(const Correlation&) const = default;
};

using Factors = std::array<std::byte*, 3>;

}  // namespace outboard::resampled_conv
