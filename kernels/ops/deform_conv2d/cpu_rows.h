// Vector loops over the channels of one sample. A is float or double.
#pragma once

#include "kernels/ops/deform_conv2d/sample.h"

namespace outboard::deform_conv {

// The corners point at the first of `count` channels, and those outside the image at nothing.
template <class A>
struct RowKernels {
  // Writes the sample's part of the columns.
  void (*gather)(const Sample<A>&, const A* const* corners, A* columns, int64_t count);
  // The same, over the columns' gradient, which it uses first.
  Slopes<A> (*differentiate)(const Sample<A>&, const A* const* corners, A* columns, int64_t count);
  // Adds the columns' gradient to the corners.
  void (*scatter)(const Sample<A>&, A* const* corners, const A* gradient, int64_t count);

  // For this processor.
  static RowKernels Best();
};

}  // namespace outboard::deform_conv
