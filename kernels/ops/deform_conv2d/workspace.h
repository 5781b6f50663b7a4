// Cuts a validated call into slabs, and lays out what each back end keeps in the workspace.
#pragma once

#include "kernels/core/planner.h"
#include "kernels/ops/deform_conv2d/deform_conv2d.h"

namespace outboard::deform_conv {

void PlanForCpu(Planner& planner, Plan& plan);
void PlanForCuda(Planner& planner, Plan& plan, bool deterministic);

}  // namespace outboard::deform_conv
