// With z = x + b along `dim`, u = gain·f(z) and m = [|u| < clamp]:
//
//   bias_act        y  = min(max(u, -clamp), clamp)
//   bias_act_grad   dx = (dy + dy_bias)·m·gain·f'(z)     db = dx summed over all axes but `dim`
//   bias_act_grad2  hx = dy·(vx + vb)·m·gain·f''(z)      hb = hx summed likewise
//
// bias_act_grad takes `y` in place of `x` when f is piecewise linear and keeps z's sign.
#pragma once

#include "kernels/core/operator.h"
#include "kernels/core/tensor.h"

namespace outboard {
namespace bias_act {

enum class Act : uint8_t {
  kLinear,
  kRelu,
  kLrelu,
  kTanh,
  kSigmoid,
  kElu,
  kSelu,
  kSoftplus,
  kSwish
};

inline constexpr double kSeluScale = 1.0507009873554805;
inline constexpr double kSeluAlpha = 1.6732632423543772;

// What is computed for each element.
enum class Formula : uint8_t {
  kScale,  // A linear activation without clamp, and its gradient.
  kPiecewiseValue,
  kSmoothValue,
  kSlopeFromY,
  kSlopeFromX,
  kCurvature
};

// Input slots. kTangent is dy_bias or vb; kExtra is y or vx.
inline constexpr int kX = 0, kB = 1, kDy = 2, kTangent = 3, kExtra = 4;
// Output slots.
inline constexpr int kResult = 0, kSums = 1;

// How CUDA blocks divide the tensor, which is [outer, channels, inner] in memory.
struct Partition {
  bool by_rows = true;  // A block works within one channel; else a thread keeps its columns.
  int64_t packs_per_row = 0;
  int64_t steps = 0;  // Per channel: packs by rows, else rows.
  int64_t steps_per_block = 0;
  int64_t splits = 0;    // Blocks along the steps.
  int block_width = 0;   // By columns: packs side by side in a block.
  int64_t partials = 0;  // Partial sums per channel.
};

struct Plan {
  int order = 0;  // Of the derivative.
  Formula formula = Formula::kScale;
  Act act = Act::kLinear;
  double alpha = 0;  // The negative side's slope, for the piecewise-linear activations.
  double gain = 1;
  bool clamped = false;
  double clamp = 0;
  DType dtype = DType::kFloat32;
  bool wide_bias = false, wide_tangent = false;
  int64_t elements = 0;
  int64_t channels = 1;
  int64_t inner = 0;          // Elements between two channels in memory.
  int64_t logical_inner = 0;  // The same in row-major order.
  Partition partition;
};

// A plan that holds only the attributes act, alpha, gain and clamp, with their defaults.
Plan ReadActivation(const Planner& planner, int order);

struct Family {
  using Plan = bias_act::Plan;
  static constexpr int kVersion = 1;
  static constexpr auto kAttributes = NameList("dim", "act", "alpha", "gain", "clamp");

  static void RunReference(const Plan& plan, const Buffers& buffers);
  static void RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool);
  static void RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
};

}  // namespace bias_act

struct BiasAct : bias_act::Family {
  static constexpr std::string_view kName = "bias_act";
  static constexpr auto kInputs = NameList("x", "b");
  static constexpr auto kOutputs = NameList("y");
  static Plan MakePlan(Planner& planner);
};

struct BiasActGrad : bias_act::Family {
  static constexpr std::string_view kName = "bias_act_grad";
  static constexpr auto kInputs = NameList("x", "b", "dy", "dy_bias", "y");
  static constexpr auto kOutputs = NameList("dx", "db");
  static Plan MakePlan(Planner& planner);
};

struct BiasActGrad2 : bias_act::Family {
  static constexpr std::string_view kName = "bias_act_grad2";
  static constexpr auto kInputs = NameList("x", "b", "dy", "vb", "vx");
  static constexpr auto kOutputs = NameList("hx", "hb");
  static Plan MakePlan(Planner& planner);
};

}  // namespace outboard
