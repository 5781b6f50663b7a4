// One call of a user's operator: its tensors' sizes, its launches, and the value of the struct
// Args.
#pragma once

#include "kernels/core/planner.h"
#include "kernels/user_ops/manifest.h"

namespace outboard::user_ops {

struct LaunchShape {
  Dims grid, block;  // The grid has three sizes, and the block up to three.
  int64_t shared_bytes = 0;
  int64_t count = 0;  // The threads that were asked for. Without any, it is not launched.
};

struct Arguments {
  // Throws an Error that names what does not fit the manifest.
  Arguments(const Manifest& manifest, Planner& planner);

  // Each member of the struct, or item of a list, is one word. The last is `count`, and is left 0.
  std::vector<uint64_t> Words(const Buffers& buffers) const;

  DType type;  // T.
  Dims input_bytes, output_bytes, scratch_offsets;
  int64_t workspace_bytes = 0;  // It holds the scratch tensors.
  std::vector<LaunchShape> launches;
  std::vector<uint64_t> scalars;
};

}  // namespace outboard::user_ops
