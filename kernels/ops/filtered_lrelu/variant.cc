#include "kernels/ops/filtered_lrelu/variant.h"

#include <algorithm>
#include <ranges>

#include "kernels/core/planner.h"
#include "kernels/ops/filtered_lrelu/march/layout.h"
#include "kernels/ops/filtered_lrelu/polyphase/layout.h"
#include "kernels/ops/filtered_lrelu/tuning.h"

namespace outboard::filtered_lrelu {
namespace {

bool IsPointwise(const Plan& plan) {
  return std::ranges::all_of(std::array{plan.up.x, plan.up.y, plan.down.x, plan.down.y},
                             [](const auto& axis) {
                               return axis.taps == 1 && axis.up == 1 && axis.down == 1 &&
                                      axis.pad == 0 && axis.in == axis.out;
                             });
}

// Keeps the tensor-core kernel's 32-bit arithmetic exact.
bool IsModest(const Plan& plan) {
  constexpr int64_t kLongest = 1 << 22;
  return std::ranges::all_of(
      std::array{plan.up.x, plan.up.y, plan.down.x, plan.down.y}, [&](const auto& axis) {
        const int64_t row = std::max(axis.in, axis.out) * (plan.channels_last ? plan.channels : 1);
        return std::max({axis.in, axis.out, std::abs(axis.pad), plan.channels}) < kLongest &&
               row < INT32_MAX / 64;
      });
}

// Sets the variant and its strips, if the tensor-core kernel has one for the call.
void ChooseVariant(Planner& planner, Plan& plan) {
  // It takes the larger of z and slope·z, and compares with the clamp in 16 bits.
  const double bound = plan.clamp / plan.gain;
  if (SizeOf(plan.dtype) != 2 || plan.slope > 1 || (bound != 0 && bound < 0x1p-6)) return;
  const auto fits = [](const Stage& stage, const upfirdn2d::Plan& filter, int64_t factor) {
    return stage.factor == factor && stage.separable == filter.separable &&
           std::max(filter.x.taps, filter.y.taps) <= stage.taps();
  };
  const auto* const found = std::ranges::find_if(tuning::kVariants, [&](const Variant& variant) {
    return fits(variant.up, plan.up, plan.up.x.up) &&
           fits(variant.down, plan.down, plan.down.x.down);
  });
  if (found == tuning::kVariants.end() || !IsModest(plan)) return;
  if (plan.order == 0) {
    Plan repeated = plan;
    if (!ChoosePolyphase(repeated, CurrentCard())) return;
    plan.repeat = repeated.tiling;
    planner.ReserveWorkspace(kTrials * sizeof(int));
  }
  plan.variant = static_cast<int>(found - tuning::kVariants.begin());
  plan.strips = StripsFor(plan, found->down.factor,
                          plan.channels_last ? found->channels_last : found->planar);
}

// Names the parameter of the forward call that leaves only the general kernel.
void NoteSlowKernel(Planner& planner, const Plan& plan) {
  const upfirdn2d::Plan& up = plan.order == 1 ? plan.down : plan.up;
  const upfirdn2d::Plan& down = plan.order == 1 ? plan.up : plan.down;
  const auto reach = [](const upfirdn2d::Plan& stage) {
    return std::max({stage.x.taps, stage.y.taps, stage.x.up, stage.x.down});
  };
  if (plan.dtype == DType::kFloat64) {
    planner.NoteSlowKernel("x", "is float64, not 16 or 32 bits");
  } else if (!IsModest(plan)) {
    planner.NoteSlowKernel("x", "has a size or padding in the millions");
  } else {
    planner.NoteSlowKernel(reach(up) > reach(down) ? "fu" : "fd", "with its factor, it spans ",
                           std::max(reach(up), reach(down)), " elements, too many for a tile");
  }
}

}  // namespace

Tiling TilingOf(const Plan& plan, int width, int height) {
  return {width, height, CeilDiv(plan.down.x.out, width), CeilDiv(plan.down.y.out, height)};
}

Tiling StripsFor(const Plan& plan, int down, const Strip& strip) {
  const auto rows = static_cast<int>(plan.down.y.out);
  const int width = RoundUp(EvenPart(static_cast<int>(plan.down.x.out), strip.width), 8);
  const int64_t strips = plan.batch * plan.channels * CeilDiv(plan.down.x.out, width);
  const int step = kStepRows / down;
  const auto cut_into = [&](int segments) {
    return TilingOf(plan, width,
                    RoundUp(CeilDiv(rows, segments) + kLongestLag, step) - kLongestLag);
  };
  if (!plan.channels_last) {
    return cut_into(
        static_cast<int>(std::min<int64_t>(CeilDiv<int64_t>(tuning::kFewestTasks, strips),
                                           std::max(rows / (tuning::kFewestSteps * 16), 1))));
  }
  // The multiprocessors take the strips in rounds. The fewest steps in all win.
  const int processors = CurrentCard().processors;
  const auto steps = [&](int segments) {
    const Tiling tiling = cut_into(segments);
    const int64_t count = CeilDiv(plan.channels, kChannelsLastWarps) * PartialsOf(plan, tiling);
    return CeilDiv(count, processors) * (tiling.height + kLongestLag + step / 2);
  };
  return cut_into(std::ranges::min(std::views::iota(1, processors + 1), {}, steps));
}

void ChooseKernel(Planner& planner, Plan& plan) {
  ChooseVariant(planner, plan);
  if (IsPointwise(plan)) {
    plan.kernel = CudaKernel::kPointwise;
    plan.tiling = TilingOf(plan, tuning::kPointwiseWidth, tuning::kPointwiseHeight);
  } else if (const Card card = CurrentCard();
             plan.dtype == DType::kFloat64 ||
             !(march::Choose(plan, card) || ChoosePolyphase(plan, card))) {
    if (plan.variant < 0) NoteSlowKernel(planner, plan);
    plan.tiling = TilingOf(plan, tuning::kGeneralSide, tuning::kGeneralSide);
  }
  const auto names = NameList("general", "pointwise", "polyphase", "march");
  planner.NameKernel(plan.variant >= 0 ? "tensor_core" : names[static_cast<int>(plan.kernel)]);
}

}  // namespace outboard::filtered_lrelu
