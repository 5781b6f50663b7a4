// Multi-scale deformable attention. value[N, S, M, D] holds L images one after another: level l
// starts at pixel level_start_index[l], and has spatial_shapes[l] = (H, W). A query's head takes P
// samples of each level, at sampling_locations[N, Q, M, L, P, 2] = (u, v):
//
//   y[n, q, m·D + c] = Σ_l Σ_p attention_weights[n, q, m, l, p] ·
//                      bilinear(level l of value[n, :, m, c], x = u·W - 1/2, y = v·H - 1/2)
//
// Outside a level is zero. A NaN location gives NaN for y and for that sample's two gradients, and
// adds nothing to dvalue. A level that does not fit in S is refused on the CPU. A GPU kernel cannot
// refuse, so it makes NaN of all that the level's samples go into, and of dvalue's first pixel.
#pragma once

#include <optional>

#include "kernels/core/operator.h"
#include "kernels/core/tensor.h"
#include "kernels/cuda/exact_sums.h"

namespace outboard {
namespace ms_deform_attn {

// Input slots.
inline constexpr int kValue = 0, kShapes = 1, kStarts = 2, kLocations = 3, kWeights = 4, kDy = 5;
// The gradient's output slots.
inline constexpr int kForValue = 0, kForLocations = 1, kForWeights = 2;

// The scattering kernel keeps a pixel's number and a query's in one word.
inline constexpr int kPixelBits = 25;
inline constexpr int kMostPixels = (1 << kPixelBits) - 1;

// A row is one head of one query: D channels of y, and L·P samples.
struct Sizes {
  int64_t batch = 0;
  int pixels = 0, heads = 0, channels = 0, queries = 0, levels = 0, points = 0;
};

struct Plan {
  bool gradient = false;
  Sizes sizes;
  DType dtype = DType::kFloat32;
  bool wide_locations = false, wide_weights = false;  // Than 16-bit data.
  bool wide_shapes = false, wide_starts = false;      // Than int32.

  // For the CUDA back end.
  bool packed = false;  // Whether a lane may take four channels at once, and add in float32.
  int capability = 0;
  std::optional<ExactLayout> exact;  // Of a deterministic dvalue.

  int64_t rows() const { return sizes.batch * sizes.queries * sizes.heads; }
  TensorSpec ValueAs(DType type) const {
    return TensorSpec::Contiguous(type, {sizes.batch, sizes.pixels, sizes.heads, sizes.channels});
  }
};

struct Family {
  using Plan = ms_deform_attn::Plan;
  static constexpr int kVersion = 1;
  static constexpr auto kAttributes = NameList("deterministic");

  static void RunReference(const Plan& plan, const Buffers& buffers);
  static void RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool);
  static void RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
};

}  // namespace ms_deform_attn

struct MsDeformAttn : ms_deform_attn::Family {
  static constexpr std::string_view kName = "ms_deform_attn";
  static constexpr auto kInputs = NameList("value", "spatial_shapes", "level_start_index",
                                           "sampling_locations", "attention_weights");
  static constexpr auto kOutputs = NameList("y");
  static Plan MakePlan(Planner& planner);
};

struct MsDeformAttnGrad : ms_deform_attn::Family {
  static constexpr std::string_view kName = "ms_deform_attn_grad";
  static constexpr auto kInputs = NameList("value", "spatial_shapes", "level_start_index",
                                           "sampling_locations", "attention_weights", "dy");
  static constexpr auto kOutputs = NameList("dvalue", "dsampling_locations", "dattention_weights");
  static Plan MakePlan(Planner& planner);
};

}  // namespace outboard
