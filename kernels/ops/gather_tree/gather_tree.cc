#include "kernels/ops/gather_tree/gather_tree.h"

#include <utility>

#include "kernels/core/planner.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/ops/gather_tree/beams.h"

namespace outboard {

using namespace gather_tree;

gather_tree::Plan GatherTree::MakePlan(Planner& planner) {
  const Dims shape = planner.AnyInput(kStepIds).shape;
  if (shape.size() != 3) {
    throw InvalidArgument("step_ids", "has shape ", ToString(shape),
                          "; pass [steps, batch, beams]");
  }
  for (const int slot : {kStepIds, kParentIds, kLengths}) {
    if (const DType given = planner.AnyInput(slot).dtype; given != DType::kInt32)
      throw InvalidArgument(kInputs[slot], "is ", given, "; convert it to int32");
    const auto layout =
        TensorSpec::Contiguous(DType::kInt32, slot == kLengths ? Dims{shape[1]} : shape);
    planner.InputLike(slot, layout);
    planner.Read(slot, layout);
  }
  planner.Write(0, TensorSpec::Contiguous(DType::kInt32, shape));
  const int64_t end_token = planner.Int("end_token", 0);
  if (!std::in_range<int32_t>(end_token)) {
    throw OutOfRange("end_token", "is ", end_token, "; give one that fits in int32");
  }
  return {shape[0], shape[1], shape[2], static_cast<int32_t>(end_token)};
}

void GatherTree::RunReference(const Plan& plan, const Buffers& buffers) {
  for (int64_t b = 0; b < plan.batch; ++b) {
    const auto at = [&](int64_t t, int64_t w) { return (t * plan.batch + b) * plan.beams + w; };
    const int64_t length = std::min<int64_t>(plan.steps, buffers.Input<int32_t>(kLengths)[b]);
    for (int64_t w = 0; w < plan.beams; ++w) {
      std::vector<int32_t> tokens(plan.steps, plan.end_token);
      bool lost = false;
      for (int64_t t = length - 1, k = w; t >= 0; --t) {
        lost = lost || k < 0 || k >= plan.beams;
        tokens[t] = lost ? -1 : buffers.Input<int32_t>(kStepIds)[at(t, k)];
        if (!lost) k = buffers.Input<int32_t>(kParentIds)[at(t, k)];
      }
      if (!lost) std::fill(std::ranges::find(tokens, plan.end_token), tokens.end(), plan.end_token);
      for (int64_t t = 0; t < plan.steps; ++t) buffers.Output<int32_t>(0)[at(t, w)] = tokens[t];
    }
  }
}

void GatherTree::RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool) {
  const Beams beams(plan, buffers);
  pool.ParallelFor(beams.count(), 4 * static_cast<double>(plan.steps),
                   [&](int64_t begin, int64_t end) {
                     for (int64_t index = begin; index < end; ++index) beams.Follow(index);
                   });
}

}  // namespace outboard
