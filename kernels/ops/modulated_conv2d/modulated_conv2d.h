// Whole layers of StyleGAN. With K(x, w) the convolution by w[out, in / groups, height, width],
// between upsampling and downsampling with the filter f, and with w standing for w · weight_gain:
//
//   conv2d_resample   y = bias_act(K(x, w), b)
//   modulated_conv2d  y = bias_act(K(x · styles · input_gain, w) · d + noise, b)
//                     d[n, o] = (Σ styles[n, i]² · w[o, i, s, t]² + 1e-8)^(-1/2), or 1
//
// The derivatives take only activations whose slope follows from y, and take y unless it is
// constant. With θ for all of x, w, styles, noise and b, and directions u and v of θ:
//
//   _grad       dθ = the gradient of <dy, y>
//   _grad2      hdy = y's derivative along v, and hθ = dθ's
//   _curvature  ddy = y's second derivative along u and v
//
// `keep_y` only tells a framework to keep a y that is not needed, which spares _grad a convolution.
// K is bilinear, so conv2d_resample's gradient also gives all of its higher derivatives.
#pragma once

#include "kernels/core/composition.h"

namespace outboard {
namespace modulated_conv {

struct Plain : Composition::Runner {
  static constexpr int kVersion = 1;
  static constexpr auto kAttributes =
      NameList("up", "down", "padding", "groups", "flip_weight", "flip_filter", "weight_gain",
               "act", "alpha", "gain", "clamp", "channels_last", "allow_tf32", "deterministic");
};

struct Modulated : Composition::Runner {
  static constexpr int kVersion = 1;
  static constexpr auto kAttributes =
      NameList("up", "down", "padding", "demodulate", "flip_weight", "weight_gain", "act", "alpha",
               "gain", "clamp", "channels_last", "allow_tf32", "deterministic", "keep_y");
};

}  // namespace modulated_conv

struct Conv2dResample : modulated_conv::Plain {
  static constexpr std::string_view kName = "conv2d_resample";
  static constexpr auto kInputs = NameList("x", "w", "f", "b");
  static constexpr auto kOutputs = NameList("y");
  static Composition MakePlan(Planner& planner);
};

struct Conv2dResampleGrad : modulated_conv::Plain {
  static constexpr std::string_view kName = "conv2d_resample_grad";
  static constexpr auto kInputs = NameList("x", "w", "f", "b", "y", "dy");
  static constexpr auto kOutputs = NameList("dx", "dw", "db");
  static Composition MakePlan(Planner& planner);
};

struct ModulatedConv2d : modulated_conv::Modulated {
  static constexpr std::string_view kName = "modulated_conv2d";
  static constexpr auto kInputs = NameList("x", "w", "styles", "noise", "b", "f", "input_gain");
  static constexpr auto kOutputs = NameList("y");
  static Composition MakePlan(Planner& planner);
};

struct ModulatedConv2dGrad : modulated_conv::Modulated {
  static constexpr std::string_view kName = "modulated_conv2d_grad";
  static constexpr auto kInputs =
      NameList("x", "w", "styles", "noise", "b", "f", "input_gain", "y", "dy");
  static constexpr auto kOutputs = NameList("dx", "dw", "dstyles", "dnoise", "db");
  static Composition MakePlan(Planner& planner);
};

struct ModulatedConv2dGrad2 : modulated_conv::Modulated {
  static constexpr std::string_view kName = "modulated_conv2d_grad2";
  static constexpr auto kInputs = NameList("x", "w", "styles", "noise", "b", "f", "input_gain", "y",
                                           "dy", "vx", "vw", "vstyles", "vnoise", "vb");
  static constexpr auto kOutputs = NameList("hx", "hw", "hstyles", "hdy");
  static Composition MakePlan(Planner& planner);
};

struct ModulatedConv2dCurvature : modulated_conv::Modulated {
  static constexpr std::string_view kName = "modulated_conv2d_curvature";
  static constexpr auto kInputs = NameList("x", "w", "styles", "noise", "b", "f", "input_gain", "y",
                                           "vx", "vw", "vstyles", "ux", "uw", "ustyles");
  static constexpr auto kOutputs = NameList("ddy");
  static Composition MakePlan(Planner& planner);
};

}  // namespace outboard
