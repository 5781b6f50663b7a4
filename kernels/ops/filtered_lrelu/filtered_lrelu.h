// With A the upfirdn2d by `fu`, `up` and `padding` with gain up², and B that by `fd` and `down`:
//
//   filtered_lrelu        z = A(x + b)    y = B(min(max(gain·lrelu(z), -clamp), clamp))
//   filtered_lrelu_grad   dx = Aᵀ(M·Bᵀ(dy))    db = dx summed over all axes but the channels
//   filtered_lrelu_grad2  hdy = B(M·A(vx + vb))
//
// M is gain, gain·slope or 0, as the forward call's `signs` say. So all three filter up, act on
// each element of z, and filter down.
//
// `signs` is int32 [N, C, ⌈width / 16⌉, height], over the part of z that y depends on. Bit 2k of a
// word says that its k-th element is not positive, and bit 2k + 1 that it is clamped.
#pragma once

#include "kernels/ops/upfirdn2d/upfirdn2d.h"

namespace outboard {
namespace filtered_lrelu {

// Input slots. The gradient takes `b` only to learn the type of db.
inline constexpr int kData = 0, kBias = 1, kFu = 2, kFd = 3, kSigns = 4;
// Output slots. kByproduct is signs or db.
inline constexpr int kResult = 0, kByproduct = 1;

inline constexpr int kSignsPerWord = 16;
inline constexpr uint32_t kNotPositive = 1, kClamped = 2;

enum class CudaKernel : uint8_t { kGeneral, kPointwise, kPolyphase, kMarch };

// How a CUDA kernel divides a plane of the result.
struct Tiling {
  int width = 0, height = 0;
  int64_t tiles_x = 0, tiles_y = 0;
  int planes = 1;  // Only the polyphase and marching kernels take several.
};

struct Plan {
  int order = 0;  // Of the derivative.
  DType dtype = DType::kFloat32;
  int64_t batch = 0, channels = 0;
  bool channels_last = false;
  upfirdn2d::Plan up, down;  // For the gradient, the adjoints of B and A.
  int up_slot = kFu, down_slot = kFd;
  double gain = 1, slope = 0, clamp = 0;
  bool clamped = false;
  bool wide_bias = false;
  CudaKernel kernel = CudaKernel::kGeneral;
  Tiling tiling;
  int variant = -1;  // A row of tuning::kVariants, which a GPU with tensor cores takes instead.
  Tiling strips;
  Tiling repeat;  // The polyphase kernel's, for filters that tensor cores would round too coarsely.
};

struct Family {
  using Plan = filtered_lrelu::Plan;
  static constexpr int kVersion = 1;
  static constexpr auto kAttributes =
      NameList("up", "down", "padding", "gain", "slope", "clamp", "flip_filter");

  static void RunReference(const Plan& plan, const Buffers& buffers);
  static void RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool);
  static void RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
};

}  // namespace filtered_lrelu

struct FilteredLrelu : filtered_lrelu::Family {
  static constexpr std::string_view kName = "filtered_lrelu";
  static constexpr auto kInputs = NameList("x", "b", "fu", "fd");
  static constexpr auto kOutputs = NameList("y", "signs");
  static Plan MakePlan(Planner& planner);
};

struct FilteredLreluGrad : filtered_lrelu::Family {
  static constexpr std::string_view kName = "filtered_lrelu_grad";
  static constexpr auto kInputs = NameList("dy", "b", "fu", "fd", "signs");
  static constexpr auto kOutputs = NameList("dx", "db");
  static constexpr auto kAttributes =
      NameList("up", "down", "padding", "gain", "slope", "clamp", "flip_filter", "size");
  static Plan MakePlan(Planner& planner);
};

struct FilteredLreluGrad2 : filtered_lrelu::Family {
  static constexpr std::string_view kName = "filtered_lrelu_grad2";
  static constexpr auto kInputs = NameList("vx", "vb", "fu", "fd", "signs");
  static constexpr auto kOutputs = NameList("hdy");
  static Plan MakePlan(Planner& planner);
};

}  // namespace outboard
