#include "kernels/ops/modulated_conv2d/factors.h"

#include <utility>

namespace outboard::modulated_conv {
namespace {

using Addresses = Composition::Addresses;

Numbers NumbersAt(const Addresses& at, const Parts& parts) {
  Numbers numbers;
  for (int m = 0; m < kMostParts; ++m) {
    if (const Maybe& part = parts[m]) {
      numbers.parts[m] = at.Of(*part);
      numbers.dtype = part->spec.dtype;
    }
  }
  return numbers;
}

Parts Only(int part, const Tensor& tensor) {
  Parts parts;
  parts[part] = tensor;
  return parts;
}

using TwoTerms = std::array<Parts, 2>;

TwoTerms AsPart(int part, const Terms& terms) {
  TwoTerms both;
  for (size_t term = 0; term < terms.size(); ++term) both.at(term) = Only(part, terms[term]);
  return both;
}

// Each term has one part, which is [n, channel, run].
Partials PartialsAt(const Addresses& at, const TwoTerms& terms) {
  Partials partials;
  for (int term = 0; term < 2; ++term) {
    partials.terms[term] = NumbersAt(at, terms[term]);
    for (const Maybe& part : terms[term]) {
      if (part) partials.runs[term] = part->spec.shape[2];
    }
  }
  return partials;
}

WeightLayout LayoutInKernel(const Layer& layer, const TensorSpec& kernel) {
  const Dims& step = kernel.strides;
  const int64_t direction = layer.reverses_taps ? -1 : 1;
  const int64_t last_tap = (layer.w[2] - 1) * step[3] + (layer.w[3] - 1) * step[4];
  return {.group_outputs = kernel.shape[layer.transposed ? 2 : 1],
          .origin = layer.reverses_taps ? last_tap : 0,
          .group = step[0],
          .output = step[layer.transposed ? 2 : 1],
          .input = step[layer.transposed ? 1 : 2],
          .row = direction * step[3],
          .column = direction * step[4]};
}

}  // namespace

Coefficients Factors::Shared::At(const Addresses& at) const {
  Coefficients c = sizes;
  c.w = NumbersAt(at, w);
  c.styles = NumbersAt(at, styles);
  c.input_gain = NumbersAt(at, input_gain);
  c.alpha = NumbersAt(at, alpha);
  c.beta = NumbersAt(at, beta);
  c.input_scale = NumbersAt(at, input_scale);
  c.output_scale = NumbersAt(at, output_scale);
  c.style_squares = NumbersAt(at, style_squares);
  c.energy = NumbersAt(at, energy);
  c.energy_transposed = NumbersAt(at, energy_transposed);
  c.radicand_gradient = NumbersAt(at, radicand_gradient);
  return c;
}

Factors::Factors(const Arguments& arguments, const Layer& layer, Composer& composer,
                 const Images& images, int parts, bool backward)
    : arguments_(arguments),
      composer_(composer),
      parts_(parts),
      w_layout_(arguments.Input("w").Densified()),
      kernel_layout_(images.KernelLayout()),
      in_kernel_(LayoutInKernel(layer, kernel_layout_)),
      kernel_outputs_(images.InnerChannels(kOutputs)),
      kernel_inputs_(images.InnerChannels(kInputs) / layer.groups) {
  const int64_t batch = layer.x[0];
  const int64_t outputs = layer.w[0];
  const int64_t inputs = layer.w[1];
  const Dims step = AsSeenBy(arguments.planner().backend(), w_layout_).strides;
  Shared& shared = *shared_;
  shared.sizes = {.batch = batch,
                  .outputs = outputs,
                  .inputs = inputs,
                  .height = layer.w[2],
                  .width = layer.w[3],
                  .weight_gain = layer.weight_gain,
                  .in_w = {outputs, 0, 0, step[0], step[1], step[2], step[3]}};
  shared.w = Read("w", w_layout_);
  if (!arguments.modulates()) return;

  const auto doubles = [](const Dims& shape) {
    return TensorSpec::Contiguous(DType::kFloat64, shape);
  };
  const DType scale = ComputeType(images.working());
  const DType styles = arguments.Input("styles").dtype;
  shared.styles = Read("styles", TensorSpec::Contiguous(styles, {batch, inputs}));
  if (arguments.Has("input_gain"))
    shared.input_gain = Read("input_gain", arguments.Input("input_gain"));
  shared.alpha = New(doubles({batch}), 1);
  shared.beta = New(doubles({outputs}), 1);
  shared.input_scale = New(TensorSpec::Contiguous(scale, {batch, inputs}), shared.styles);
  const bool moves = shared.w[1] || shared.w[2] || shared.styles[1] || shared.styles[2];
  shared.output_scale =
      New(TensorSpec::Contiguous(scale, {batch, outputs}), layer.demodulates && moves ? parts : 1);
  if (!layer.demodulates) return;
  shared.style_squares = New(doubles({batch, inputs}), parts);
  shared.energy = New(doubles({outputs, inputs}), parts);
  if (!backward) return;
  shared.energy_transposed = New(doubles({inputs, outputs}), parts);
  shared.radicand_gradient = New(doubles({batch, outputs}), parts);
}

Parts Factors::Read(std::string_view name, const TensorSpec& layout) {
  Parts parts;
  for (int m = 0; m < parts_; ++m) {
    const std::string input = NameOfPart(name, m);
    if (arguments_.Has(input)) parts[m] = composer_.Read(arguments_.InputSlot(input), layout);
  }
  return parts;
}

Parts Factors::New(const TensorSpec& layout, int parts) {
  Parts made;
  for (int m = 0; m < parts; ++m) made[m] = composer_.Intermediate(layout);
  return made;
}

Parts Factors::New(const TensorSpec& layout, const Parts& like) {
  Parts made;
  for (int m = 0; m < kMostParts; ++m) {
    if (like[m]) made[m] = composer_.Intermediate(layout);
  }
  return made;
}

template <class Make>
void Factors::Add(double operations, const Make& make) {
  arguments_.planner().AddCost({.operations = 4 * parts_ * operations});
  composer_.Add(
      [shared = shared_, with_tangents = parts_ > 1, make](const Addresses& at, auto&& queue) {
        Run(Chore(make(at, shared->At(at))), with_tangents, queue);
      });
}

const Parts& Factors::input_scale() {
  if (arguments_.modulates() && !std::exchange(has_input_scale_, true)) {
    Add(StepsThrough({shared_->sizes.batch, shared_->sizes.inputs}),
        [](const Addresses& /*at*/, const Coefficients& c) { return ScaleStyles{c}; });
  }
  return shared_->input_scale;
}

const Parts& Factors::kernel() {
  if (kernel_[0]) return kernel_;
  kernel_ = New(kernel_layout_, shared_->w);
  Add(StepsThrough(kernel_layout_.shape),
      [kernel = kernel_, layout = in_kernel_, outputs = kernel_outputs_, inputs = kernel_inputs_](
          const Addresses& at, const Coefficients& c) {
        return PackWeights{c, NumbersAt(at, kernel), layout, outputs, inputs};
      });
  return kernel_;
}

const Parts& Factors::output_scale() {
  if (arguments_.modulates() && !std::exchange(has_output_scale_, true)) {
    input_scale();
    kernel();
    const Coefficients& sizes = shared_->sizes;
    Add(StepsThrough({sizes.batch, sizes.outputs, sizes.inputs}),
        [](const Addresses& /*at*/, const Coefficients& c) { return ScaleOutputs{c}; });
  }
  return shared_->output_scale;
}

void Factors::FindRadicandGradient(const Parts& products, bool scaled) {
  output_scale();
  const TwoTerms terms = {Parts{products[0]}, Parts{Maybe(), products[1]}};
  Add(StepsThrough({shared_->sizes.batch, shared_->sizes.outputs}),
      [=](const Addresses& at, const Coefficients& c) {
        return RadicandGradient{c, PartialsAt(at, terms), scaled};
      });
}

void Factors::WriteStylesGradient(std::string_view name, int part, const Terms& products) {
  input_scale();
  const Coefficients& sizes = shared_->sizes;
  const auto layout =
      TensorSpec::Contiguous(arguments_.Input("styles").dtype, {sizes.batch, sizes.inputs});
  const Parts result = Only(part, composer_.Write(arguments_.OutputSlot(name), layout));
  Add(StepsThrough({sizes.batch, sizes.inputs, sizes.outputs}),
      [result, terms = AsPart(part, products)](const Addresses& at, const Coefficients& c) {
        return StylesGradient{c, PartialsAt(at, terms), NumbersAt(at, result)};
      });
}

void Factors::WriteWeightsGradient(std::string_view name, int part, const Terms& kernels) {
  if (arguments_.modulates()) kernel();  // For β.
  const Parts result = Only(part, composer_.Write(arguments_.OutputSlot(name), w_layout_));
  const Coefficients& sizes = shared_->sizes;
  Add(StepsThrough(w_layout_.shape) + StepsThrough({sizes.batch, sizes.inputs, sizes.outputs}),
      [result, terms = AsPart(part, kernels), layout = in_kernel_](const Addresses& at,
                                                                   const Coefficients& c) {
        return WeightsGradient{
            c, {NumbersAt(at, terms[0]), NumbersAt(at, terms[1])}, layout, NumbersAt(at, result)};
      });
}

void Factors::WriteSum(std::string_view name, std::string_view input, const Tensor& terms,
                       const Dims& shape, const Dims& kept) {
  const TensorSpec& like = arguments_.Input(input);
  const Parts result = {
      composer_.Write(arguments_.OutputSlot(name), TensorSpec::Contiguous(like.dtype, like.shape))};
  const auto add = [&]<int kTeam>(Reduce<kTeam> sizes) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      sizes.kept[axis] = kept[axis];
      sizes.summed[axis] = kept[axis] == 1 ? shape[axis] : 1;
    }
    Add(StepsThrough(shape),
        [sizes, terms = Parts{terms}, result](const Addresses& at, const Coefficients& /*c*/) {
          Reduce<kTeam> reduce = sizes;
          reduce.terms = NumbersAt(at, terms);
          reduce.result = NumbersAt(at, result);
          return reduce;
        });
  };
  // A thread takes a sum of its own if that is short, or if there are many.
  const double sums = StepsThrough(kept);
  const bool alone = StepsThrough(shape) <= kWarp * sums || sums >= kBlock * kWarp;
  alone ? add(Reduce<kAlone>()) : add(Reduce<kBlock>());
}

}  // namespace outboard::modulated_conv
