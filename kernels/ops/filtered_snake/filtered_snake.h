// BigVGAN's activation, applied to x[N, C, T] at twice its rate. Both filters have K taps, and an
// index outside a signal takes its nearest end.
//
//   u[t] = 2 · Σ_j x[j] · fu[t + K/2 - 1 - 2j]      t in [0, 2T)
//   v    = u + sin²(alpha · u) / (beta + 1e-9)
//   y[t] = Σ_k fd[k] · v[2t + k - (K/2 - 1)]        t in [0, T)
//
//   filtered_snake       y
//   filtered_snake_grad  dx, dalpha and dbeta. It computes u again, so nothing but x is kept
//
// With `logscale`, the tensors `alpha` and `beta` hold logarithms.
#pragma once

#include "kernels/core/operator.h"
#include "kernels/core/tensor.h"

namespace outboard {
namespace snake {

inline constexpr int kX = 0, kAlpha = 1, kBeta = 2, kFu = 3, kFd = 4, kDy = 5;  // Input slots.
// Output slots. The gradients for alpha and beta have those of their inputs.
inline constexpr int kResult = 0;

inline constexpr int kMostTaps = 256;
inline constexpr double kBetaOffset = 1e-9;

struct Plan {
  bool is_gradient = false, logscale = false;
  DType dtype = DType::kFloat32;
  int64_t batch = 0, channels = 0;
  int length = 0, taps = 0;
  std::array<bool, kDy> wide = {};  // By slot: whether it is in the compute type.

  int64_t rows() const { return batch * channels; }
};

struct Family {
  using Plan = snake::Plan;
  static constexpr int kVersion = 1;
  static constexpr auto kAttributes = NameList("logscale");

  static void RunReference(const Plan& plan, const Buffers& buffers);
  static void RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool);
  static void RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
};

}  // namespace snake

struct FilteredSnake : snake::Family {
  static constexpr std::string_view kName = "filtered_snake";
  static constexpr auto kInputs = NameList("x", "alpha", "beta", "fu", "fd");
  static constexpr auto kOutputs = NameList("y");
  static Plan MakePlan(Planner& planner);
};

struct FilteredSnakeGrad : snake::Family {
  static constexpr std::string_view kName = "filtered_snake_grad";
  static constexpr auto kInputs = NameList("x", "alpha", "beta", "fu", "fd", "dy");
  static constexpr auto kOutputs = NameList("dx", "dalpha", "dbeta");
  static Plan MakePlan(Planner& planner);
};

}  // namespace outboard
