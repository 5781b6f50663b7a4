// Compares each pixel of a[N, C, H, W] with a patch of pixels of b. Terms outside the image are
// left out. Along one axis, with P = patch_size:
//
//   y[n, i, h] = Σ_c Σ_k a[n, c, r] · b[n, c, r + (i - (P - 1) / 2) · dilation_patch]
//   r          = h · stride - padding + k · dilation
//
//   correlation       y[N, P, P, Ho, Wo]
//   correlation_grad  da and db. Each element gathers its own terms, so the bits never vary
//
// Windows overlap, so the back ends first make the `products`, the sums over c at each r, and then
// add them up over k. Without windows, the products are y. The gradient goes the other way.
#pragma once

#include "kernels/core/operator.h"
#include "kernels/core/tensor.h"
#include "kernels/ops/correlation/axis.h"

namespace outboard {
namespace correlation {

inline constexpr int kA = 0, kB = 1, kDy = 2;  // Input slots. Gradients have those of their inputs.
inline constexpr int kY = 0;

struct Shape {
  int64_t images = 0, channels = 0;
  Axis down, across;

  OUTBOARD_INLINE int64_t shifts() const { return int64_t{down.patch} * across.patch; }
  // The sizes of a plane: of a, of the products, and of y.
  OUTBOARD_INLINE int pixels() const { return down.size * across.size; }
  OUTBOARD_INLINE int points() const { return down.points * across.points; }
  OUTBOARD_INLINE int outputs() const { return down.outputs * across.outputs; }
  // The products are then in the workspace, in the compute type.
  OUTBOARD_INLINE bool has_windows() const { return down.window > 1 || across.window > 1; }
};

struct Plan : Shape {
  bool is_gradient = false;
  DType dtype = DType::kFloat32;
  int processors = 1;  // Of the GPU.
};

struct Family {
  using Plan = correlation::Plan;
  static constexpr int kVersion = 1;
  static constexpr auto kAttributes =
      NameList("kernel_size", "patch_size", "stride", "padding", "dilation", "dilation_patch");

  static void RunReference(const Plan& plan, const Buffers& buffers);
  static void RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool);
  static void RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
};

}  // namespace correlation

struct SpatialCorrelation : correlation::Family {
  static constexpr std::string_view kName = "correlation";
  static constexpr auto kInputs = NameList("a", "b");
  static constexpr auto kOutputs = NameList("y");
  static Plan MakePlan(Planner& planner);
};

struct SpatialCorrelationGrad : correlation::Family {
  static constexpr std::string_view kName = "correlation_grad";
  static constexpr auto kInputs = NameList("a", "b", "dy");
  static constexpr auto kOutputs = NameList("da", "db");
  static Plan MakePlan(Planner& planner);
};

}  // namespace outboard
