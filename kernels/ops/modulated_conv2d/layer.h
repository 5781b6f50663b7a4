// A call's validated arguments, as those of three stages: a filter, a convolution, and a filter.
#pragma once

#include <optional>

#include "kernels/ops/bias_act/bias_act.h"
#include "kernels/ops/modulated_conv2d/arguments.h"

namespace outboard::modulated_conv {

struct Plane {
  int64_t height = 0, width = 0;
};

// A call of upfirdn2d.
struct Filtering {
  Attributes attributes;
  bool takes_f;  // Else it only pads, crops, or adds and drops samples.
  Plane in, out;
};

struct Layer {
  // Throws an Error that names the bad argument.
  explicit Layer(const Arguments& arguments);

  // Whether y tells the activation's slope.
  bool IsPiecewise() const {
    return activation.act <= bias_act::Act::kLrelu && activation.alpha >= 0;
  }
  bool IsLinear() const { return activation.act == bias_act::Act::kLinear && !activation.clamped; }
  bool IsIdentity() const { return IsLinear() && activation.gain == 1; }

  DType dtype;
  Dims x, w, y;
  int64_t groups;
  bool demodulates;
  double weight_gain;
  bias_act::Plan activation;

  std::optional<Filtering> before, after;
  // The convolution between them. A transposed one has stride - 1 zeros between its samples.
  Plane in, out, padding;
  int64_t stride = 1;
  bool transposed = false;
  bool reverses_taps;  // In w, to make the kernel of a Correlation.
};

}  // namespace outboard::modulated_conv
