#include <algorithm>
#include <utility>

#include "kernels/core/planner.h"
#include "kernels/upfirdn2d/upfirdn2d.h"
#include "kernels/upfirdn2d/variant.h"

namespace outboard::upfirdn2d {
namespace {

// Returns {x, y}.
std::pair<int64_t, int64_t> ReadFactors(const Planner& planner, std::string_view name) {
  const Dims factors = planner.Ints(name, {1});
  if (factors.empty() || factors.size() > 2 || std::ranges::min(factors) < 1) {
    throw InvalidArgument(name, "is ", ToString(factors), "; give one factor from 1 up, or [x, y]");
  }
  if (std::ranges::max(factors) > INT32_MAX) {
    throw OutOfRange(name, "is ", ToString(factors), "; give factors below 2^31");
  }
  return {factors.front(), factors.back()};
}

// Returns {x before, x after, y before, y after}.
Dims ReadPadding(const Planner& planner) {
  Dims pads = planner.Ints("padding", {0});
  if (pads.size() != 1 && pads.size() != 2 && pads.size() != 4) {
    throw InvalidArgument("padding", "is ", ToString(pads),
                          "; give one integer, [x, y] or [x_before, x_after, y_before, y_after]");
  }
  if (std::ranges::min(pads) < -kMaxElements || std::ranges::max(pads) > kMaxElements) {
    throw OutOfRange("padding", "is ", ToString(pads), "; keep it within 2^48 of zero");
  }
  return pads.size() == 4 ? pads : Dims{pads.front(), pads.front(), pads.back(), pads.back()};
}

void ReadFilter(Planner& planner, Plan& plan) {
  if (!planner.Has(kFilter)) return;
  const TensorSpec& filter = planner.Input(kFilter);
  if (filter.rank() < 1 || filter.rank() > 2 || filter.elements() == 0) {
    throw InvalidArgument("f", "has shape ", ToString(filter.shape),
                          "; pass [taps] or [height, width], with at least one tap");
  }
  plan.separable = filter.rank() == 1;
  plan.y.taps = filter.shape.front();
  plan.x.taps = filter.shape.back();
  planner.Read(kFilter, TensorSpec::Contiguous(ComputeType(plan.dtype), filter.shape));
}

void SetOutputSize(Axis& axis, int64_t before, int64_t after, std::string_view field,
                   std::string_view unit) {
  if (axis.in > kMaxElements / axis.up) {
    throw OutOfRange("up", axis.up, " times ", axis.in, " ", unit,
                     " exceeds 2^48; use a smaller factor");
  }
  const int64_t padded = axis.in * axis.up + before + after;
  if (padded < axis.taps) {
    throw InvalidArgument(field, "(", before, ", ", after, ") leaves ", padded, " ", unit,
                          " for a ", axis.taps, "-tap filter; add at least ", axis.taps - padded,
                          " to the padding or shorten the filter");
  }
  axis.pad = before;
  axis.out = (padded - axis.taps) / axis.down + 1;
}

const TensorSpec& ReadImage(const Planner& planner, std::string_view name) {
  const TensorSpec& image = planner.Input(kImage);
  if (image.rank() != 4) {
    throw InvalidArgument(name, "has shape ", ToString(image.shape),
                          "; reshape it to [batch, channels, height, width]");
  }
  return image;
}

Plan PlanForward(Planner& planner, DType dtype, int64_t height, int64_t width) {
  Plan plan;
  plan.dtype = dtype;
  plan.flip = planner.Bool("flip_filter", false);
  plan.gain = planner.Finite("gain", 1);
  plan.y.in = height;
  plan.x.in = width;
  std::tie(plan.x.up, plan.y.up) = ReadFactors(planner, "up");
  std::tie(plan.x.down, plan.y.down) = ReadFactors(planner, "down");
  ReadFilter(planner, plan);
  const Dims pads = ReadPadding(planner);
  SetOutputSize(plan.x, pads[0], pads[1], "padding.x", "columns");
  SetOutputSize(plan.y, pads[2], pads[3], "padding.y", "rows");
  return plan;
}

Axis Adjoint(const Axis& axis) {
  return {.in = axis.out,
          .out = axis.in,
          .taps = axis.taps,
          .up = axis.down,
          .down = axis.up,
          .pad = axis.taps - 1 - axis.pad};
}

// The output has the input's layout.
Plan PlanLayout(Planner& planner, Plan plan, const TensorSpec& image, std::string_view output) {
  const Dims out_shape = {image.shape[0], image.shape[1], plan.y.out, plan.x.out};
  ValidateShape(output, out_shape);
  const bool channels_last =
      planner.backend() != Backend::kReference &&
      !image.SameLayout(TensorSpec::Contiguous(plan.dtype, image.shape)) &&
      image.SameLayout(TensorSpec::WithInnermost(plan.dtype, image.shape, 1));
  plan.lanes = channels_last ? image.shape[1] : 1;
  plan.images = image.shape[0] * (channels_last ? 1 : image.shape[1]);
  if (planner.backend() == Backend::kCuda && plan.x.out > 0 && plan.y.out > 0) ChooseVariant(plan);
  if (plan.variant >= 0) planner.NameKernel(channels_last ? "channels_last" : "tiled");
  const int innermost = channels_last ? 1 : 3;
  const bool tiled = plan.variant >= 0 && !channels_last;
  planner.Read(kImage, TensorSpec::WithInnermost(plan.dtype, image.shape, innermost),
               tiled ? Access::kStreamed : Access::kAny);
  planner.Write(0, TensorSpec::WithInnermost(plan.dtype, out_shape, innermost), Access::kStreamed);
  return plan;
}

}  // namespace
}  // namespace outboard::upfirdn2d

namespace outboard {

using namespace upfirdn2d;

upfirdn2d::Plan Upfirdn2d::MakePlan(Planner& planner) {
  const TensorSpec& x = ReadImage(planner, "x");
  return PlanLayout(planner, PlanForward(planner, x.dtype, x.shape[2], x.shape[3]), x, "y");
}

upfirdn2d::Plan Upfirdn2dGrad::MakePlan(Planner& planner) {
  const TensorSpec& dy = ReadImage(planner, "dy");
  const Dims size = planner.Ints("size", {});
  if (size.size() != 2) {
    throw InvalidArgument("size", "is ", ToString(size), "; give x's [height, width]");
  }
  ValidateShape("size", size);
  Plan plan = PlanForward(planner, dy.dtype, size[0], size[1]);
  planner.InputLike(kImage, {dy.dtype, {dy.shape[0], dy.shape[1], plan.y.out, plan.x.out}, {}});
  plan.x = Adjoint(plan.x);
  plan.y = Adjoint(plan.y);
  plan.flip = !plan.flip;
  return PlanLayout(planner, plan, dy, "dx");
}

}  // namespace outboard
