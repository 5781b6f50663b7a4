#include "kernels/ops/deform_conv2d/workspace.h"

#include "kernels/core/route.h"
#include "kernels/ops/deform_conv2d/tuning.h"

namespace outboard::deform_conv {
namespace {

int64_t Reserve(Planner& planner, int64_t bytes) {
  const int64_t offset = planner.requirements().workspace_bytes;
  planner.ReserveWorkspace(offset + RoundUp(bytes, kWorkspaceAlignment));
  return offset;
}

Scratch Place(Planner& planner, const TensorSpec& spec) {
  return {spec, Reserve(planner, spec.extent_bytes())};
}

// For each group, a matrix whose rows run along the outputs, or else along the taps and inputs.
TensorSpec WeightMatrices(const Plan& plan, DType dtype, bool along_outputs) {
  const Geometry& g = plan.geometry;
  const int64_t pitch = along_outputs ? plan.output_pitch : plan.column_pitch;
  const Dims by_depth = {g.taps() * g.group_inputs * pitch, 1, pitch, g.group_inputs * pitch};
  const Dims by_output = {g.group_outputs * pitch, pitch, 1, g.group_inputs};
  return {dtype, plan.grouped_weight.shape, along_outputs ? by_depth : by_output};
}

// Rows are padded to a multiple of `pack` elements. The workspace's alignment pads the last.
void PlaceOperands(Planner& planner, Plan& plan, DType dtype, int64_t pack, bool along_outputs) {
  const Geometry& g = plan.geometry;
  plan.column_pitch = RoundUp(g.taps() * g.group_inputs, pack);
  plan.output_pitch = RoundUp(g.group_outputs, pack);
  const Strides weight = Strides::Of(plan.layouts[kWeight]);
  plan.grouped_weight = {
      plan.layouts[kWeight].dtype,
      {g.groups, g.group_outputs, g.group_inputs, g.taps()},
      {g.group_outputs * weight.batch, weight.batch, weight.channel, weight.pixel}};
  const Strides dy = Strides::Of(plan.layouts[kDy]);
  plan.grouped_dy = {plan.dtype,
                     {g.batch, g.groups, g.group_outputs, g.image_pixels()},
                     {dy.batch, g.group_outputs * dy.channel, dy.channel, dy.pixel}};

  const TensorSpec input = TensorSpec::WithInnermost(dtype, plan.layouts[kInput].shape, 1);
  plan.input = Place(planner, input);
  if (plan.ReadsWeight()) plan.weight = Place(planner, WeightMatrices(plan, dtype, along_outputs));
  if (!plan.is_gradient) return;
  const int64_t row = g.groups * plan.output_pitch;
  plan.dy = Place(
      planner, {dtype, plan.grouped_dy.shape, {g.image_pixels() * row, plan.output_pitch, 1, row}});
  if (plan.wants[kInput]) plan.dinput = Place(planner, input.As(ComputeType(dtype)));
}

// Equal slabs of about `most_bytes`, in whole tiles where they are that large.
void CutIntoSlabs(Plan& plan, DType dtype, int64_t most_bytes, int64_t most_pixels, int64_t tile) {
  const int64_t row = plan.geometry.groups * plan.column_pitch;
  const int64_t most = std::clamp<int64_t>(most_bytes / (row * SizeOf(dtype)), 1, most_pixels);
  const int64_t pixels = std::max<int64_t>(plan.geometry.pixels(), 1);
  const int64_t even = CeilDiv(pixels, CeilDiv(pixels, most));
  plan.slab_pixels = std::min(pixels, RoundUp(even, most < tile ? 1 : tile));
  plan.columns.spec = TensorSpec::Contiguous(dtype, {plan.slab_pixels, row});
}

// A product with few tiles is cut along its sum, so that every multiprocessor has work.
void CutIntoParts(Planner& planner, Plan& plan, int64_t rows, int64_t depth) {
  using namespace tuning;
  const Geometry& g = plan.geometry;
  const int64_t tiles =
      g.groups * CeilDiv(rows, kTileRows) * CeilDiv(g.group_outputs, kTileColumns);
  const int64_t wanted =
      std::max<int64_t>(int64_t{plan.card.processors} * kProductBlocks / tiles, 1);
  const int64_t even = CeilDiv(depth, std::max(wanted, CeilDiv(depth, kLongestPart)));
  plan.part_depth = RoundUp(std::max(even, kShortestPart), kStageBytes);
  const int64_t parts = CeilDiv(depth, plan.part_depth);
  if (parts == 1 && !plan.is_gradient) return;
  plan.partials = Place(planner, TensorSpec::Contiguous(ComputeType(plan.dtype),
                                                        {parts, g.groups, rows, g.group_outputs}));
}

}  // namespace

void PlanForCpu(Planner& planner, Plan& plan) {
  const Geometry& g = plan.geometry;
  const DType dtype = ComputeType(plan.dtype);
  PlaceOperands(planner, plan, dtype, 1, !plan.is_gradient);
  if (plan.is_gradient) {
    CutIntoSlabs(plan, dtype, tuning::kCpuSlabBytes, tuning::kCpuSlabPixels, tuning::kCpuTile);
    plan.columns = Place(planner, plan.columns.spec);
  } else {  // Each thread has a slab of its own.
    CutIntoSlabs(plan, dtype, tuning::kCpuTileBytes, tuning::kCpuTile, tuning::kCpuTile);
    planner.AddCost({.scratch_bytes = static_cast<double>(plan.columns.spec.extent_bytes())});
  }
  planner.AddCost({.scratch_bytes = 8 * StepsThrough({tuning::kCpuTile, g.outputs()})});
  if (plan.wants[kWeight])
    plan.dweight = Place(planner, WeightMatrices(plan, DType::kFloat64, true));
}

void PlanForCuda(Planner& planner, Plan& plan, bool deterministic) {
  const Geometry& g = plan.geometry;
  plan.card = CurrentCard();
  planner.NameKernel("im2col");
  constexpr int64_t kPackBytes = 16;
  PlaceOperands(planner, plan, plan.dtype, kPackBytes / SizeOf(plan.dtype), plan.is_gradient);
  CutIntoSlabs(plan, plan.dtype, plan.card.processors * tuning::kSlabBytesPerProcessor,
               INT32_MAX / 2, tuning::kTileRows);
  plan.columns = Place(planner, plan.columns.spec);
  const int64_t depth = g.taps() * g.group_inputs;
  if (!plan.is_gradient) return CutIntoParts(planner, plan, plan.slab_pixels, depth);
  const bool needs_both = plan.WantsColumnGradient() && plan.wants[kWeight];
  plan.dcolumns = needs_both ? Place(planner, plan.columns.spec) : plan.columns;
  if (plan.wants[kWeight]) {
    CutIntoParts(planner, plan, depth, plan.slab_pixels);
    if (plan.slab_pixels < g.pixels()) {
      plan.dweight = Place(
          planner, TensorSpec::Contiguous(DType::kFloat64, {g.groups, depth, g.group_outputs}));
    }
  }
  if (plan.wants[kBias]) {
    const Dims shape = {g.outputs(), CeilDiv(g.pixels(), tuning::kBiasPixels)};
    plan.bias_partials = Place(planner, TensorSpec::Contiguous(ComputeType(plan.dtype), shape));
  }
  plan.is_exact = deterministic && plan.wants[kInput];
  if (plan.is_exact) {
    plan.exact = ExactLayout::For(plan.input.spec.elements(),
                                  std::min(g.image_pixels(), g.pixels()) * g.taps(), plan.dtype);
    plan.exact_offset = Reserve(planner, plan.exact.bytes());
  }
}

}  // namespace outboard::deform_conv
