// The steps of a layer that work on images: the passes, the filters and the convolution.
//
// Between the passes, images are "inner": in the layout that the convolution wants, and on tensor
// cores with channels of zeros up to a multiple of 16 bytes.
#pragma once

#include "kernels/core/composition.h"
#include "kernels/ops/modulated_conv2d/layer.h"
#include "kernels/ops/modulated_conv2d/passes.h"
#include "kernels/ops/resampled_conv/correlation.h"

namespace outboard::modulated_conv {

using Tensor = Composer::Tensor;
using Maybe = std::optional<Tensor>;

// For a tensor that the plan's own logic has made sure of.
inline Tensor Present(const Maybe& tensor) {
  if (!tensor) throw Error(Code::kInternal, "a step of a layer lacks a tensor");
  return *tensor;
}

// Whether an image has the channels of x or those of y.
enum Side : uint8_t { kInputs, kOutputs };

struct Term {
  Tensor image;
  Maybe scale = {};
};

// As a Blend has them. It can have any number of terms.
struct BlendStep {
  Side side;
  std::vector<Term> terms;
  bool activates = false;
  Maybe y = {}, noise = {}, b = {};
};

// As a Spread has them.
struct SpreadStep {
  Side side;
  Tensor gradient;
  bool activates = false;
  Maybe result = {}, echo = {}, scale = {}, other = {};
  Maybe y = {}, noise = {}, b = {};
  bool totals = false, products = false, pixel_totals = false;  // Those wanted.
};

struct Sums {
  Maybe totals, products, pixel_totals;
};

class Images {
 public:
  Images(const Arguments& arguments, const Layer& layer, Composer& composer);

  // The images' type. Only a GPU is worth rounding them to 16 bits for.
  DType working() const { return working_; }
  int64_t InnerChannels(Side side) const;

  // Absent if the call lacks it. Planar and channels-last images stay as they are.
  Maybe Read(std::string_view name);
  // Absent unless it is wanted. It is complete after Deliver.
  Maybe Write(std::string_view name, const Dims& shape, bool channels_last);
  void Deliver();
  bool IsChannelsLast(std::string_view name) const;

  // An inner image as large as x or y.
  Tensor NewInner(Side side);
  // The image, if it could be an inner one.
  Maybe IfInner(Side side, const Maybe& image) const;

  void Blend(BlendStep step, const Tensor& result);
  Sums Spread(const SpreadStep& step);
  // An inner image, which is the only term's own if that will do.
  Tensor Total(Side side, const std::vector<Term>& terms);

  // These take and give inner images, and use `into` if it is given. Without a filter, they give
  // what they are given.
  Tensor Filter(const std::optional<Filtering>& filtering, const Tensor& x, const Maybe& into = {});
  Tensor FilterBack(const std::optional<Filtering>& filtering, const Tensor& dy,
                    const Maybe& into = {});
  Tensor Convolve(const Tensor& x, const Tensor& kernel, const Maybe& into = {});
  Tensor ConvolveBack(const Tensor& dy, const Tensor& kernel, const Maybe& into = {});
  Tensor KernelGradient(const Tensor& x, const Tensor& dy);
  // As [groups, narrow channels, wide channels, height, width].
  TensorSpec KernelLayout(resampled_conv::Factor result = resampled_conv::kKernel) const;

 private:
  TensorSpec InnerLayout(int64_t channels, Plane plane) const;
  Tensor New(const TensorSpec& layout);
  Sweep PlanSweep(Side side, std::initializer_list<Maybe> images);
  Piecewise ActivationOf(bool activates, bool from_y) const;
  Tensor Resample(const Operator& op, const Filtering& filtering, Attributes attributes,
                  const Tensor& from, const Tensor& into);
  resampled_conv::Correlation CorrelationFor(resampled_conv::Factor result) const;
  void Correlate(resampled_conv::Factor result, const Tensor& x, const Tensor& y, Tensor kernel);
  void Convert(const Tensor& from, const Tensor& to);

  const Arguments& arguments_;
  Planner& planner_;
  const Layer& layer_;
  Composer& composer_;
  DType working_;
  bool uses_tensor_cores_, channels_last_;
  std::vector<std::pair<Tensor, Tensor>> undelivered_;
};

}  // namespace outboard::modulated_conv
