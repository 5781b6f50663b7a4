// For each point, with W the product of the per-axis weights of a tap, X the channels read there,
// V those of vx, and ∂ the derivative by a coordinate:
//
//   resample        y = Σ W·X
//   resample_grad   dx[tap] += W·dy              dcoords = Σ ∂W (dy·X)
//   resample_grad2  with W' = Σ vcoords·∂W:      hdy = Σ (W·V + W'·X)
//                   hx[tap] += W'·dy             hcoords = Σ (∂W (dy·V) + ∂W' (dy·X))
#pragma once

#include "kernels/core/operator.h"
#include "kernels/core/tensor.h"
#include "kernels/cuda/exact_sums.h"
#include "kernels/ops/resample/tiling.h"

namespace outboard {
namespace resample {

enum class Interp : uint8_t { kLinear, kNearest, kCubic };
enum class Boundary : uint8_t { kConstant, kReplicate, kCircular, kSymmetric, kReflect };
enum class Edge : uint8_t { kTaps, kFold, kCut, kOpen };
enum class Rounding : uint8_t { kHalfEven, kHalfUp };

inline constexpr int kMaxAxes = 3;

// Input slots.
inline constexpr int kX = 0, kCoords = 1, kDy = 2, kVx = 3, kVcoords = 4;
// The derivatives' output slots, by the input that they belong to.
inline constexpr int kForX = 0, kForCoords = 1, kForDy = 2;

// Of a tensor seen as [batch, points, channels]; the coordinates' channels are their components.
// The batch stride of a broadcast tensor is 0.
struct Strides {
  int64_t batch = 0, point = 0, channel = 0;
};

template <class A>
struct Axis {
  int64_t size = 1;
  int64_t stride = 0;     // In x.
  int64_t component = 0;  // The offset of this axis's coordinate within a point.
  Boundary lower = Boundary::kConstant, upper = Boundary::kConstant;
  A scale = 1, shift = 0;  // position = coordinate·scale + shift
  A last = 0;              // The last sample's position.
};

// How points address x. Tensors that belong to x, coords or y share their strides.
template <class A>
struct Geometry {
  int rank = 0;
  Axis<A> axes[kMaxAxes];
  Interp interp = Interp::kLinear;
  Edge edge = Edge::kTaps;
  Rounding rounding = Rounding::kHalfEven;
  A cval = 0;
  int64_t batch = 0, points = 0, channels = 0;
  int64_t x_batch = 0, coords_batch = 0;
  Strides x, coords, y;
};

// How the CUDA back end adds up the gradient for x.
enum class Summation : uint8_t {
  kAtomic,
  // Terms are rounded to a common grid, on which double sums are exact in any order.
  kExact,
  // The same again for what that rounding left over.
  kExactTwice
};

struct Plan {
  int order = 0;  // Of the derivative.
  DType dtype = DType::kFloat32;
  bool wide_coords = false;
  Geometry<double> geometry;
  int64_t x_elements = 0;
  int64_t row_points = 0;     // The last point axis, along which neighbours tend to share taps.
  int64_t column_points = 0;  // The point axis before it.
  bool linear_kernel = false;
  Summation summation = Summation::kAtomic;
  int headroom = 0;  // Of exact sums.
  Tiling tiling;     // Of the linear kernel.
  // Where the workspace holds each channel group's part of dcoords, if there are several groups.
  int64_t parts_offset = 0;
};

inline ExactLayout ExactLayoutOf(const Plan& plan) {
  return {plan.x_elements, plan.headroom, plan.summation == Summation::kExactTwice};
}

struct Family {
  using Plan = resample::Plan;
  static constexpr int kVersion = 1;
  static constexpr auto kAttributes =
      NameList("interp", "boundary", "cval", "units", "order", "channels", "coords_axis", "edge",
               "rounding", "deterministic");

  static void RunReference(const Plan& plan, const Buffers& buffers);
  static void RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool);
  static void RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
};

}  // namespace resample

struct Resample : resample::Family {
  static constexpr std::string_view kName = "resample";
  static constexpr auto kInputs = NameList("x", "coords");
  static constexpr auto kOutputs = NameList("y");
  static Plan MakePlan(Planner& planner);
};

struct ResampleGrad : resample::Family {
  static constexpr std::string_view kName = "resample_grad";
  static constexpr auto kInputs = NameList("x", "coords", "dy");
  static constexpr auto kOutputs = NameList("dx", "dcoords");
  static Plan MakePlan(Planner& planner);
};

struct ResampleGrad2 : resample::Family {
  static constexpr std::string_view kName = "resample_grad2";
  static constexpr auto kInputs = NameList("x", "coords", "dy", "vx", "vcoords");
  static constexpr auto kOutputs = NameList("hx", "hcoords", "hdy");
  static Plan MakePlan(Planner& planner);
};

}  // namespace outboard
