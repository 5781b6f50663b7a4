#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/core/plan.h"

namespace outboard {

inline constexpr int64_t kWorkspaceAlignment = 256;

// How a kernel gets a tensor that its plan asked for: the reference has a layout of its own.
TensorSpec AsSeenBy(Backend backend, const TensorSpec& required);

enum class Role : uint8_t {
  kInput,
  kOutput,
  kOutputInPlace  // May overlap an input.
};

struct Operand {
  std::string name;
  TensorSpec spec;
  Role role;
};

// How each tensor of a plan reaches its kernel: directly, or through the workspace if it is not
// laid out as the kernel needs or is written in place. Immutable, and bound to no memory.
class Route {
 public:
  // One for each operand, on the back end's side: the GPU for CUDA, else the host.
  using Addresses = std::span<std::byte* const>;

  // The operands must have the plan's names and shapes. `plan` must outlive the route.
  Route(const Plan& plan, std::vector<Operand> operands);

  const std::vector<Operand>& operands() const { return operands_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }
  // The tensor bytes that each run copies through the workspace.
  int64_t rearranged_bytes() const { return rearranged_bytes_; }

  // `workspace` has workspace_bytes() of any content, aligned to 16 bytes. It only ever holds
  // values, never indices, so it may be memory that a client can rewrite.
  void Run(Addresses addresses, std::byte* workspace, ThreadPool& pool) const;
  // Only enqueues: neither allocates GPU memory nor waits.
  void Run(Addresses addresses, std::byte* workspace, cudaStream_t stream) const;

 private:
  struct Leg {
    bool is_output;
    int slot;
    std::optional<size_t> operand;  // Absent for an output that nobody wants.
    std::optional<TensorSpec> detour;
    int64_t offset;
  };

  void AddLeg(bool is_output, int slot, std::string_view name, const TensorSpec& required);

  template <class Queue, class RunKernel>
  void RunOn(Addresses addresses, std::byte* workspace, Queue& queue, RunKernel run_kernel) const;

  const Plan& plan_;
  std::vector<Operand> operands_;
  std::vector<Leg> legs_;
  bool has_work_ = false;
  int64_t workspace_bytes_ = 0;
  int64_t rearranged_bytes_ = 0;
};

// A plan with its route: all of a call but its addresses, which a lane or the embedded engine
// runs many times.
class PreparedCall {
 public:
  // `operands` must be the plan's, as for a Route.
  PreparedCall(Plan plan, std::vector<Operand> operands)
      : plan_(std::move(plan)), route_(plan_, std::move(operands)) {}
  PreparedCall(const PreparedCall&) = delete;
  PreparedCall& operator=(const PreparedCall&) = delete;

  const Plan& plan() const { return plan_; }
  const Route& route() const { return route_; }

 private:
  Plan plan_;
  Route route_;
};

}  // namespace outboard
