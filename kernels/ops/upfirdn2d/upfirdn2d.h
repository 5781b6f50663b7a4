// With U the image x with up - 1 zeros after each sample, and k the filter f, reversed unless
// `flip_filter`:
//
//   upfirdn2d       y[i, j] = gain · Σ k[s, t] · U[i·down_y + s - pad_y, j·down_x + t - pad_x]
//   upfirdn2d_grad  its adjoint for an x of the given `size`, which is itself an upfirdn2d
#pragma once

#include "kernels/core/operator.h"
#include "kernels/core/tensor.h"

namespace outboard {
namespace upfirdn2d {

inline constexpr int kImage = 0, kFilter = 1;  // Input slots.

struct Axis {
  int64_t in = 0, out = 0, taps = 1, up = 1, down = 1;
  int64_t pad = 0;  // Before the first sample. The padding after the last only sets `out`.
};

// How the tiled CUDA kernel divides the output. A thread computes items of a few columns by a few
// rows; a block computes a tile of whole rows, or of several whole planes.
struct Tiling {
  int items_x = 0, items_y = 0, planes = 0;  // In a tile.
  int tiles_y = 0;
  int in_bytes = 0, out_bytes = 0;
  int threads = 0;
};

// The outputs of one block of the polyphase CUDA kernel. Its planes are neighbouring images, or
// neighbouring channels if those are innermost.
struct TileShape {
  int planes = 0, height = 0, width = 0;
};

struct TiledLaunch {
  TileShape tile;
  bool apart = false;  // Whether each axis has a pass of its own.
  int item = 0;        // The outputs of one column and phase that a thread computes at once.
};

// In memory, the tensors are [images, height, width, lanes].
struct Plan {
  DType dtype = DType::kFloat32;
  int64_t images = 0;
  int64_t lanes = 1;  // The channels if they are innermost.
  Axis x, y;
  bool separable = false;
  bool flip = false;
  double gain = 1;
  int variant = -1;     // A row of tuning::kVariants, or none.
  int ribbon_rows = 0;  // Without it, planar images take the tiled kernel.
  Tiling tiling;
  int launch_count = 0;  // Of the polyphase kernel. With neither, the general kernel runs.
  std::array<TiledLaunch, 2> launches;
};

struct Family {
  using Plan = upfirdn2d::Plan;
  static constexpr int kVersion = 1;

  static void RunReference(const Plan& plan, const Buffers& buffers);
  static void RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool);
  static void RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
};

}  // namespace upfirdn2d

struct Upfirdn2d : upfirdn2d::Family {
  static constexpr std::string_view kName = "upfirdn2d";
  static constexpr auto kInputs = NameList("x", "f");
  static constexpr auto kOutputs = NameList("y");
  static constexpr auto kAttributes = NameList("up", "down", "padding", "flip_filter", "gain");
  static Plan MakePlan(Planner& planner);
};

struct Upfirdn2dGrad : upfirdn2d::Family {
  static constexpr std::string_view kName = "upfirdn2d_grad";
  static constexpr auto kInputs = NameList("dy", "f");
  static constexpr auto kOutputs = NameList("dx");
  static constexpr auto kAttributes =
      NameList("up", "down", "padding", "flip_filter", "gain", "size");
  static Plan MakePlan(Planner& planner);
};

}  // namespace outboard
