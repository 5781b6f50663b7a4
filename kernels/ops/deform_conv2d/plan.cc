#include <algorithm>

#include "kernels/core/planner.h"
#include "kernels/ops/deform_conv2d/deform_conv2d.h"
#include "kernels/ops/deform_conv2d/workspace.h"
#include "kernels/ops/upfirdn2d/geometry.h"

namespace outboard::deform_conv {
namespace {

// For attributes, and for a pixel's columns and outputs, which CUDA counts in 32 bits.
constexpr int64_t kLargest = 1 << 26;

// Returns {y, x}.
Dims ReadPair(const Planner& planner, std::string_view name, int64_t least) {
  const Dims pair = planner.Ints(name, {least});
  const auto allowed = [&](int64_t value) { return value >= least && value <= kLargest; };
  if (pair.empty() || pair.size() > 2 || !std::ranges::all_of(pair, allowed)) {
    throw InvalidArgument(name, "is ", Printable(ToString(pair)), "; give one integer from ", least,
                          " to ", kLargest, ", or two for height and width");
  }
  return {pair.front(), pair.back()};
}

void ReadChannels(const TensorSpec& input, const TensorSpec& weight, Geometry& geometry) {
  if (input.rank() != 4 || input.shape[1] == 0) {
    throw InvalidArgument("input", "has shape ", ToString(input.shape),
                          "; pass [batch, channels, height, width], with at least one channel");
  }
  geometry.batch = input.shape[0];
  geometry.channels = input.shape[1];
  if (weight.rank() != 4 || weight.elements() == 0 || geometry.channels % weight.shape[1] != 0 ||
      weight.shape[0] % (geometry.channels / weight.shape[1]) != 0) {
    throw InvalidArgument("weight", "has shape ", ToString(weight.shape), "; pass [outputs, ",
                          geometry.channels,
                          " / groups, height, width], where the groups divide the outputs");
  }
  geometry.group_inputs = weight.shape[1];
  geometry.groups = geometry.channels / geometry.group_inputs;
  geometry.group_outputs = weight.shape[0] / geometry.groups;
  if (weight.shape[0] > kLargest || weight.elements() / geometry.group_outputs > kLargest) {
    throw InvalidArgument("weight", "has shape ", ToString(weight.shape), "; use at most ",
                          kLargest, " outputs, and as many channels times taps");
  }
}

void ReadAxes(const Planner& planner, const TensorSpec& input, const TensorSpec& weight,
              Geometry& geometry) {
  const Dims stride = ReadPair(planner, "stride", 1);
  const Dims padding = ReadPair(planner, "padding", 0);
  const Dims dilation = ReadPair(planner, "dilation", 1);
  for (const int d : {0, 1}) {
    const int64_t padded = input.shape[2 + d] + 2 * padding[d];
    const int64_t reach = (weight.shape[2 + d] - 1) * dilation[d] + 1;
    if (padded < reach) {
      throw InvalidArgument("padding", padding[d], " leaves ", padded,
                            d == 0 ? " rows" : " columns", " for taps that span ", reach,
                            "; pad more, or use a smaller kernel or dilation");
    }
    (d == 0 ? geometry.y : geometry.x) = {.size = input.shape[2 + d],
                                          .outputs = (padded - reach) / stride[d] + 1,
                                          .taps = weight.shape[2 + d],
                                          .stride = stride[d],
                                          .padding = padding[d],
                                          .dilation = dilation[d]};
  }
}

void ReadOffsetGroups(const TensorSpec& offset, Geometry& geometry) {
  const int64_t pairs = 2 * geometry.taps();
  const int64_t groups = offset.rank() == 4 ? offset.shape[1] / pairs : 0;
  const Dims expected = {geometry.batch, groups * pairs, geometry.y.outputs, geometry.x.outputs};
  if (groups == 0 || offset.shape != expected || geometry.channels % groups != 0) {
    throw InvalidArgument("offset", "has shape ", ToString(offset.shape), "; pass [",
                          geometry.batch, ", ", pairs, " * groups, ", expected[2], ", ",
                          expected[3], "], where the groups divide the input's ", geometry.channels,
                          " channels");
  }
  geometry.offset_groups = groups;
  geometry.point_channels = geometry.channels / groups;
}

TensorSpec DenseLike(const Planner& planner, const TensorSpec& image) {
  return TensorSpec::WithInnermost(image.dtype, image.shape,
                                   upfirdn2d::IsChannelsLast(planner, image) ? 1 : 3);
}

Plan ReadArguments(const Planner& planner, bool is_gradient) {
  Plan plan;
  plan.is_gradient = is_gradient;
  Geometry& geometry = plan.geometry;
  const TensorSpec& input = planner.Input(kInput);
  plan.dtype = input.dtype;
  const TensorSpec& weight = planner.CompanionOf(kWeight, plan.dtype);
  const TensorSpec& offset = planner.CompanionOf(kOffset, plan.dtype);
  ReadChannels(input, weight, geometry);
  ReadAxes(planner, input, weight, geometry);
  ReadOffsetGroups(offset, geometry);
  geometry.edge = planner.Choice<Edge>("edge", NameList("taps", "open"));
  for (const int slot : {kInput, kOffset, kWeight})
    plan.layouts[slot] = DenseLike(planner, planner.Input(slot));

  const auto companion = [&](int slot, const Dims& shape) {
    return planner.InputLike(slot, {planner.CompanionOf(slot, plan.dtype).dtype, shape, {}});
  };
  Dims shape = {geometry.batch, geometry.points(), geometry.y.outputs, geometry.x.outputs};
  plan.has_mask = planner.Has(kMask);
  if (plan.has_mask) plan.layouts[kMask] = DenseLike(planner, companion(kMask, shape));
  shape[1] = geometry.outputs();
  plan.has_bias = planner.Has(kBias);
  if (plan.has_bias)
    plan.layouts[kBias] = TensorSpec::Contiguous(companion(kBias, {shape[1]}).dtype, {shape[1]});

  ValidateShape("y", shape);
  TensorSpec& y = plan.layouts[kDy] = TensorSpec::WithInnermost(
      plan.dtype, shape, upfirdn2d::IsChannelsLast(planner, input) ? 1 : 3);
  if (is_gradient) y = DenseLike(planner, planner.InputLike(kDy, y));
  return plan;
}

Plan PlanCall(Planner& planner, bool is_gradient) {
  Plan plan = ReadArguments(planner, is_gradient);
  const bool deterministic = planner.Bool("deterministic", false);
  for (const int slot : {kInput, kOffset, kWeight, kBias, kMask}) {
    if (!planner.Has(slot)) continue;
    const bool by_batch = !is_gradient && slot != kWeight && slot != kBias;
    planner.Read(slot, plan.layouts[slot], by_batch ? Access::kByBatch : Access::kAny);
    plan.wants[slot] = is_gradient && planner.Wants(slot);
    if (plan.wants[slot]) planner.Write(slot, plan.layouts[slot]);
  }
  if (is_gradient) {
    planner.Read(kDy, plan.layouts[kDy]);
  } else {
    planner.Write(0, plan.layouts[kDy], Access::kByBatch);
  }

  const Geometry& g = plan.geometry;
  constexpr int64_t kOperationsToSample = 8;
  planner.AddCost(
      {.operations = StepsThrough({g.pixels(), g.taps(), g.channels,
                                   g.group_outputs + kOperationsToSample, is_gradient ? 2 : 1})});
  if (planner.backend() == Backend::kCpu) PlanForCpu(planner, plan);
  if (planner.backend() == Backend::kCuda) PlanForCuda(planner, plan, deterministic);
  return plan;
}

}  // namespace
}  // namespace outboard::deform_conv

namespace outboard {

deform_conv::Plan DeformConv2d::MakePlan(Planner& planner) {
  return deform_conv::PlanCall(planner, false);
}

deform_conv::Plan DeformConv2dGrad::MakePlan(Planner& planner) {
  return deform_conv::PlanCall(planner, true);
}

}  // namespace outboard
