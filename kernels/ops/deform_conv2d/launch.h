// The steps of a call on the GPU. Each only enqueues, and works on the plan's columns.
#pragma once

#include "kernels/ops/deform_conv2d/deform_conv2d.h"

namespace outboard::deform_conv {

// One call, with its tensors as the plan arranges them. Those are aligned to 16 bytes.
struct Job {
  const Plan& plan;
  const Buffers& buffers;
  cudaStream_t stream;
  const std::byte *input = nullptr, *weight = nullptr, *dy = nullptr;
  std::byte* dinput = nullptr;

  template <class T>
  T* At(const Scratch& scratch) const {
    return reinterpret_cast<T*>(buffers.workspace + scratch.offset);
  }
};

// Writes the columns.
void Gather(const Job& job, Slab slab);
// Adds the columns' gradient to dinput or its exact sums, writes doffset and dmask, and writes the
// columns: each if the plan needs it.
void HandOn(const Job& job, Slab slab);
// Whether HandOn leaves dinput to ScatterSorted.
bool SortsItsTerms(const Plan& plan);
void ScatterSorted(const Job& job, Slab slab);
// Exact sums need this for every slab's gradient before the first is handed on.
void NoteLargest(const Job& job, Slab slab);
void RoundInputGradient(const Job& job);

// columns × weight gives y, dy × weight the columns' gradient, and columns × dy gives dweight.
enum class Target : uint8_t { kResult, kColumns, kWeights };

// Writes the target, or else its parts into the plan's partials. Returns how many parts, or 0.
int Multiply(const Job& job, Slab slab, Target target);

void AddUpResult(const Job& job, Slab slab, int parts);
// The last slab writes dweight.
void AddUpWeights(const Job& job, Slab slab, int parts);
void AddUpBias(const Job& job);

}  // namespace outboard::deform_conv
