#pragma once

#include "kernels/user_ops/manifest.h"

namespace outboard::user_ops {

// Checks that each name is declared once and before its use, and returns those of sizes. Throws an
// Error that names the field.
Names CheckNames(const Manifest& manifest);

}  // namespace outboard::user_ops
