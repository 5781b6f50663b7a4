#include "server/execution/slices.h"

#include <algorithm>

#include "kernels/core/numeric.h"
#include "kernels/operators.h"

namespace outboard::server {
namespace {

constexpr int64_t kMostSlices = 24;
constexpr int64_t kSmallestSlice = 4 << 20;
// A host tensor that is not cut is uploaded for each slice.
constexpr int64_t kLargestRepeated = 64 << 10;

bool InSharedHostMemory(const Value& value) {
  return !value.lease.regions.empty() && !value.on_gpu();
}

// A slice's download must not reach what a later one reads.
bool WritesInPlace(const Work& work) {
  return std::ranges::any_of(work.values, [&](const Value& output) {
    return output.is_output && !output.temporary &&
           std::ranges::any_of(work.values, [&](const Value& other) {
             return &other != &output && Overlap(output.view, other.view);
           });
  });
}

// The size of the batch, or 0 if the work cannot be cut. Says which values have that axis.
int64_t FindBatch(const Work& work, std::vector<bool>& batched) {
  int64_t batch = 0;
  for (const Value& value : work.values) {
    const TensorSpec& spec = value.view.spec;
    const std::vector<Access> accesses = work.AccessesTo(batched.size());
    const int64_t whole = std::ranges::count(accesses, Access::kAny);
    batched.push_back(whole == 0);
    if (whole > 0) {
      const bool repeatable = value.on_gpu() || spec.extent_bytes() <= kLargestRepeated;
      if (value.is_output || whole < std::ssize(accesses) || !repeatable) return 0;
      continue;
    }
    const bool asynchronous = value.temporary || !value.lease.regions.empty();
    if (!asynchronous || spec.rank() == 0 || !spec.dense() ||
        spec.strides[0] * spec.shape[0] != spec.elements() ||
        (batch != 0 && spec.shape[0] != batch)) {
      return 0;
    }
    batch = spec.shape[0];
  }
  return batch;
}

}  // namespace

Slices::Slices(const Work& work) {
  int64_t bytes = 0;
  for (const Value& value : work.values)
    bytes += InSharedHostMemory(value) ? value.view.spec.extent_bytes() : 0;
  if (bytes < 2 * kSmallestSlice || work.timed_runs > 0 || WritesInPlace(work)) return;
  std::vector<bool> batched;
  const int64_t batch = FindBatch(work, batched);
  if (batch < 2) return;
  const int64_t each = CeilDiv(batch, std::min(kMostSlices, bytes / kSmallestSlice));
  try {
    for (int64_t first = 0; first < batch; first += each)
      slices_.push_back(Cut(work, batched, first, std::min(each, batch - first)));
  } catch (const Error&) {
    slices_.clear();  // A bias along the batch, say.
  }
}

Work Slices::Cut(const Work& work, const std::vector<bool>& batched, int64_t first, int64_t count) {
  Work slice{.values = work.values, .steps = work.steps, .is_slice = true};
  for (size_t i = 0; i < batched.size(); ++i) {
    if (!batched[i]) continue;
    TensorView& view = slice.values[i].view;
    view.spec.shape[0] = count;
    if (view.data != nullptr) view.data += first * view.spec.strides[0] * SizeOf(view.spec.dtype);
  }
  for (Step& step : slice.steps) {
    Signature signature = step.plan->signature();
    for (auto& [name, spec] : signature.inputs) spec = slice.values[step.inputs.at(name)].view.spec;
    step.plan = &plans_.emplace_back(MakePlan(signature, step.plan->backend()));
    for (const auto& [name, index] : step.outputs)
      step.plan->ValidateOutput(name, slice.values[index].view.spec);
  }
  return slice;
}

}  // namespace outboard::server
