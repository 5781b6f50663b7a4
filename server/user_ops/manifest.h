// What a user's NAME.toml says about the kernel in NAME.cu. docs/your-own-kernel.md has the format.
#pragma once

#include <optional>

#include "server/user_ops/size.h"

namespace outboard::server {

struct Manifest {
  struct Tensor {
    std::string name;
    std::optional<DType> dtype;    // Else T.
    bool has_leading_axes = true;  // Its shape starts with `...`, which is the same in all tensors.
    std::vector<Size> sizes;
  };

  // Throws an Error that names the field.
  Manifest(std::string name, std::string_view toml);

  std::string name;
  std::vector<Tensor> inputs, outputs;
  std::vector<DType> types = {DType::kFloat32};
  std::vector<std::pair<std::string, Attribute>>
      attributes;  // With defaults: bool, int64 or double.
  Names sizes;     // In the order in which the inputs name them.
  std::string gradient;
  std::optional<Size> threads;
  int block = 256;
  bool zero_outputs = true;
};

// Throws an Error about the field `gradient` unless `gradient` fits `forward`.
void CheckGradient(const Manifest& forward, const Manifest& gradient);

}  // namespace outboard::server
