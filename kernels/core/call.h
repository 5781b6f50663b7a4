#pragma once

#include "kernels/core/route.h"

namespace outboard {

// The tensors of one call, all on the back end's side: the GPU for CUDA, else the host.
struct Operands {
  ByName<TensorView> inputs, outputs;
};

bool Overlap(const TensorView& a, const TensorView& b);

// Throws if two of the outputs overlap.
void ValidateDisjoint(const ByName<TensorView>& outputs);

// A plan bound to memory. It finds out by itself which outputs are written in place.
class Call {
 public:
  // The operands must be the plan's, with disjoint outputs. `plan` must outlive the call.
  Call(const Plan& plan, const Operands& operands);

  int64_t workspace_bytes() const { return route_.workspace_bytes(); }
  int64_t rearranged_bytes() const { return route_.rearranged_bytes(); }

  // As Route::Run.
  void Run(std::byte* workspace, ThreadPool& pool) const {
    route_.Run(addresses_, workspace, pool);
  }
  void Run(std::byte* workspace, cudaStream_t stream) const {
    route_.Run(addresses_, workspace, stream);
  }

 private:
  Route route_;
  std::vector<std::byte*> addresses_;
};

}  // namespace outboard
