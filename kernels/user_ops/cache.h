#pragma once

#include "kernels/user_ops/nvrtc.h"

namespace outboard::user_ops {

// As Compile, but keeps the result in the user's cache folder, if there is a private one. Any
// number of processes may share it.
Module CompileOrRecall(const KernelSource& program);

}  // namespace outboard::user_ops
