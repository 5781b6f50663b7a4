// Orders the steps of launch.h. The columns go through memory between them, which lets the
// samples' groups and the products' tiles be cut independently.

#include "kernels/cuda/copy.h"
#include "kernels/cuda/cuda_check.h"
#include "kernels/ops/deform_conv2d/launch.h"

namespace outboard::deform_conv {
namespace {

constexpr int64_t kPackBytes = 16;

void Clear(void* memory, int64_t bytes, cudaStream_t stream) {
  if (bytes > 0) CheckCuda(cudaMemsetAsync(memory, 0, bytes, stream), "clearing memory");
}

// Products read whole packs, so a row's padding must be zero.
void ClearWithPadding(const Job& job, const Scratch& scratch) {
  Clear(job.At<std::byte>(scratch), RoundUp(scratch.spec.extent_bytes(), kPackBytes), job.stream);
}

bool CanStandFor(const TensorView& tensor, const Scratch& scratch) {
  return tensor.spec.SameLayout(scratch.spec) &&
         reinterpret_cast<uintptr_t>(tensor.data) % kPackBytes == 0;
}

const std::byte* Arranged(const Job& job, int slot, const TensorSpec& spec, const Scratch& scratch,
                          bool is_padded) {
  const TensorView given{spec, static_cast<std::byte*>(job.buffers.inputs[slot])};
  if (!is_padded && CanStandFor(given, scratch)) return given.data;
  if (is_padded) ClearWithPadding(job, scratch);
  Copy(given, scratch.In(job.buffers), job.stream);
  return job.At<std::byte>(scratch);
}

void WriteInputGradient(const Job& job, const TensorView& dinput) {
  const Plan& plan = job.plan;
  if (plan.is_exact) RoundInputGradient(job);
  TensorView sums{plan.dinput.spec, job.dinput};
  if (sums.data == dinput.data) return;
  // A copy is fast if it either rounds or transposes. The input's place is free by now.
  if (sums.spec.dtype != plan.dtype && !dinput.spec.SameLayout(plan.input.spec)) {
    Copy(sums, plan.input.In(job.buffers), job.stream);
    sums = plan.input.In(job.buffers);
  }
  Copy(sums, dinput, job.stream);
}

void Backward(Job& job) {
  const Plan& plan = job.plan;
  const TensorView dinput{plan.layouts[kInput], job.buffers.Output<std::byte>(kInput)};
  if (plan.wants[kInput]) {
    job.dinput = CanStandFor(dinput, plan.dinput) ? dinput.data : job.At<std::byte>(plan.dinput);
    if (!plan.is_exact) Clear(job.dinput, plan.dinput.spec.extent_bytes(), job.stream);
  }
  if (plan.is_exact) {
    Clear(job.buffers.workspace + plan.exact_offset, plan.exact.bytes(), job.stream);
    plan.ForSlabs([&](Slab slab) {
      Multiply(job, slab, Target::kColumns);
      NoteLargest(job, slab);
    });
  }
  const bool is_multiplied = plan.is_exact && plan.slab_pixels == plan.geometry.pixels();
  plan.ForSlabs([&](Slab slab) {
    if (plan.WantsColumnGradient()) {
      if (!is_multiplied) Multiply(job, slab, Target::kColumns);
      HandOn(job, slab);
    } else if (plan.wants[kWeight]) {
      Gather(job, slab);
    }
    if (plan.wants[kWeight]) AddUpWeights(job, slab, Multiply(job, slab, Target::kWeights));
  });
  if (plan.wants[kBias]) AddUpBias(job);
  if (plan.wants[kInput] && dinput.spec.elements() > 0) WriteInputGradient(job, dinput);
}

}  // namespace

void Family::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const Geometry& g = plan.geometry;
  if (g.batch == 0) {
    for (const int slot : {kWeight, kBias}) {
      if (plan.wants[slot]) Clear(buffers.outputs[slot], plan.layouts[slot].extent_bytes(), stream);
    }
    return;
  }
  Job job{plan, buffers, stream};
  // Only padding along a product's sum can reach its result.
  const bool is_padded = plan.is_gradient ? plan.output_pitch != g.group_outputs
                                          : plan.column_pitch != g.taps() * g.group_inputs;
  if (plan.ReadsInput()) job.input = Arranged(job, kInput, plan.layouts[kInput], plan.input, false);
  if (plan.ReadsWeight())
    job.weight = Arranged(job, kWeight, plan.grouped_weight, plan.weight, is_padded);
  if (plan.is_gradient) {
    job.dy = Arranged(job, kDy, plan.grouped_dy, plan.dy, is_padded);
    return Backward(job);
  }
  if (is_padded) ClearWithPadding(job, plan.columns);
  plan.ForSlabs([&](Slab slab) {
    Gather(job, slab);
    if (const int parts = Multiply(job, slab, Target::kResult)) AddUpResult(job, slab, parts);
  });
}

}  // namespace outboard::deform_conv
