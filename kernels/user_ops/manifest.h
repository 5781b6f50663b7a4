// What a user's NAME.toml says about the kernels in NAME.cu. docs/your-own-kernel.md has the
// format.
#pragma once

#include <optional>

#include "kernels/user_ops/size.h"

namespace outboard::user_ops {

inline constexpr int kLargestBlock = 1024;

struct Manifest {
  struct Tensor {
    std::string name;
    std::optional<DType> dtype;    // Else T.
    bool has_leading_axes = true;  // Its shape starts with `...`, which is the same in all tensors.
    std::vector<Size> sizes;
  };

  // Its lists have up to three sizes: x, y and z. With neither `threads` nor `grid`, there is a
  // thread for each element of the first output.
  struct Launch {
    std::string kernel;
    std::vector<Size> threads, grid, block;
    std::optional<Size> shared_bytes;
  };

  // Throws an Error that names the field.
  Manifest(std::string name, std::string_view toml);

  std::string name;
  std::vector<Tensor> inputs, outputs, scratch;
  std::vector<DType> types = {DType::kFloat32};
  // With their defaults: a bool, a number, or a list of numbers.
  std::vector<std::pair<std::string, Attribute>> attributes;
  Names sizes;  // In the order in which the inputs name them.
  std::string gradient;
  std::vector<Launch> launches;
  bool zero_outputs = true;
};

// 0 unless it is a list of numbers.
size_t ItemsIn(const Attribute& value);

// Throws an Error about the field `block` unless CUDA can launch it.
void CheckBlock(const Dims& block, int most_threads);

// Throws an Error about the field `gradient` unless `gradient` fits `forward`.
void CheckGradient(const Manifest& forward, const Manifest& gradient);

}  // namespace outboard::user_ops
