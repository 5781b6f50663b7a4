#include <tuple>

#include "kernels/ops/upfirdn2d/cpu_schedule.h"
#include "kernels/ops/upfirdn2d/geometry.h"
#include "kernels/ops/upfirdn2d/polyphase/polyphase.h"
#include "kernels/ops/upfirdn2d/upfirdn2d.h"
#include "kernels/ops/upfirdn2d/variant.h"

namespace outboard::upfirdn2d {
namespace {

Plan PlanForward(Planner& planner, DType dtype, int64_t height, int64_t width) {
  Plan plan;
  plan.dtype = dtype;
  plan.flip = planner.Bool("flip_filter", false);
  plan.gain = planner.Finite("gain", 1);
  plan.y.in = height;
  plan.x.in = width;
  std::tie(plan.x.up, plan.y.up) = ReadFactors(planner, "up");
  std::tie(plan.x.down, plan.y.down) = ReadFactors(planner, "down");
  ReadFilter(planner, kFilter, "f", plan);
  ApplyPadding(planner, plan);
  return plan;
}

void ChooseKernel(Planner& planner, Plan& plan) {
  ChooseVariant(plan, CurrentCard());
  // The unrolled kernel for channels last needs aligned pixels, which only a run can tell.
  if (plan.variant < 0 || plan.lanes > 1) {
    planner.ReserveWorkspace(ChoosePolyphase(plan, CurrentCard()));
  }
  if (plan.launch_count > 0) planner.NameKernel("polyphase");
  if (plan.variant >= 0) planner.NameKernel(plan.lanes > 1 ? "channels_last" : "tiled");
  if (plan.lanes == 1 && plan.ribbon_rows > 0) planner.NameKernel("streamed");
}

// The output has the input's layout.
Plan PlanLayout(Planner& planner, Plan plan, const TensorSpec& image, std::string_view output) {
  const Dims out_shape = {image.shape[0], image.shape[1], plan.y.out, plan.x.out};
  ValidateShape(output, out_shape);
  const bool channels_last = IsChannelsLast(planner, image);
  plan.lanes = channels_last ? image.shape[1] : 1;
  plan.images = image.shape[0] * (channels_last ? 1 : image.shape[1]);
  planner.AddCost(CostOf(plan, plan.images, plan.lanes));
  if (planner.backend() == Backend::kCpu)
    planner.AddCost({.scratch_bytes = ScratchBytesOf({.stages = {plan}})});
  if (planner.backend() == Backend::kCuda && plan.x.out > 0 && plan.y.out > 0) {
    ChooseKernel(planner, plan);
  }
  const int innermost = channels_last ? 1 : 3;
  planner.Read(kImage, TensorSpec::WithInnermost(plan.dtype, image.shape, innermost),
               Access::kByBatch);
  planner.Write(0, TensorSpec::WithInnermost(plan.dtype, out_shape, innermost), Access::kByBatch);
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
  const Dims size = ReadSize(planner);
  const Plan plan = PlanForward(planner, dy.dtype, size[0], size[1]);
  planner.InputLike(kImage, {dy.dtype, {dy.shape[0], dy.shape[1], plan.y.out, plan.x.out}, {}});
  return PlanLayout(planner, Adjoint(plan), dy, "dx");
}

}  // namespace outboard
