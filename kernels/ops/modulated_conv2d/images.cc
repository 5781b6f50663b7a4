#include "kernels/ops/modulated_conv2d/images.h"

#include "kernels/cpu/copy.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cuda/copy.h"
#include "kernels/ops/resampled_conv/convolution.h"
#include "kernels/ops/resampled_conv/cudnn_plan.h"
#include "kernels/ops/upfirdn2d/upfirdn2d.h"

namespace outboard::modulated_conv {
namespace {

using Addresses = Composition::Addresses;
using resampled_conv::Correlation;
using resampled_conv::Factor;
using resampled_conv::kKernel;
using resampled_conv::kNarrow;
using resampled_conv::kWide;

TensorSpec Layout(DType dtype, const Dims& shape, bool channels_last) {
  return TensorSpec::WithInnermost(dtype, shape, channels_last ? 1 : 3);
}

DType WorkingType(Backend backend, DType dtype) {
  if (backend == Backend::kReference) return DType::kFloat64;
  return backend == Backend::kCuda ? dtype : ComputeType(dtype);
}

// An image with one channel or one pixel is both.
bool LiesChannelsLast(const TensorSpec& spec) {
  return spec.SameLayout(Layout(spec.dtype, spec.shape, true));
}

// A pass's image, before its address is known.
class Operand {
 public:
  explicit Operand(const Maybe& tensor) : tensor_(tensor) {
    if (!tensor) return;
    const Dims& shape = tensor->spec.shape;
    image_ = LiesChannelsLast(tensor->spec) ? Image{nullptr, shape[1], 1, shape[1]}
                                            : Image{nullptr, shape[1], shape[2] * shape[3], 1};
  }

  Image At(const Addresses& at) const {
    Image image = image_;
    image.data = at.Of(tensor_);
    return image;
  }

 private:
  Maybe tensor_;
  Image image_;
};

// The noise is row-major. Its addresses are left null.
Offsets OffsetsFor(const Maybe& noise, int64_t width) {
  if (!noise) return {};
  Dims shape = noise->spec.shape;
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  return {.image_stride = shape[0] > 1 ? shape[2] * shape[3] : 0,
          .row_stride = shape[2] > 1 ? shape[3] : 0,
          .column_stride = shape[3] > 1 ? 1 : 0,
          .width = width};
}

Offsets WithAddresses(Offsets offsets, const Addresses& at, const Maybe& noise, const Maybe& b) {
  offsets.noise = at.Of(noise);
  offsets.b = at.Of(b);
  return offsets;
}

}  // namespace

Images::Images(const Arguments& arguments, const Layer& layer, Composer& composer)
    : arguments_(arguments),
      planner_(arguments.planner()),
      layer_(layer),
      composer_(composer),
      working_(WorkingType(planner_.backend(), layer.dtype)),
      uses_tensor_cores_(planner_.backend() == Backend::kCuda && working_ != DType::kFloat64 &&
                         (SizeOf(working_) == 2 || planner_.Bool("allow_tf32", false))),
      channels_last_(uses_tensor_cores_ || planner_.backend() == Backend::kCpu) {}

int64_t Images::InnerChannels(Side side) const {
  const int64_t channels = (side == kInputs ? layer_.x : layer_.y)[1];
  const bool pads = uses_tensor_cores_ && layer_.groups == 1;
  return pads ? RoundUp(channels, 16 / SizeOf(working_)) : channels;
}

bool Images::IsChannelsLast(std::string_view name) const {
  const TensorSpec& spec = arguments_.Input(name);
  return LiesChannelsLast(spec) && !spec.SameLayout(Layout(spec.dtype, spec.shape, false));
}

Maybe Images::Read(std::string_view name) {
  if (!arguments_.Has(name)) return {};
  return composer_.Read(arguments_.InputSlot(name),
                        Layout(working_, arguments_.Input(name).shape, IsChannelsLast(name)));
}

Maybe Images::Write(std::string_view name, const Dims& shape, bool channels_last) {
  if (!arguments_.Wants(name)) return {};
  Tensor output =
      composer_.Write(arguments_.OutputSlot(name), Layout(layer_.dtype, shape, channels_last));
  if (output.spec.dtype == working_) return output;
  return undelivered_.emplace_back(New(output.spec.As(working_)), output).first;
}

void Images::Deliver() {
  for (const auto& [image, output] : undelivered_) Convert(image, output);
  undelivered_.clear();
}

void Images::Convert(const Tensor& from, const Tensor& to) {
  composer_.Add([from, to](const Addresses& at, auto&& queue) {
    Copy({from.spec, at.Of(from)}, {to.spec, at.Of(to)}, queue);
  });
}

TensorSpec Images::InnerLayout(int64_t channels, Plane plane) const {
  const Dims shape = {layer_.x[0], channels, plane.height, plane.width};
  ValidateShape("x", shape);
  return Layout(working_, shape, channels_last_);
}

Tensor Images::New(const TensorSpec& layout) { return composer_.Intermediate(layout); }

Tensor Images::NewInner(Side side) {
  const Dims& shape = side == kInputs ? layer_.x : layer_.y;
  return New(InnerLayout(InnerChannels(side), {shape[2], shape[3]}));
}

Maybe Images::IfInner(Side side, const Maybe& image) const {
  if (!image || image->spec.shape[1] != InnerChannels(side)) return {};
  const TensorSpec inner = Layout(working_, image->spec.shape, channels_last_);
  return image->spec.SameLayout(inner) ? image : std::nullopt;
}

// The first image is always given.
Sweep Images::PlanSweep(Side side, std::initializer_list<Maybe> images) {
  Dims shape = Present(*images.begin()).spec.shape;
  planner_.AddCost({.operations = 8 * StepsThrough(shape)});
  int64_t widest = shape[1] = (side == kInputs ? layer_.x : layer_.y)[1];
  bool any_planar = false;
  for (const Maybe& image : images) {
    if (!image) continue;
    widest = std::max(widest, image->spec.shape[1]);
    any_planar |= !LiesChannelsLast(image->spec);
  }
  return SweepOf(planner_.backend() == Backend::kCuda, working_, shape, widest, any_planar);
}

Piecewise Images::ActivationOf(bool activates, bool from_y) const {
  if (!activates) return {};
  Piecewise activation{layer_.activation.alpha, layer_.activation.gain, layer_.activation.clamp};
  // A clamped y holds the bound rounded to its own type.
  VisitType(layer_.dtype, [&]<class T>() {
    if (from_y) activation.clamp = Widen(static_cast<T>(static_cast<Compute<T>>(activation.clamp)));
  });
  return activation;
}

void Images::Blend(BlendStep step, const Tensor& result) {
  std::vector<Term>& terms = step.terms;
  const auto term = [&](size_t index) {
    return index < terms.size() ? std::pair(Maybe(terms[index].image), terms[index].scale)
                                : std::pair(Maybe(), Maybe());
  };
  const auto add = [&](const BlendStep& with, const Tensor& to) {
    const auto [first, first_scale] = term(0);
    const auto [second, second_scale] = term(1);
    const modulated_conv::Blend blend{.sweep = PlanSweep(step.side, {to, first, second, with.y}),
                                      .offsets = OffsetsFor(with.noise, layer_.y[3]),
                                      .activation = ActivationOf(with.activates, !!with.y)};
    const std::array images = {Operand(to), Operand(first), Operand(second), Operand(with.y)};
    const std::array small = {first_scale, second_scale, with.noise, with.b};
    composer_.Add([blend, images, small](const Addresses& at, auto&& queue) {
      Run(modulated_conv::Blend{blend.sweep, images[0].At(at), images[1].At(at), images[2].At(at),
                                images[3].At(at), at.Of(small[0]), at.Of(small[1]),
                                WithAddresses(blend.offsets, at, small[2], small[3]),
                                blend.activation},
          queue);
    });
  };
  while (terms.size() > 2) {
    const Dims& shape = result.spec.shape;
    const Tensor both = New(InnerLayout(InnerChannels(step.side), {shape[2], shape[3]}));
    add({step.side, {}}, both);
    terms.erase(terms.begin());
    terms[0] = {both};
  }
  add(step, result);
}

Sums Images::Spread(const SpreadStep& step) {
  const Sweep sweep =
      PlanSweep(step.side, {step.gradient, step.result, step.echo, step.y, step.other});
  const auto partial_sums = [&](bool wanted, const Dims& shape) {
    return wanted ? Maybe(New(TensorSpec::Contiguous(ComputeType(working_), shape))) : Maybe();
  };
  const Dims by_channel = {sweep.batch, sweep.channels, sweep.runs};
  Sums sums{partial_sums(step.totals, by_channel), partial_sums(step.products, by_channel),
            partial_sums(step.pixel_totals, {sweep.bands, sweep.batch, layer_.y[2], layer_.y[3]})};
  const std::array images = {Operand(step.result), Operand(step.echo), Operand(step.gradient),
                             Operand(step.y), Operand(step.other)};
  const Offsets offsets = OffsetsFor(step.noise, layer_.y[3]);
  const Piecewise activation = ActivationOf(step.activates, true);
  composer_.Add([=](const Addresses& at, auto&& queue) {
    Run(modulated_conv::Spread{sweep, images[0].At(at), images[1].At(at), images[2].At(at),
                               images[3].At(at), images[4].At(at), at.Of(step.scale),
                               at.Of(sums.totals), at.Of(sums.products), at.Of(sums.pixel_totals),
                               WithAddresses(offsets, at, step.noise, step.b), activation},
        queue);
  });
  return sums;
}

Tensor Images::Total(Side side, const std::vector<Term>& terms) {
  const Tensor& first = terms.at(0).image;
  if (terms.size() == 1 && !terms[0].scale && IfInner(side, first)) return first;
  Tensor total = New(InnerLayout(InnerChannels(side), {first.spec.shape[2], first.spec.shape[3]}));
  Blend({side, terms}, total);
  return total;
}

Tensor Images::Resample(const Operator& op, const Filtering& filtering, Attributes attributes,
                        const Tensor& from, const Tensor& into) {
  ByName<Tensor> inputs = {{std::string(op.inputs[0]), from}};
  if (filtering.takes_f) {
    inputs["f"] =
        composer_.Read(arguments_.InputSlot("f"),
                       TensorSpec::Contiguous(ComputeType(working_), arguments_.Input("f").shape));
  }
  return composer_.Call(op, std::move(attributes), inputs, std::string(op.outputs[0]), into);
}

Tensor Images::Filter(const std::optional<Filtering>& filtering, const Tensor& x,
                      const Maybe& into) {
  if (!filtering) return x;
  return Resample(OperatorOf<Upfirdn2d>(), *filtering, filtering->attributes, x,
                  into ? *into : New(InnerLayout(x.spec.shape[1], filtering->out)));
}

Tensor Images::FilterBack(const std::optional<Filtering>& filtering, const Tensor& dy,
                          const Maybe& into) {
  if (!filtering) return dy;
  Attributes attributes = filtering->attributes;
  attributes["size"] = Dims{filtering->in.height, filtering->in.width};
  return Resample(OperatorOf<Upfirdn2dGrad>(), *filtering, attributes, dy,
                  into ? *into : New(InnerLayout(dy.spec.shape[1], filtering->in)));
}

Correlation Images::CorrelationFor(Factor result) const {
  Dims wide = InnerLayout(InnerChannels(kInputs), layer_.in).shape;
  Dims narrow = InnerLayout(InnerChannels(kOutputs), layer_.out).shape;
  if (layer_.transposed) std::swap(wide, narrow);
  const Dims kernel = {narrow[1], wide[1] / layer_.groups, layer_.w[2], layer_.w[3]};
  ValidateShape("w", kernel);
  return {.result = result,
          .dtype = working_,
          .channels_last = channels_last_,
          .allow_tf32 = planner_.Bool("allow_tf32", false) && working_ == DType::kFloat32,
          .deterministic = planner_.Bool("deterministic", false),
          .groups = layer_.groups,
          .stride = layer_.stride,
          .pad_y = layer_.padding.height,
          .pad_x = layer_.padding.width,
          .shapes = {narrow, wide, kernel}};
}

TensorSpec Images::KernelLayout(Factor result) const {
  const Correlation correlation = CorrelationFor(result);
  const Dims& kernel = correlation.shapes[kKernel];
  const Dims grouped = {layer_.groups, kernel[0] / layer_.groups, kernel[1], kernel[2], kernel[3]};
  if (planner_.backend() == Backend::kCpu) return PackedForCpu(correlation, grouped);
  return TensorSpec::WithInnermost(working_, grouped, channels_last_ ? 2 : 4);
}

void Images::Correlate(Factor result, const Tensor& x, const Tensor& y, Tensor kernel) {
  // The CPU wants the kernel transposed for one of the results.
  if (const TensorSpec wanted = KernelLayout(result); !kernel.spec.SameLayout(wanted)) {
    const Tensor repacked = New(wanted);
    Convert(kernel, repacked);
    kernel = repacked;
  }
  const Correlation correlation = CorrelationFor(result);
  const auto cudnn = PlanCorrelation(planner_, correlation);
  const bool is_reference = planner_.backend() == Backend::kReference;
  const std::array tensors = {layer_.transposed ? x : y, layer_.transposed ? y : x, kernel};
  composer_.Add(
      [=]<class Queue>(const Addresses& at, Queue&& queue) {
        const resampled_conv::Factors factors = {at.Of(tensors[kNarrow]), at.Of(tensors[kWide]),
                                                 at.Of(tensors[kKernel])};
        if constexpr (!std::is_same_v<Queue, ThreadPool&>) {
          resampled_conv::Correlate(correlation, cudnn.get(), factors, at.scratch(), queue);
        } else if (is_reference) {
          CorrelateForReference(correlation, factors);
        } else if (correlation.Layout(result).elements() > 0) {
          resampled_conv::Correlate(correlation, factors, queue);
        }
      },
      cudnn ? cudnn->workspace_bytes() : 0);
}

Tensor Images::Convolve(const Tensor& x, const Tensor& kernel, const Maybe& into) {
  Tensor y = into ? *into : New(InnerLayout(InnerChannels(kOutputs), layer_.out));
  Correlate(layer_.transposed ? kWide : kNarrow, x, y, kernel);
  return y;
}

Tensor Images::ConvolveBack(const Tensor& dy, const Tensor& kernel, const Maybe& into) {
  Tensor dx = into ? *into : New(InnerLayout(InnerChannels(kInputs), layer_.in));
  Correlate(layer_.transposed ? kNarrow : kWide, dx, dy, kernel);
  return dx;
}

Tensor Images::KernelGradient(const Tensor& x, const Tensor& dy) {
  Tensor gradient = New(KernelLayout());
  Correlate(kKernel, x, dy, gradient);
  return gradient;
}

}  // namespace outboard::modulated_conv
