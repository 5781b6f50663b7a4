#include "kernels/core/long_sums.h"
#include "kernels/core/planner.h"
#include "kernels/cuda/card.h"
#include "kernels/ops/ms_deform_attn/launch.h"
#include "kernels/ops/ms_deform_attn/task.h"

namespace outboard::ms_deform_attn {
namespace {

// The kernels keep the sizes within one batch element in 32 bits, as bytes too.
constexpr int64_t kMostInRow = 1 << 27;
constexpr int64_t kMostQueries = 1 << 30;

void Limit(std::string_view field, double count, int64_t most, std::string_view of_what) {
  if (count > static_cast<double>(most))
    throw OutOfRange(field, "has more than ", most, " ", of_what, "; split the call");
}

Sizes ReadSizes(const Planner& planner) {
  const Dims& value = planner.Input(kValue).shape;
  if (value.size() != 4) {
    throw InvalidArgument("value", "has shape ", ToString(value),
                          "; pass [batch, pixels, heads, channels]");
  }
  const Dims& places = planner.Input(kLocations).shape;
  if (places.size() != 6 || places[0] != value[0] || places[2] != value[2] || places[5] != 2) {
    throw InvalidArgument("sampling_locations", "has shape ", ToString(places), " but value has ",
                          ToString(value), "; pass [", value[0], ", queries, ", value[2],
                          ", levels, points, 2]");
  }
  Limit("value", StepsThrough({value[1]}), kMostPixels, "pixels");
  Limit("value", StepsThrough({value[2], value[3]}), kMostInRow, "channels in all heads");
  Limit("sampling_locations", StepsThrough({places[1]}), kMostQueries, "queries");
  Limit("sampling_locations", StepsThrough({places[3], places[4]}), kMostInRow, "samples a head");
  const auto narrow = [](int64_t size) { return static_cast<int>(size); };
  return {.batch = value[0],
          .pixels = narrow(value[1]),
          .heads = narrow(value[2]),
          .channels = narrow(value[3]),
          .queries = narrow(places[1]),
          .levels = narrow(places[3]),
          .points = narrow(places[4])};
}

// Returns whether it holds int64.
bool ReadTable(Planner& planner, int slot, const Dims& shape) {
  const TensorSpec& table = planner.AnyInput(slot);
  if ((table.dtype != DType::kInt64 && table.dtype != DType::kInt32) || table.shape != shape) {
    throw InvalidArgument(MsDeformAttn::kInputs[slot], "is ", table.dtype, " ",
                          ToString(table.shape), " but sampling_locations has ", shape[0],
                          " levels; pass int64 or int32 ", ToString(shape));
  }
  planner.Read(slot, TensorSpec::Contiguous(table.dtype, shape));
  return table.dtype == DType::kInt64;
}

void PlanSummation(Planner& planner, Plan& plan, bool deterministic) {
  const Sizes& sizes = plan.sizes;
  const int64_t count = plan.ValueAs(plan.dtype).elements();
  if (planner.backend() == Backend::kCuda && deterministic) {
    // Levels may overlap, so every sample can have a tap on one pixel.
    const int64_t terms = int64_t{sizes.queries} * sizes.levels * sizes.points;
    plan.exact = ExactLayout::For(count, terms, plan.dtype);
    planner.ReserveWorkspace(plan.exact->bytes());
  } else if (planner.backend() != Backend::kReference && SizeOf(plan.dtype) == 2) {
    planner.ReserveWorkspace(count * SizeOf(DType::kFloat32));
  }
}

void PlanCuda(Planner& planner, Plan& plan) {
  const Sizes& sizes = plan.sizes;
  const int64_t terms =
      plan.gradient ? sizes.channels / kLanesPerRow : int64_t{kTaps} * sizes.levels * sizes.points;
  plan.packed = plan.dtype != DType::kFloat64 && sizes.channels % kPackedChannels == 0 &&
                terms <= kLongestFloatSum;
  if (plan.packed) planner.NameKernel("packed");
  plan.capability = CurrentCard().capability;
  // No tensors that fit a GPU exceed these.
  Limit("sampling_locations", StepsThrough(GatheringBlocks(plan)), INT32_MAX, "blocks of work");
  if (plan.gradient)
    Limit("sampling_locations", StepsThrough(ScatteringBlocks(plan)), INT32_MAX, "blocks of work");
}

Plan PlanCall(Planner& planner, bool gradient) {
  Plan plan = {.gradient = gradient, .sizes = ReadSizes(planner)};
  const Sizes& sizes = plan.sizes;
  plan.dtype = planner.Input(kValue).dtype;
  plan.wide_shapes = ReadTable(planner, kShapes, {sizes.levels, 2});
  plan.wide_starts = ReadTable(planner, kStarts, {sizes.levels});
  const bool deterministic = planner.Bool("deterministic", false);

  const TensorSpec value = plan.ValueAs(plan.dtype);
  const auto locations = TensorSpec::Contiguous(planner.CompanionOf(kLocations, plan.dtype).dtype,
                                                planner.Input(kLocations).shape);
  const auto weights = TensorSpec::Contiguous(planner.CompanionOf(kWeights, plan.dtype).dtype,
                                              {locations.shape.begin(), locations.shape.end() - 1});
  planner.InputLike(kWeights, weights);
  plan.wide_locations = locations.dtype != plan.dtype;
  plan.wide_weights = weights.dtype != plan.dtype;
  const Dims y_shape = {sizes.batch, sizes.queries, int64_t{sizes.heads} * sizes.channels};
  ValidateShape("y", y_shape);
  const auto y = TensorSpec::Contiguous(plan.dtype, y_shape);

  const Access access = gradient ? Access::kAny : Access::kByBatch;
  // The gradient for value depends only on its shape.
  if (!gradient || planner.Wants(kForLocations) || planner.Wants(kForWeights))
    planner.Read(kValue, value, access);
  planner.Read(kLocations, locations, access);
  planner.Read(kWeights, weights, access);
  if (gradient) {
    planner.InputLike(kDy, y);
    planner.Read(kDy, y);
    if (planner.Wants(kForValue)) {
      planner.Write(kForValue, value);
      PlanSummation(planner, plan, deterministic);
    }
    if (planner.Wants(kForLocations)) planner.Write(kForLocations, locations);
    if (planner.Wants(kForWeights)) planner.Write(kForWeights, weights);
  } else {
    planner.Write(0, y, access);
  }
  const double taps = kTaps * StepsThrough(weights.shape);
  planner.AddCost({.operations = taps * (sizes.channels + 1) * (gradient ? 2 : 1),
                   .scratch_bytes = 2 * sizeof(Level) * static_cast<double>(sizes.levels)});
  if (planner.backend() == Backend::kCuda) PlanCuda(planner, plan);
  return plan;
}

}  // namespace
}  // namespace outboard::ms_deform_attn

namespace outboard {

ms_deform_attn::Plan MsDeformAttn::MakePlan(Planner& planner) {
  return ms_deform_attn::PlanCall(planner, /*gradient=*/false);
}

ms_deform_attn::Plan MsDeformAttnGrad::MakePlan(Planner& planner) {
  return ms_deform_attn::PlanCall(planner, /*gradient=*/true);
}

}  // namespace outboard
