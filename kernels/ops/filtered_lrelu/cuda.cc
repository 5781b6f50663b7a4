#include "kernels/cuda/sum_partials.h"
#include "kernels/ops/filtered_lrelu/launch.h"
#include "kernels/ops/filtered_lrelu/task.h"
#include "kernels/ops/filtered_lrelu/variant.h"

namespace outboard::filtered_lrelu {
namespace {

// Returns the tiling that was used.
const Tiling& LaunchKernel(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  if (plan.tiling.tiles_x == 0) return plan.tiling;
  if (plan.variant >= 0) {
    const auto launch =
        plan.dtype == DType::kFloat16 ? LaunchTensorCore<Half> : LaunchTensorCore<BFloat16>;
    if (launch(plan, buffers, stream)) {
      if (plan.order == 0) RepeatIfTrialFailed(plan, buffers, stream);
      return plan.strips;
    }
  }
  const std::array launchers = {LaunchGeneral, LaunchPointwise, LaunchPolyphase, LaunchMarch};
  launchers[static_cast<int>(plan.kernel)](plan, buffers, stream);
  return plan.tiling;
}

}  // namespace

void Family::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const int64_t partials = PartialsOf(plan, LaunchKernel(plan, buffers, stream));
  VisitType(plan.dtype, [&]<class T>() {
    if (const Companion<T> sums = Task<T>(plan, buffers).sums) {
      SumPartials(reinterpret_cast<Compute<T>*>(buffers.workspace), plan.channels, partials, sums,
                  stream);
    }
  });
}

}  // namespace outboard::filtered_lrelu
