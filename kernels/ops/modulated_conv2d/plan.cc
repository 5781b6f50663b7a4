// The layer and its gradient, each written once for jets (jet.h). The operators ask for one part:
//
//                  part 0    part 1       part 3
//   y              y         hdy          ddy
//   its gradient   dθ        hθ
//
//   forwards    x ─ scale ─ filter ─ convolve ─ filter ─ scale, offset and activate ─ y
//                        scaled   filtered          convolved
//   backwards  dx ─ scale ─ filter ─ convolve ─ filter ─ scale by the slope and ρ ─── dy
//                        returned  entering         weighted

#include "kernels/ops/modulated_conv2d/factors.h"
#include "kernels/ops/modulated_conv2d/modulated_conv2d.h"

namespace outboard::modulated_conv {
namespace {

// Calls `visit` with the two factors of each term in part m of a product. `left` gives a part of
// the first factor, and is not asked for one that no term needs.
template <class Left, class Visit>
void ForProduct(int m, Left left, const Parts& right, Visit visit) {
  for (int k = 0; k <= m; ++k) {
    if (!IsSubset(k, m)) continue;
    if (const Maybe& second = right[m - k]) {
      if (const Maybe first = left(k)) visit(*first, *second);
    }
  }
}

// Parts that are made when they are first asked for.
class Memo {
 public:
  template <class Make>
  Maybe Get(int m, Make make) {
    if (!is_made_[m]) Set(m, make());
    return parts_[m];
  }
  void Set(int m, const Maybe& part) {
    parts_[m] = part;
    is_made_[m] = true;
  }
  bool Has(int m) const { return is_made_[m]; }

 private:
  Parts parts_;
  std::array<bool, kMostParts> is_made_ = {};
};

class Steps {
 public:
  // `part` is the one that the outputs are.
  Steps(Planner& planner, const Operator& op, int part)
      : arguments_(planner, op),
        layer_(arguments_),
        composer_(planner),
        images_(arguments_, layer_, composer_),
        part_(part),
        factors_(arguments_, layer_, composer_, images_, part + 1, Wants("w") || Wants("styles")) {
    if (planner.backend() == Backend::kCuda) planner.NameKernel("cudnn");
  }

  void WriteValue();
  // For all derivatives.
  void ReadSlope();
  void WriteDerivative(std::string_view name);
  void WriteGradients();

  Composition Finish() {
    images_.Deliver();
    return composer_.Finish();
  }

 private:
  std::string GradientOf(std::string_view input) const {
    return Text(part_ == 0 ? "d" : "h", input);
  }
  bool Wants(std::string_view input) const { return arguments_.Wants(GradientOf(input)); }

  Maybe X(int m) { return images_.Read(NameOfPart("x", m)); }
  Maybe Offset(std::string_view name, int m);
  // The terms of an image times a scale, which is 1 without styles.
  template <class Part>
  std::vector<Term> Times(int m, Part image, const Parts& scale);
  // Part m of an image convolved with the kernel. `into` is only for part 0, which has one term.
  template <class Part, class Convolve>
  Maybe SumOfConvolutions(int m, Side side, Part image, Convolve convolve, const Maybe& into);

  Maybe Scaled(int m);
  Maybe Filtered(int m);
  Maybe Convolved(int m, const Maybe& into = {});
  void Weigh();
  Maybe Entering(int m);
  Maybe Returned(int m, const Maybe& into = {});
  void WriteOffsetsGradients(const Sums& sums);
  void WriteImageAndStylesGradients();
  Terms SpreadOverX(const Maybe& dx);
  void WriteWeightsGradient();

  Arguments arguments_;
  Layer layer_;
  Composer composer_;
  Images images_;
  int part_;
  Factors factors_;
  Maybe y_;
  Parts weighted_;
  Memo scaled_, filtered_, convolved_, entering_, returned_;
};

Maybe Steps::Offset(std::string_view name, int m) {
  const std::string input = NameOfPart(name, m);
  if (!arguments_.Has(input)) return {};
  const Dims& shape = arguments_.Input(input).shape;
  return composer_.Read(arguments_.InputSlot(input),
                        TensorSpec::Contiguous(ComputeType(layer_.dtype), shape));
}

template <class Part>
std::vector<Term> Steps::Times(int m, Part image, const Parts& scale) {
  std::vector<Term> terms;
  if (arguments_.modulates()) {
    ForProduct(m, image, scale, [&](const Tensor& a, const Tensor& b) { terms.push_back({a, b}); });
  } else if (const Maybe alone = image(m)) {
    terms.push_back({*alone});
  }
  return terms;
}

template <class Part, class Convolve>
Maybe Steps::SumOfConvolutions(int m, Side side, Part image, Convolve convolve, const Maybe& into) {
  if (m == 0) image(0);  // The GPU can work on this while the weights' steps are launched.
  std::vector<Term> terms;
  ForProduct(m, image, factors_.kernel(), [&](const Tensor& a, const Tensor& kernel) {
    terms.push_back({(images_.*convolve)(a, kernel, into)});
  });
  return terms.empty() ? Maybe() : images_.Total(side, terms);
}

Maybe Steps::Scaled(int m) {
  return scaled_.Get(m, [&] {
    const std::vector<Term> terms = Times(m, [&](int k) { return X(k); }, factors_.input_scale());
    return terms.empty() ? Maybe() : images_.Total(kInputs, terms);
  });
}

Maybe Steps::Filtered(int m) {
  return filtered_.Get(m, [&] {
    const Maybe scaled = Scaled(m);
    return scaled ? images_.Filter(layer_.before, *scaled) : Maybe();
  });
}

Maybe Steps::Convolved(int m, const Maybe& into) {
  return convolved_.Get(m, [&] {
    const Maybe sum = SumOfConvolutions(
        m, kOutputs, [&](int k) { return Filtered(k); }, &Images::Convolve,
        layer_.after ? Maybe() : into);
    return sum ? images_.Filter(layer_.after, *sum, into) : Maybe();
  });
}

void Steps::WriteValue() {
  const bool channels_last =
      arguments_.planner().Bool("channels_last", images_.IsChannelsLast("x"));
  const Tensor y = Present(images_.Write("y", layer_.y, channels_last));
  const bool fuses = layer_.IsPiecewise();
  const Tensor z = fuses ? y : composer_.Intermediate(y.spec);
  // If the convolution can write there, the last pass works in place.
  const Maybe in_place = images_.IfInner(kOutputs, z);
  const Tensor convolved = Present(Convolved(0, in_place));
  const BlendStep last{.side = kOutputs,
                       .terms = {{convolved, factors_.output_scale()[0]}},
                       .activates = fuses && !layer_.IsIdentity(),
                       .noise = Offset("noise", 0),
                       .b = Offset("b", 0)};
  if (!in_place || arguments_.modulates() || last.activates || last.b) images_.Blend(last, z);
  if (fuses) return;
  Attributes attributes = {{"act", Join(arguments_.planner().Strings("act", {}))},
                           {"alpha", layer_.activation.alpha},
                           {"gain", layer_.activation.gain},
                           {"clamp", layer_.activation.clamp}};
  composer_.Call(OperatorOf<BiasAct>(), std::move(attributes), {{"x", z}}, "y", y);
}

void Steps::ReadSlope() {
  if (!layer_.IsPiecewise()) {
    throw InvalidArgument("act", "has a slope that y does not tell; use bias_act_grad for it");
  }
  if (!layer_.IsLinear()) arguments_.Input("y");  // Throws if it is missing.
  // Demodulation's gradient is spared a convolution by y.
  if (!layer_.IsLinear() || (layer_.demodulates && part_ == 0)) y_ = images_.Read("y");
}

void Steps::WriteDerivative(std::string_view name) {
  const char* like = arguments_.Has("dy") ? "dy" : "x";
  const Maybe result = images_.Write(name, layer_.y, images_.IsChannelsLast(like));
  if (!result) return;
  images_.Blend({.side = kOutputs,
                 .terms = Times(
                     part_, [&](int k) { return Convolved(k); }, factors_.output_scale()),
                 .activates = true,
                 .y = y_,
                 .noise = Offset("noise", part_),
                 .b = Offset("b", part_)},
                *result);
}

// The first pass backwards, once for each part of the output's scale.
void Steps::Weigh() {
  const Tensor dy = Present(images_.Read("dy"));
  const bool goes_on = Wants("x") || Wants("w") || Wants("styles");
  const bool needs_products = layer_.demodulates && (Wants("w") || Wants("styles"));
  const bool from_y = part_ == 0 && y_;
  const bool is_plain = !arguments_.modulates() && layer_.IsIdentity();
  if (is_plain) weighted_[0] = images_.IfInner(kOutputs, dy);
  Parts products;
  for (int m = 0; m <= part_; ++m) {
    SpreadStep step{.side = kOutputs, .gradient = dy, .activates = true, .y = y_};
    if (goes_on) step.scale = factors_.output_scale()[m];
    if (goes_on && !weighted_[m] && (m == 0 || step.scale))
      step.result = weighted_[m] = images_.NewInner(kOutputs);
    if (needs_products && from_y) {
      step.noise = Offset("noise", 0);
      step.b = Offset("b", 0);
    } else if (needs_products) {
      step.other = Convolved(m);
    }
    step.products = needs_products && (from_y || step.other);
    step.totals = Wants("b");
    step.pixel_totals = Wants("noise");
    if (!step.result && !step.products && !step.totals && !step.pixel_totals) continue;
    const Sums sums = images_.Spread(step);
    products[m] = sums.products;
    WriteOffsetsGradients(sums);
  }
  if (needs_products) factors_.FindRadicandGradient(products, from_y);
}

void Steps::WriteOffsetsGradients(const Sums& sums) {
  if (sums.totals) {
    const Dims& shape = sums.totals->spec.shape;
    factors_.WriteSum("db", "b", *sums.totals, {1, shape[0], shape[1], shape[2]},
                      {1, 1, shape[1], 1});
  }
  if (sums.pixel_totals) {
    Dims kept = arguments_.Input("noise").shape;
    kept.insert(kept.begin(), 4 - kept.size(), 1);
    std::swap(kept[0], kept[1]);  // The bands of channels come first.
    factors_.WriteSum("dnoise", "noise", *sums.pixel_totals, sums.pixel_totals->spec.shape, kept);
  }
}

Maybe Steps::Entering(int m) {
  return entering_.Get(m, [&] {
    const Maybe& weighted = weighted_[m];
    return weighted ? images_.FilterBack(layer_.after, *weighted) : Maybe();
  });
}

Maybe Steps::Returned(int m, const Maybe& into) {
  return returned_.Get(m, [&] {
    const Maybe sum = SumOfConvolutions(
        m, kInputs, [&](int k) { return Entering(k); }, &Images::ConvolveBack,
        layer_.before ? Maybe() : into);
    return sum ? images_.FilterBack(layer_.before, *sum, into) : Maybe();
  });
}

// One pass gives dx, the styles' products, and the scaled x that the weights' gradient needs.
Terms Steps::SpreadOverX(const Maybe& dx) {
  SpreadStep step{.side = kInputs,
                  .gradient = Present(Returned(0)),
                  .result = dx,
                  .scale = factors_.input_scale()[0],
                  .products = Wants("styles")};
  if (Wants("w") && !scaled_.Has(0)) scaled_.Set(0, step.echo = images_.NewInner(kInputs));
  if (step.echo || step.products) step.other = X(0);
  const Maybe products = images_.Spread(step).products;
  return products ? Terms{*products} : Terms();
}

void Steps::WriteImageAndStylesGradients() {
  const Maybe dx = images_.Write(GradientOf("x"), layer_.x, images_.IsChannelsLast("x"));
  if (!dx && !Wants("styles")) return;
  const auto returned = [&](int k) { return Returned(k); };
  if (dx && !arguments_.modulates() && images_.IfInner(kInputs, dx)) {
    Returned(0, dx);
    return;
  }
  Terms products;
  if (part_ == 0 && arguments_.modulates()) {
    products = SpreadOverX(dx);
  } else if (dx) {
    images_.Blend({kInputs, Times(part_, returned, factors_.input_scale())}, *dx);
  }
  if (!Wants("styles")) return;
  if (part_ > 0) {
    ForProduct(part_, returned, {X(0), X(1)}, [&](const Tensor& gradient, const Tensor& x) {
      const SpreadStep step{.side = kInputs, .gradient = gradient, .other = x, .products = true};
      products.push_back(Present(images_.Spread(step).products));
    });
  }
  factors_.WriteStylesGradient(GradientOf("styles"), part_, products);
}

void Steps::WriteWeightsGradient() {
  if (!Wants("w")) return;
  Terms kernels;
  ForProduct(
      part_, [&](int k) { return Filtered(k); }, {Entering(0), Entering(1)},
      [&](const Tensor& x, const Tensor& dy) { kernels.push_back(images_.KernelGradient(x, dy)); });
  factors_.WriteWeightsGradient(GradientOf("w"), part_, kernels);
}

void Steps::WriteGradients() {
  arguments_.Input("dy");  // Throws if it is missing.
  Weigh();
  WriteImageAndStylesGradients();
  WriteWeightsGradient();
}

Composition PlanValue(Planner& planner, const Operator& op) {
  Steps steps(planner, op, 0);
  steps.WriteValue();
  return steps.Finish();
}

Composition PlanGradients(Planner& planner, const Operator& op, int part) {
  Steps steps(planner, op, part);
  steps.ReadSlope();
  steps.WriteDerivative("hdy");
  steps.WriteGradients();
  return steps.Finish();
}

}  // namespace
}  // namespace outboard::modulated_conv

namespace outboard {

using namespace modulated_conv;

Composition Conv2dResample::MakePlan(Planner& planner) {
  return PlanValue(planner, OperatorOf<Conv2dResample>());
}

Composition Conv2dResampleGrad::MakePlan(Planner& planner) {
  return PlanGradients(planner, OperatorOf<Conv2dResampleGrad>(), 0);
}

Composition ModulatedConv2d::MakePlan(Planner& planner) {
  return PlanValue(planner, OperatorOf<ModulatedConv2d>());
}

Composition ModulatedConv2dGrad::MakePlan(Planner& planner) {
  return PlanGradients(planner, OperatorOf<ModulatedConv2dGrad>(), 0);
}

Composition ModulatedConv2dGrad2::MakePlan(Planner& planner) {
  return PlanGradients(planner, OperatorOf<ModulatedConv2dGrad2>(), 1);
}

Composition ModulatedConv2dCurvature::MakePlan(Planner& planner) {
  Steps steps(planner, OperatorOf<ModulatedConv2dCurvature>(), 3);
  steps.ReadSlope();
  steps.WriteDerivative("ddy");
  return steps.Finish();
}

}  // namespace outboard
