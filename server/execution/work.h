#pragma once

#include <vector>

#include "kernels/core/call.h"
#include "server/execution/admission.h"
#include "server/memory/attachment.h"

namespace outboard::server {

// One tensor of a request, wherever the client put it.
struct Value {
  TensorView view;
  bool is_output = false;
  bool temporary = false;  // The device gives it memory.
  Lease lease = {};        // Empty unless it is in a region.

  static Value Leased(TensorSpec spec, bool is_output, Lease lease) {
    return {{std::move(spec), lease.data}, is_output, false, std::move(lease)};
  }
  bool on_gpu() const { return !lease.regions.empty() && lease.first().traits().on_gpu; }
};

struct Step {
  const Plan* plan;
  ByName<size_t> inputs = {}, outputs = {};  // Indices of values.

  // `views` has one for each value.
  Operands OperandsAmong(const std::vector<TensorView>& views) const {
    Operands operands;
    for (const auto& [name, index] : inputs) operands.inputs[name] = views[index];
    for (const auto& [name, index] : outputs) operands.outputs[name] = views[index];
    return operands;
  }
};

// Planned calls to run in order.
struct Work {
  Admission::Ticket& ticket;
  std::vector<Value> values = {};
  std::vector<Step> steps = {};
  int timed_runs = 0;  // After the first run.
  Traffic traffic = {};
  Phases phases = {};

  std::vector<TensorView> views() const {
    std::vector<TensorView> views;
    views.reserve(values.size());
    for (const Value& value : values) views.push_back(value.view);
    return views;
  }

  // For a device whose kernels cannot refuse a value.
  void CheckValuesOnHost() const {
    for (const Step& step : steps) {
      for (const auto& [name, index] : step.inputs) {
        const Value& value = values[index];
        if (!value.is_output && !value.on_gpu()) step.plan->CheckValues(name, value.view);
      }
    }
  }

  // One for each use of the value.
  std::vector<Access> AccessesTo(size_t value) const {
    std::vector<Access> accesses;
    for (const Step& step : steps) {
      for (const bool is_output : {false, true}) {
        for (const auto& [name, index] : is_output ? step.outputs : step.inputs) {
          if (index == value) accesses.push_back(step.plan->AccessTo(name, is_output));
        }
      }
    }
    return accesses;
  }
};

// The steps, bound to `views`. They share one workspace.
class BoundWork {
 public:
  BoundWork(const std::vector<Step>& steps, const std::vector<TensorView>& views,
            Traffic& traffic) {
    for (const Step& step : steps) {
      const Call& call = calls_.emplace_back(*step.plan, step.OperandsAmong(views));
      workspace_bytes_ = std::max(workspace_bytes_, call.workspace_bytes());
      traffic.rearranged_bytes += call.rearranged_bytes();
    }
  }

  int64_t workspace_bytes() const { return workspace_bytes_; }

  // Between steps, throws if the ticket's caller has given up.
  template <class Queue>
  void Run(std::byte* workspace, Queue&& queue, const Admission::Ticket& ticket) const {
    for (const Call& call : calls_) {
      if (&call != &calls_.front()) ticket.CheckWanted();
      call.Run(workspace, queue);
    }
  }

 private:
  std::vector<Call> calls_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace outboard::server
