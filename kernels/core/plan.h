#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/core/planner.h"

namespace outboard {

// The tensors of one call, all on the back end's side: the GPU for CUDA, else the host.
struct Operands {
  ByName<TensorView> inputs, outputs;
};

// Throws if two of the outputs overlap.
void ValidateDisjoint(const ByName<TensorView>& outputs);

// A validated signature with its kernel chosen. Immutable, so any number of calls can share it.
class Plan {
 public:
  // Throws an Error that names the invalid argument.
  Plan(const Operator& op, const Signature& signature, Backend backend);

  const Operator& op() const { return op_; }
  Backend backend() const { return backend_; }
  std::string_view kernel_name() const { return requirements_.kernel; }
  // The wanted outputs, in the layouts that need no copy.
  const ByName<TensorSpec>& outputs() const { return outputs_; }

  // Throws unless a tensor with `spec` can receive the wanted output `name`.
  void ValidateOutput(const std::string& name, const TensorSpec& spec) const;

 private:
  friend class Call;

  const Operator& op_;
  Backend backend_;
  std::unique_ptr<Kernel> kernel_;
  Requirements requirements_;
  ByName<TensorSpec> outputs_;
};

// A plan bound to memory. A tensor passes through the workspace if it is not laid out as the
// kernel needs, or if it is an output that overlaps an input.
class Call {
 public:
  // The operands must have the plan's names, shapes and types, with disjoint outputs. `plan` must
  // outlive the call.
  Call(const Plan& plan, const Operands& operands);

  int64_t workspace_bytes() const { return workspace_bytes_; }
  // The tensor bytes that each run copies through the workspace.
  int64_t rearranged_bytes() const { return rearranged_bytes_; }

  // `workspace` has workspace_bytes() of any content, aligned to 16 bytes.
  void Run(std::byte* workspace, ThreadPool& pool) const;
  // Only enqueues: neither allocates GPU memory nor waits.
  void Run(std::byte* workspace, cudaStream_t stream) const;

 private:
  struct Detour {
    bool is_output;
    int slot;
    TensorSpec layout;
    int64_t offset;
    std::optional<TensorView> operand;  // Absent for an output that nobody wants.
  };

  void Route(bool is_output, int slot, const TensorSpec& required, const TensorView* operand,
             bool must_detour);

  template <class Queue, class RunKernel>
  void RunOn(std::byte* workspace, Queue& queue, RunKernel run_kernel) const;

  const Plan& plan_;
  Buffers direct_;
  std::vector<Detour> detours_;
  bool has_work_ = false;
  int64_t workspace_bytes_ = 0;
  int64_t rearranged_bytes_ = 0;
};

}  // namespace outboard
