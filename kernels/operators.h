#pragma once

#include <span>

#include "kernels/core/plan.h"

namespace outboard {

std::span<const Operator> AllOperators();

// For the start of a program, before any other thread uses the operators.
void AddOperator(Operator op);

// Throws an Error that names the invalid argument.
Plan MakePlan(const Signature& signature, Backend backend);

}  // namespace outboard
