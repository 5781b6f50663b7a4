#include "kernels/resample/launch.h"
#include "kernels/resample/linear.cuh"

namespace outboard::resample {
namespace {

template <class T, int D, bool kToX, bool kToCoords>
auto* BackwardKernel() {
  constexpr tuning::Shape kShape = tuning::kBackward[D - 1];
  return &LinearBackward<T, D, kShape.rows, kShape.channels, kShape.blocks_per_sm, kToX, kToCoords>;
}

template <class T, int D>
void LaunchFor(const Plan& plan, const Task<T>& task, cudaStream_t stream) {
  constexpr tuning::Shape kForward = tuning::kForward[D - 1];
  constexpr tuning::Shape kBackward = tuning::kBackward[D - 1];
  if (plan.order == 0) {
    return LaunchLinearKernel(
        LinearForward<T, D, kForward.rows, kForward.channels, kForward.blocks_per_sm>,
        kForward.rows, plan, task, stream);
  }
  auto* kernel = BackwardKernel<T, D, true, true>();
  if (!task.for_coords) kernel = BackwardKernel<T, D, true, false>();
  if (task.for_x == nullptr) kernel = BackwardKernel<T, D, false, true>();
  LaunchLinearKernel(kernel, kBackward.rows, plan, task, stream);
}

}  // namespace

void LaunchLinear(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  VisitType(plan.dtype, [&]<class T>() {
    if constexpr (!std::is_same_v<T, double>) {
      const std::array launchers = {&LaunchFor<T, 1>, &LaunchFor<T, 2>, &LaunchFor<T, 3>};
      launchers[plan.geometry.rank - 1](plan, Task<T>(plan, buffers), stream);
    }
  });
}

}  // namespace outboard::resample
