#include "kernels/core/planner.h"
#include "kernels/ops/filtered_snake/tiling.h"

namespace outboard::snake {
namespace {

constexpr int64_t kLongestRow = 1 << 30;

void PlanSignal(const Planner& planner, Plan& plan) {
  const TensorSpec& x = planner.Input(kX);
  if (x.rank() != 3 || x.shape[2] > kLongestRow) {
    throw InvalidArgument("x", "has shape ", ToString(x.shape),
                          "; pass [batch, channels, samples], with up to 2^30 samples");
  }
  plan.dtype = x.dtype;
  plan.batch = x.shape[0];
  plan.channels = x.shape[1];
  plan.length = static_cast<int>(x.shape[2]);
}

void PlanParameter(Planner& planner, int slot, Plan& plan) {
  const TensorSpec& given = planner.CompanionOf(slot, plan.dtype);
  if (given.shape != Dims{plan.channels}) {
    throw InvalidArgument(FilteredSnake::kInputs[slot], "has shape ", ToString(given.shape),
                          "; pass [", plan.channels, "], a value for each channel of x");
  }
  const auto layout = TensorSpec::Contiguous(given.dtype, given.shape);
  plan.wide[slot] = given.dtype != plan.dtype;
  planner.Read(slot, layout);
  if (planner.Wants(slot)) planner.Write(slot, layout);
}

// Returns its taps.
int PlanFilter(Planner& planner, int slot, Plan& plan) {
  const TensorSpec& given = planner.Input(slot);
  const int64_t taps = given.elements();
  if ((given.shape != Dims{taps} && given.shape != Dims{1, 1, taps}) || taps % 2 != 0 || taps < 2 ||
      taps > kMostTaps) {
    throw InvalidArgument(FilteredSnake::kInputs[slot], "has shape ", ToString(given.shape),
                          "; pass [taps] or [1, 1, taps], with an even number of taps from 2 to ",
                          kMostTaps);
  }
  plan.wide[slot] = given.dtype != plan.dtype;
  const DType dtype = plan.wide[slot] ? ComputeType(plan.dtype) : plan.dtype;
  planner.Read(slot, TensorSpec::Contiguous(dtype, given.shape));
  return static_cast<int>(taps);
}

Plan PlanFor(Planner& planner, bool is_gradient) {
  Plan plan{.is_gradient = is_gradient, .logscale = planner.Bool("logscale", false)};
  PlanSignal(planner, plan);
  for (const int slot : {kAlpha, kBeta}) PlanParameter(planner, slot, plan);
  plan.taps = PlanFilter(planner, kFu, plan);
  if (const int taps = PlanFilter(planner, kFd, plan); taps != plan.taps)
    throw InvalidArgument("fd", "has ", taps, " taps; give it as many as fu, ", plan.taps);

  const auto signal = TensorSpec::Contiguous(plan.dtype, planner.Input(kX).shape);
  const bool has_sums = planner.Wants(kAlpha) || planner.Wants(kBeta);
  const Access access = has_sums ? Access::kAny : Access::kByBatch;
  planner.Read(kX, signal, access);
  if (is_gradient) {
    planner.InputLike(kDy, signal);
    planner.Read(kDy, signal, access);
  }
  if (planner.Wants(kResult)) planner.Write(kResult, signal, access);
  planner.AddCost(
      {.operations = StepsThrough(signal.shape) * (3 * plan.taps + 64), .filter_taps = plan.taps});

  const bool on_gpu = planner.backend() == Backend::kCuda;
  if (has_sums) {
    const int pieces = on_gpu ? TilesPerRow(plan) : CeilDiv(plan.length, tuning::kSamplesPerPiece);
    planner.ReserveWorkspace(2 * plan.rows() * pieces * SizeOf(ComputeType(plan.dtype)));
  }
  const bool is_usual = plan.taps == tuning::kUsualTaps && plan.dtype != DType::kFloat64;
  planner.NameKernel(on_gpu && is_usual ? "unrolled" : "tiled");
  return plan;
}

}  // namespace
}  // namespace outboard::snake

namespace outboard {

snake::Plan FilteredSnake::MakePlan(Planner& planner) { return snake::PlanFor(planner, false); }

snake::Plan FilteredSnakeGrad::MakePlan(Planner& planner) { return snake::PlanFor(planner, true); }

}  // namespace outboard
