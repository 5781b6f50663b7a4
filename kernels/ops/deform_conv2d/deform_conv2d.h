// A convolution whose taps are moved, each by an offset of its own at each pixel of the result:
//
//   columns[n, c, s, t, i, j] = mask · input[n, c] at (i·stride - padding + s·dilation + offset_y,
//                                                     j·stride - padding + t·dilation + offset_x)
//   y[n, o, i, j] = bias[o] + Σ weight[o, c, s, t] · columns[n, c, s, t, i, j], in groups
//
// The input is interpolated linearly, with zeros around it. The channels of an offset group share
// their offsets and their mask. A point is one tap of one offset group, and so a channel of the
// mask.
//
// Both back ends write the columns of some pixels out, and multiply them by the weights. Going
// back, one product gives the columns' gradient, which the samples hand on to the input, the
// offsets and the mask. Another one, of the columns themselves, gives the weights' gradient.
#pragma once

#include <algorithm>

#include "kernels/core/numeric.h"
#include "kernels/core/operator.h"
#include "kernels/cuda/card.h"
#include "kernels/cuda/exact_sums.h"

namespace outboard {
namespace deform_conv {

// The inputs' slots, and those of their gradients.
inline constexpr int kInput = 0, kOffset = 1, kWeight = 2, kBias = 3, kMask = 4, kDy = 5;

// A sample exactly one pixel above or left of the image gives zero either way. With kTaps it has
// the slope towards the image, and with kOpen none.
enum class Edge : uint8_t { kTaps, kOpen };

struct Axis {
  int64_t size = 0, outputs = 0, taps = 0, stride = 1, padding = 0, dilation = 1;
};

struct Geometry {
  Axis y, x;
  Edge edge = Edge::kTaps;
  int64_t batch = 0, channels = 0, groups = 0, offset_groups = 0;
  int64_t group_inputs = 0, group_outputs = 0;  // The channels of a group of weights.
  int64_t point_channels = 0;                   // Those of an offset group.

  OUTBOARD_INLINE int64_t taps() const { return y.taps * x.taps; }
  OUTBOARD_INLINE int64_t points() const { return offset_groups * taps(); }
  OUTBOARD_INLINE int64_t outputs() const { return groups * group_outputs; }
  // Of the result.
  OUTBOARD_INLINE int64_t image_pixels() const { return y.outputs * x.outputs; }
  OUTBOARD_INLINE int64_t pixels() const { return batch * image_pixels(); }
};

// Of a planar or channels-last tensor, seen as [batch, channels, pixels].
struct Strides {
  int64_t batch = 0, channel = 0, pixel = 0;

  static Strides Of(const TensorSpec& layout) {
    return {layout.strides[0], layout.strides[1], layout.strides[3]};
  }

  OUTBOARD_INLINE int64_t At(int64_t n, int64_t c, int64_t p) const {
    return n * batch + c * channel + p * pixel;
  }
};

// A tensor in the workspace.
struct Scratch {
  TensorSpec spec;
  int64_t offset = 0;

  TensorView In(const Buffers& buffers) const { return {spec, buffers.workspace + offset}; }
};

// Consecutive pixels of the result, counted through the batch, whose columns exist at one time.
struct Slab {
  int64_t first, count;
};

struct Plan {
  Geometry geometry;
  DType dtype = DType::kFloat32;
  // By slot: the layouts of the tensors and of their gradients. That of dy is also y's.
  std::array<TensorSpec, kDy + 1> layouts;
  bool has_bias = false, has_mask = false;
  std::array<bool, kDy> wants = {};  // The gradients, by slot.
  bool is_gradient = false;

  // The weights as [groups, outputs, inputs, taps], and dy as [batch, groups, outputs, pixels].
  TensorSpec grouped_weight, grouped_dy;
  // Copies in the type of the columns. The images are channels-last.
  Scratch input, weight, dy;
  Scratch dinput;   // In the compute type.
  Scratch dweight;  // The slabs' totals, in float64.
  Scratch columns;  // Of one slab, with a row for each pixel.
  int64_t slab_pixels = 0;

  // The rest is for CUDA. There a group's part of a row is padded to whole packs.
  int64_t column_pitch = 0, output_pitch = 0;
  // Their gradient. Overwriting it with the columns would make each store wait for its load.
  Scratch dcolumns;
  Card card = {};
  int64_t part_depth = 0;  // How much of a long sum one block adds up, for y or for dweight.
  Scratch partials, bias_partials;
  bool is_exact = false;  // Whether dinput has the same bits on every run.
  ExactLayout exact;
  int64_t exact_offset = 0;

  bool WantsSlopes() const { return wants[kOffset] || wants[kMask]; }
  bool WantsColumnGradient() const { return wants[kInput] || WantsSlopes(); }
  bool ReadsInput() const { return !is_gradient || WantsSlopes() || wants[kWeight]; }
  bool ReadsWeight() const { return !is_gradient || WantsColumnGradient(); }

  template <class Visit>
  void ForSlabs(Visit visit) const {
    for (int64_t first = 0; first < geometry.pixels(); first += slab_pixels)
      visit(Slab{first, std::min(slab_pixels, geometry.pixels() - first)});
  }
};

struct Family {
  using Plan = deform_conv::Plan;
  static constexpr int kVersion = 1;
  static constexpr auto kAttributes =
      NameList("stride", "padding", "dilation", "edge", "deterministic");

  static void RunReference(const Plan& plan, const Buffers& buffers);
  static void RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool);
  static void RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
};

}  // namespace deform_conv

struct DeformConv2d : deform_conv::Family {
  static constexpr std::string_view kName = "deform_conv2d";
  static constexpr auto kInputs = NameList("input", "offset", "weight", "bias", "mask");
  static constexpr auto kOutputs = NameList("y");
  static Plan MakePlan(Planner& planner);
};

struct DeformConv2dGrad : deform_conv::Family {
  static constexpr std::string_view kName = "deform_conv2d_grad";
  static constexpr auto kInputs = NameList("input", "offset", "weight", "bias", "mask", "dy");
  static constexpr auto kOutputs = NameList("dinput", "doffset", "dweight", "dbias", "dmask");
  static Plan MakePlan(Planner& planner);
};

}  // namespace outboard
