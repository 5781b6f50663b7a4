#include "kernels/ops/resampled_conv/convolution.h"

#include "kernels/core/numeric.h"
#include "kernels/core/route.h"
#include "kernels/cpu/copy.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cuda/copy.h"
#include "kernels/cuda/cuda_check.h"
#include "kernels/cuda/private_scratch.h"
#include "kernels/ops/resampled_conv/cudnn_plan.h"
#include "kernels/ops/resampled_conv/one_pixel.h"
#include "kernels/ops/upfirdn2d/geometry.h"

namespace outboard::resampled_conv {
namespace {

using Plan = Convolution::Plan;

constexpr int kImageSlot = 0, kWeightsSlot = 1, kResultSlot = 2;

// A plain 1×1 convolution is also a transposed one, and one of the two takes w as it lies.
bool IsTransposed(const Planner& planner, const TensorSpec& w) {
  const bool is_both = w.shape[0] == 1 && planner.Int("stride", 1) == 1 &&
                       w.shape[2] == planner.Input(kImageSlot).shape[1];
  return is_both && planner.backend() == Backend::kCuda ? w.strides[3] == 1
                                                        : planner.Bool("transposed", false);
}

// A transposed convolution swaps the channels' roles and reverses the taps.
void LocateKernel(const TensorSpec& w, bool transposed, Plan& plan) {
  const int64_t groups = plan.correlation.groups;
  const int64_t size = w.shape[0];
  const int64_t outputs = w.shape[3] / groups;
  const Dims& step = w.strides;
  plan.in_weights = {w.dtype,
                     {groups, outputs, w.shape[2], size, size},
                     {outputs * step[3], step[3], step[2], step[0], step[1]}};
  if (!transposed) return;
  plan.in_weights = {w.dtype,
                     {groups, w.shape[2], outputs, size, size},
                     {outputs * step[3], step[2], step[3], -step[0], -step[1]}};
  plan.weights_offset = (size - 1) * (step[0] + step[1]);
}

// Calls `correlate` with the factors, between the copies that the kernel needs.
template <class Queue, class Step>
void Run(const Plan& plan, const Buffers& buffers, Queue& queue, Step correlate) {
  const Factor result = plan.correlation.result;
  Factors factors = {};
  for (const Factor factor : {kNarrow, kWide, kKernel}) {
    factors[factor] = static_cast<std::byte*>(
        (factor == result ? buffers.outputs : buffers.inputs)[plan.slots[factor]]);
  }
  if (plan.in_weights.SameLayout(plan.packed)) return correlate(factors);
  const TensorView weights{plan.in_weights,
                           factors[kKernel] + plan.weights_offset * SizeOf(plan.in_weights.dtype)};
  const TensorView packed{plan.packed, factors[kKernel] = buffers.workspace};
  if (result != kKernel) Copy(weights, packed, queue);
  correlate(factors);
  if (result == kKernel) Copy(packed, weights, queue);
}

}  // namespace

std::shared_ptr<const CudnnPlan> PlanCorrelation(Planner& planner, const Correlation& correlation) {
  const Dims& kernel = correlation.shapes[kKernel];
  planner.AddCost({.operations = StepsThrough(correlation.shapes[kNarrow]) *
                                 StepsThrough({kernel[1], kernel[2], kernel[3]})});
  // The CPU keeps one tap's totals in float64.
  if (correlation.result == kKernel) {
    planner.AddCost(
        {.scratch_bytes = 8 * StepsThrough({kernel[0] / correlation.groups, kernel[1]})});
  }
  if (planner.backend() != Backend::kCuda || correlation.shapes[kWide][0] == 0) return nullptr;
  if (IsOnePixelInGroups(correlation)) return nullptr;
  auto cudnn = CudnnPlan::For(correlation);
  if (!WorkspacesAreTrusted()) {
    // The reservation is the call's, since cuDNN's plans stay cached after their calls are gone.
    planner.AddWarmUp([cudnn, scratch = std::make_shared<ScratchReservation>()] {
      scratch->RaiseTo(cudnn->WarmUp());
    });
  }
  return cudnn;
}

void Correlate(const Correlation& correlation, const CudnnPlan* cudnn, const Factors& factors,
               std::byte* scratch, cudaStream_t stream) {
  if (cudnn != nullptr) return cudnn->Run(factors, scratch, stream);
  if (IsOnePixelInGroups(correlation)) return CorrelateOnePixel(correlation, factors, stream);
  if (correlation.result != kKernel) return;  // Without images, only the kernel has elements.
  CheckCuda(
      cudaMemsetAsync(factors[kKernel], 0, correlation.Layout(kKernel).extent_bytes(), stream),
      "clearing a gradient");
}

Plan Convolution::MakePlan(Planner& planner) {
  const TensorSpec& x = planner.Input(kImageSlot);
  const TensorSpec w = planner.Input(kWeightsSlot).Densified();
  const Backend backend = planner.backend();
  const bool transposed = IsTransposed(planner, w);
  Plan plan;
  Correlation& correlation = plan.correlation = {
      .dtype = x.dtype,
      .channels_last = backend == Backend::kCpu || upfirdn2d::IsChannelsLast(planner, x),
      .allow_tf32 = planner.Bool("allow_tf32", false),
      .deterministic = planner.Bool("deterministic", false),
      .groups = x.shape[1] / w.shape[2],
      .stride = planner.Int("stride", 1)};
  LocateKernel(AsSeenBy(backend, w), transposed, plan);
  const Dims& grouped = plan.in_weights.shape;
  const auto resized = [&](int64_t n) {
    return transposed ? (n - 1) * correlation.stride + w.shape[0]
                      : (n - w.shape[0]) / correlation.stride + 1;
  };
  const Dims y = {x.shape[0], w.shape[3], resized(x.shape[2]), resized(x.shape[3])};
  correlation.shapes = {transposed ? x.shape : y,
                        transposed ? y : x.shape,
                        {grouped[0] * grouped[1], grouped[2], grouped[3], grouped[4]}};
  plan.slots = {transposed ? kImageSlot : kResultSlot, transposed ? kResultSlot : kImageSlot,
                kWeightsSlot};
  for (const Factor factor : {kNarrow, kWide, kKernel}) {
    const TensorSpec layout = factor == kKernel ? w : correlation.Layout(factor);
    if (planner.Wants(plan.slots[factor])) {
      correlation.result = factor;
      planner.Write(plan.slots[factor], layout);
    } else {
      planner.Read(plan.slots[factor], layout);
    }
  }
  plan.packed = backend == Backend::kCpu ? PackedForCpu(correlation, grouped)
                                         : TensorSpec::WithInnermost(
                                               x.dtype, grouped, correlation.channels_last ? 2 : 4);
  if (!plan.in_weights.SameLayout(plan.packed))
    plan.scratch_offset = RoundUp(plan.packed.extent_bytes(), kWorkspaceAlignment);
  plan.cudnn = PlanCorrelation(planner, correlation);
  planner.ReserveWorkspace(plan.scratch_offset + (plan.cudnn ? plan.cudnn->workspace_bytes() : 0));
  return plan;
}

void Convolution::RunReference(const Plan& plan, const Buffers& buffers) {
  ThreadPool alone(1);
  Run(plan, buffers, alone,
      [&](const Factors& factors) { CorrelateForReference(plan.correlation, factors); });
}

void Convolution::RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool) {
  Run(plan, buffers, pool,
      [&](const Factors& factors) { Correlate(plan.correlation, factors, pool); });
}

void Convolution::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  Run(plan, buffers, stream, [&](const Factors& factors) {
    Correlate(plan.correlation, plan.cudnn.get(), factors, buffers.workspace + plan.scratch_offset,
              stream);
  });
}

}  // namespace outboard::resampled_conv
