#pragma once

#include "kernels/user_ops/user_operator.h"

namespace outboard::user_ops {

// For the CPU back end, it copies the tensors to the thread's GPU and back. `op` must outlive it.
std::unique_ptr<Kernel> PlanUserKernel(const UserOperator& op, Planner& planner);

}  // namespace outboard::user_ops
