// What a layer's CUDA plan calls besides its own kernels, done by the CPU's code: cuDNN, upfirdn2d,
// bias_act and copies. They get the GPU's layouts and types, and round as the real ones do.

#include "kernels/cpu/copy.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cuda/copy.h"
#include "kernels/ops/bias_act/bias_act.h"
#include "kernels/ops/resampled_conv/convolution.h"
#include "kernels/ops/resampled_conv/cudnn_plan.h"
#include "kernels/ops/upfirdn2d/upfirdn2d.h"

namespace outboard {

void Copy(const TensorView& from, const TensorView& to, cudaStream_t /*stream*/) {
  ThreadPool alone(1);
  Copy(from, to, alone);
}

void upfirdn2d::Family::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t /*stream*/) {
  ThreadPool alone(1);
  RunCpu(plan, buffers, alone);
}

void bias_act::Family::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t /*stream*/) {
  ThreadPool alone(1);
  RunCpu(plan, buffers, alone);
}

namespace resampled_conv {

CudnnPlan::CudnnPlan(Correlation correlation, int gpu)
    : correlation_(std::move(correlation)), gpu_(gpu), race_(1) {}

std::shared_ptr<const CudnnPlan> CudnnPlan::For(const Correlation& correlation) {
  return std::make_shared<CudnnPlan>(correlation, 0);
}

// The factors in float64, one after the other.
int64_t CudnnPlan::workspace_bytes() const {
  int64_t elements = 0;
  for (const Factor factor : {kNarrow, kWide, kKernel})
    elements += correlation_.Layout(factor).elements();
  return elements * SizeOf(DType::kFloat64);
}

int64_t CudnnPlan::WarmUp() const { return workspace_bytes(); }

void CudnnPlan::Run(const Factors& factors, std::byte* workspace, cudaStream_t stream) const {
  std::array<TensorView, 3> given;
  std::array<TensorView, 3> wide;
  for (const Factor factor : {kNarrow, kWide, kKernel}) {
    given[factor] = {correlation_.Layout(factor), factors[factor]};
    wide[factor] = {TensorSpec::Contiguous(DType::kFloat64, correlation_.shapes[factor]),
                    workspace};
    workspace += wide[factor].spec.extent_bytes();
    if (factor != correlation_.result) Copy(given[factor], wide[factor], stream);
  }
  CorrelateForReference(correlation_, {wide[kNarrow].data, wide[kWide].data, wide[kKernel].data});
  Copy(wide[correlation_.result], given[correlation_.result], stream);
}

}  // namespace resampled_conv
}  // namespace outboard
