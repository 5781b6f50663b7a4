// An unpadded convolution of x by w[c, c, in / groups, out], or with `transposed` that of x with
// stride - 1 zeros between its samples and c - 1 around. One call gives one of y, dx and dw.
// A stage of the resampled convolutions, which have validated its arguments.
#pragma once

#include "kernels/core/operator.h"
#include "kernels/ops/resampled_conv/correlation.h"

namespace outboard::resampled_conv {

class CudnnPlan;

struct Convolution {
  struct Plan {
    Correlation correlation;
    std::array<int, 3> slots = {};  // By Factor: the output's for the result, else an input's.
    // The kernel as [groups, narrow channels, wide channels, size, size]: within w or dw, and as
    // the back end needs it. If they differ, the second starts the workspace.
    TensorSpec in_weights, packed;
    int64_t weights_offset = 0;  // In elements.
    int64_t scratch_offset = 0;
    std::shared_ptr<const CudnnPlan> cudnn;
  };

  static constexpr std::string_view kName = "convolution";
  static constexpr int kVersion = 1;
  static constexpr auto kInputs = NameList("x", "w", "dy");
  static constexpr auto kOutputs = NameList("dx", "dw", "y");  // In step with the inputs.
  static constexpr auto kAttributes =
      NameList("stride", "transposed", "allow_tf32", "deterministic");

  static Plan MakePlan(Planner& planner);
  static void RunReference(const Plan& plan, const Buffers& buffers);
  static void RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool);
  static void RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
};

// Adds its cost and its warm-up to the planner. Null unless cuDNN has something to do.
std::shared_ptr<const CudnnPlan> PlanCorrelation(Planner& planner, const Correlation& correlation);

// Only enqueues. `cudnn` is what PlanCorrelation gave, and `scratch` has its workspace_bytes().
void Correlate(const Correlation& correlation, const CudnnPlan* cudnn, const Factors& factors,
               std::byte* scratch, cudaStream_t stream);
// Row-major doubles.
void CorrelateForReference(const Correlation& correlation, const Factors& factors);
// float32 or float64 and channels-last, with the kernel in PackedForCpu's layout.
void Correlate(const Correlation& correlation, const Factors& factors, ThreadPool& pool);
TensorSpec PackedForCpu(const Correlation& correlation, const Dims& grouped_shape);

}  // namespace outboard::resampled_conv
