// NVRTC has no standard library. These stand for the parts of it that kernels usually include.
#pragma once

#include "kernels/core/signature.h"

namespace outboard::user_ops {

// Their texts, by name.
const ByName<std::string>& StandardHeaders();

// What every kernel has without asking.
std::string Preamble(bool uses_cccl);

}  // namespace outboard::user_ops
