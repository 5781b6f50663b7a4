#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/core/numeric.h"
#include "kernels/core/planner.h"
#include "kernels/ops/bias_act/bias_act.h"
#include "kernels/ops/bias_act/tuning.h"

namespace outboard::bias_act {
namespace {

constexpr auto kActNames =
    NameList("linear", "relu", "lrelu", "tanh", "sigmoid", "elu", "selu", "softplus", "swish");

bool IsPiecewiseLinear(Act act) { return act <= Act::kLrelu; }

bool IsScaling(const Plan& plan) { return plan.act == Act::kLinear && !plan.clamped; }

// Checks a vector along `dim` and takes the channel geometry from it. Returns whether its type is
// wider than the data's.
bool PlanVector(Planner& planner, int slot, std::string_view name, const TensorSpec& layout,
                Plan& plan) {
  if (!planner.Has(slot)) return false;
  const int64_t dim = planner.Int("dim", 1);
  if (dim < 0 || dim >= layout.rank()) {
    throw InvalidArgument("dim", "is ", dim, " but the data has shape ", ToString(layout.shape),
                          "; give the index, from 0, of the axis that ", name, " runs along");
  }
  const TensorSpec& vector = planner.CompanionOf(slot, layout.dtype);
  plan.channels = layout.shape[dim];
  if (vector.shape != Dims{plan.channels}) {
    throw InvalidArgument(name, "has shape ", ToString(vector.shape), " but axis ", dim, " of ",
                          ToString(layout.shape), " needs [", plan.channels,
                          "]; change its length or dim");
  }
  if (plan.channels > 1) {
    plan.inner = layout.strides[dim];
    plan.logical_inner = TensorSpec::Contiguous(layout.dtype, layout.shape).strides[dim];
  }
  planner.Read(slot, TensorSpec::Contiguous(vector.dtype, vector.shape));
  return vector.dtype != layout.dtype;
}

Partition ByRows(const Plan& plan, int64_t pack, bool sums) {
  Partition rows;
  // A row that starts inside a pack can touch one more.
  const bool aligned = plan.inner % pack == 0 || plan.inner == plan.elements;
  rows.packs_per_row = CeilDiv(plan.inner + (aligned ? 0 : pack - 1), pack);
  rows.steps = plan.elements / (plan.channels * plan.inner) * rows.packs_per_row;
  const int64_t single_block =
      tuning::kSingleBlockPacks * (plan.channels >= tuning::kManyChannels ? 2 : 1);
  rows.steps_per_block = sums && rows.steps <= single_block
                             ? rows.steps
                             : int64_t{tuning::kThreads} * tuning::kPacksInFlight;
  rows.splits = CeilDiv(rows.steps, rows.steps_per_block);
  rows.partials = rows.splits;
  return rows;
}

Partition ByColumns(const Plan& plan, int64_t pack, bool sums) {
  Partition columns{.by_rows = false};
  // The shortest row that holds whole packs and after which the channels repeat.
  const int64_t period = std::lcm(plan.channels * plan.inner, pack);
  columns.packs_per_row = period / pack;
  columns.steps = CeilDiv(plan.elements, period);
  const bool few_rows = columns.steps <= tuning::kFewRows;
  columns.block_width = static_cast<int>(
      std::min<int64_t>(columns.packs_per_row, few_rows ? tuning::kNarrowBlock : 32));
  columns.steps_per_block = tuning::kThreads / columns.block_width *
                            (sums ? tuning::kSummedRowsPerThread : tuning::kPacksInFlight);
  columns.splits = CeilDiv(columns.steps, columns.steps_per_block);
  columns.partials = columns.splits * (period / plan.channels);
  return columns;
}

Partition PartitionFor(const Plan& plan, bool sums) {
  const int64_t pack = 16 / SizeOf(plan.dtype);
  const int64_t row_packs = plan.inner / pack;
  const bool short_rows_suit = plan.inner % pack == 0 && row_packs >= tuning::kShortRowPacks &&
                               plan.elements / plan.channels / pack >= tuning::kFewestChannelPacks;
  const bool by_rows = plan.channels == 1 || row_packs >= tuning::kLongRowPacks || short_rows_suit;
  return by_rows ? ByRows(plan, pack, sums) : ByColumns(plan, pack, sums);
}

// Completes `plan` for elementwise `streams`, the first of which decides the layout.
Plan PlanTensors(Planner& planner, Plan plan, std::initializer_list<int> streams) {
  const TensorSpec layout = planner.Input(*streams.begin()).Densified();
  for (const int slot : streams) {
    planner.InputLike(slot, layout);
    planner.Read(slot, layout, Access::kStreamed);
  }
  planner.Write(kResult, layout, Access::kStreamed);
  plan.dtype = layout.dtype;
  plan.elements = plan.inner = plan.logical_inner = layout.elements();
  plan.wide_bias = PlanVector(planner, kB, "b", layout, plan);
  if (plan.order > 0) {
    plan.wide_tangent =
        PlanVector(planner, kTangent, plan.order == 1 ? "dy_bias" : "vb", layout, plan);
  }
  const bool sums = planner.Wants(kSums);
  if (sums) planner.Write(kSums, TensorSpec::Contiguous(planner.Input(kB).dtype, {plan.channels}));

  if (planner.backend() == Backend::kCuda && plan.elements > 0) {
    plan.partition = PartitionFor(plan, sums);
    planner.NameKernel(plan.partition.by_rows ? "rows" : "columns");
    if (sums && plan.partition.partials > 1) {
      planner.ReserveWorkspace(plan.channels * plan.partition.partials *
                               SizeOf(ComputeType(plan.dtype)));
    }
  }
  return plan;
}

}  // namespace

Plan ReadActivation(const Planner& planner, int order) {
  Plan plan;
  plan.order = order;
  plan.act = planner.Choice<Act>("act", kActNames);
  plan.alpha = planner.Finite("alpha", 0.2);
  if (plan.act != Act::kLrelu) plan.alpha = plan.act == Act::kLinear ? 1 : 0;
  const bool rectifies =
      plan.act == Act::kRelu || plan.act == Act::kLrelu || plan.act == Act::kSwish;
  plan.gain = planner.Finite("gain", rectifies ? std::numbers::sqrt2 : 1);
  plan.clamp = planner.Bound("clamp");
  plan.clamped = std::isfinite(plan.clamp);
  return plan;
}

}  // namespace outboard::bias_act

namespace outboard {

using namespace bias_act;

bias_act::Plan BiasAct::MakePlan(Planner& planner) {
  Plan plan = ReadActivation(planner, 0);
  plan.formula = IsPiecewiseLinear(plan.act) ? Formula::kPiecewiseValue : Formula::kSmoothValue;
  if (IsScaling(plan)) plan.formula = Formula::kScale;
  return PlanTensors(planner, plan, {kX});
}

bias_act::Plan BiasActGrad::MakePlan(Planner& planner) {
  Plan plan = ReadActivation(planner, 1);
  if (IsScaling(plan)) return PlanTensors(planner, plan, {kDy});
  if (planner.Has(kX) || !planner.Has(kExtra)) {
    plan.formula = Formula::kSlopeFromX;
    return PlanTensors(planner, plan, {kX, kDy});
  }
  if (!IsPiecewiseLinear(plan.act) || plan.alpha < 0) {
    throw InvalidArgument("y", "does not determine the gradient of this ",
                          kActNames[static_cast<int>(plan.act)], "; pass x and b instead");
  }
  plan.formula = Formula::kSlopeFromY;
  // A clamped y holds the bound rounded to its own type.
  VisitType(planner.Input(kExtra).dtype, [&]<class T>() {
    plan.clamp = Widen(static_cast<T>(static_cast<Compute<T>>(plan.clamp)));
  });
  return PlanTensors(planner, plan, {kExtra, kDy});
}

bias_act::Plan BiasActGrad2::MakePlan(Planner& planner) {
  Plan plan = ReadActivation(planner, 2);
  plan.formula = Formula::kCurvature;
  return PlanTensors(planner, plan, {kX, kDy, kExtra});
}

}  // namespace outboard
