#pragma once

#include <span>

#include "kernels/core/plan.h"

namespace outboard {

std::span<const Operator> AllOperators();

// Throws an Error that names the invalid argument.
Plan MakePlan(const Signature& signature, Backend backend);

}  // namespace outboard
