// An operator made of calls of others, whose intermediate tensors lie in its workspace.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include "kernels/core/route.h"

namespace outboard {

class Composition {
 public:
  struct Tensor {
    enum class Home : uint8_t { kInput, kOutput, kWorkspace };

    TensorSpec spec;
    Home home = Home::kWorkspace;
    int64_t at = 0;  // A slot, or an offset.
  };

  // Where the tensors of one run lie.
  class Addresses {
   public:
    Addresses(const Buffers& buffers, int64_t intermediate_bytes)
        : buffers_(buffers), intermediate_bytes_(intermediate_bytes) {}

    std::byte* Of(const Tensor& tensor) const;
    std::byte* Of(const std::optional<Tensor>& tensor) const {
      return tensor ? Of(*tensor) : nullptr;
    }
    // The running step's own part of the workspace.
    std::byte* scratch() const { return buffers_.workspace + intermediate_bytes_; }

   private:
    const Buffers& buffers_;
    int64_t intermediate_bytes_;
  };

  // What an operator whose Plan is a Composition inherits.
  struct Runner {
    using Plan = Composition;
    static void RunReference(const Plan& plan, const Buffers& buffers);
    static void RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool);
    static void RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
  };

 private:
  friend class Composer;

  struct Step {
    std::function<void(const Addresses&, ThreadPool&)> on_host;
    std::function<void(const Addresses&, cudaStream_t)> on_gpu;
  };

  std::vector<Step> steps_;
  int64_t intermediate_bytes_ = 0;  // The steps' own workspace follows.
};

// Plans a Composition, step by step. Its methods throw the errors of the operators called.
class Composer {
 public:
  using Tensor = Composition::Tensor;

  explicit Composer(Planner& planner) : planner_(planner) {}

  // As the planner's.
  Tensor Read(int input, const TensorSpec& layout);
  Tensor Write(int output, const TensorSpec& layout);
  // For an input of which a call uses only the shape.
  Tensor Unread(const TensorSpec& layout) const { return {AsSeenBy(planner_.backend(), layout)}; }

  // Returns the output: `into`, or else a new intermediate tensor.
  Tensor Call(const Operator& op, Attributes attributes, const ByName<Tensor>& inputs,
              const std::string& output, const std::optional<Tensor>& into = {});
  Tensor Intermediate(const TensorSpec& layout);
  // A step that is no operator. `run` is given the Addresses, and a ThreadPool or a stream.
  template <class Run>
  void Add(const Run& run, int64_t scratch_bytes = 0) {
    composition_.steps_.push_back({run, run});
    step_bytes_ = std::max(step_bytes_, scratch_bytes);
  }
  // Lets later calls reuse this intermediate tensor's memory, and that of all made after it.
  void Drop(const Tensor& tensor) { used_bytes_ = tensor.at; }

  Composition Finish();

 private:
  Tensor Reserve(const TensorSpec& spec);

  Planner& planner_;
  Composition composition_;
  int64_t used_bytes_ = 0, step_bytes_ = 0;
};

}  // namespace outboard
