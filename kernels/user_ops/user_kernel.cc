#include "kernels/user_ops/user_kernel.h"

#include <bit>

#include "kernels/cuda/context.h"
#include "kernels/user_ops/arguments.h"

namespace outboard::user_ops {
namespace {

Error NeedsGpu(const std::string& name) {
  return {Code::kFailedPrecondition,
          Text(name,
               " is a CUDA kernel, with no CPU code and no reference; call it on a server "
               "that has a GPU, or embedded on a machine that has one")};
}

CUdeviceptr OnGpu(const void* address) { return std::bit_cast<CUdeviceptr>(address); }

// Null for no bytes.
std::shared_ptr<void> AllocateOnGpu(int64_t bytes) {
  if (bytes == 0) return nullptr;
  CUdeviceptr memory = 0;
  CheckDriver(Cuda().cuMemAlloc(&memory, bytes), Text("allocating ", bytes, " bytes"));
  return {std::bit_cast<void*>(memory),
          [free = Cuda().cuMemFree](void* start) { free(OnGpu(start)); }};
}

// On the legacy stream. A copy to the host returns only when it is complete.
void CopyBytes(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) CheckDriver(Cuda().cuMemcpy(OnGpu(to), OnGpu(from), bytes), "copying a tensor");
}

class UserKernel final : public Kernel {
 public:
  UserKernel(const UserOperator& op, Planner& planner)
      : op_(op), arguments_(op.manifest(), planner) {
    if (planner.backend() == Backend::kReference || !op.has_gpu())
      throw NeedsGpu(op.manifest().name);
    // Frameworks also plan for the CPU just to learn the shapes, which must not open a GPU.
    if (planner.backend() == Backend::kCuda) functions_ = CheckedFunctions();
    planner.NameKernel("user");
  }

  void RunReference(const Buffers& /*buffers*/) const override {
    throw NeedsGpu(op_.manifest().name);
  }

  void RunCpu(const Buffers& buffers, ThreadPool& /*pool*/) const override {
    const ContextScope scope(PrimaryContext(CurrentGpu().value_or(0)));
    const std::span<const Function> functions = CheckedFunctions();
    std::vector<std::shared_ptr<void>> memory;
    const auto allocate = [&](int64_t bytes) {
      return memory.emplace_back(AllocateOnGpu(bytes)).get();
    };
    Buffers copies = {.workspace = static_cast<std::byte*>(allocate(arguments_.workspace_bytes))};
    for (size_t slot = 0; const int64_t bytes : arguments_.input_bytes) {
      copies.inputs[slot] = allocate(bytes);
      CopyBytes(copies.inputs[slot], buffers.inputs[slot], bytes);
      ++slot;
    }
    for (size_t slot = 0; const int64_t bytes : arguments_.output_bytes)
      copies.outputs[slot++] = allocate(bytes);
    Enqueue(functions, copies, nullptr);
    for (size_t slot = 0; slot < arguments_.output_bytes.size(); ++slot)
      CopyBytes(buffers.outputs[slot], copies.outputs[slot], arguments_.output_bytes[slot]);
  }

  void RunCuda(const Buffers& buffers, cudaStream_t stream) const override {
    Enqueue(functions_, buffers, stream);
  }

 private:
  // A launch that fails would end its lane, so what would make it fail is found here.
  std::span<const Function> CheckedFunctions() const {
    const std::vector<Function>& functions = op_.FunctionsFor(arguments_.type);
    for (size_t i = 0; i < functions.size(); ++i) {
      const LaunchShape& shape = arguments_.launches[i];
      if (shape.count == 0) continue;
      CheckBlock(shape.block, functions[i].most_threads);
      if (shape.shared_bytes < 0 || shape.shared_bytes > functions[i].most_shared_bytes) {
        throw OutOfRange("shared_bytes", "would be ", shape.shared_bytes, " for ",
                         op_.manifest().launches[i].kernel, ", which on this GPU can have 0 to ",
                         functions[i].most_shared_bytes, "; use smaller tiles");
      }
    }
    return functions;
  }

  void Enqueue(std::span<const Function> functions, const Buffers& buffers, CUstream stream) const {
    const auto clear = [&](const void* start, int64_t bytes) {
      if (bytes > 0 && op_.manifest().zero_outputs)
        CheckDriver(Cuda().cuMemsetD8Async(OnGpu(start), 0, bytes, stream), "clearing an output");
    };
    for (size_t slot = 0; slot < arguments_.output_bytes.size(); ++slot)
      clear(buffers.outputs[slot], arguments_.output_bytes[slot]);
    clear(buffers.workspace, arguments_.workspace_bytes);
    std::vector<uint64_t> words = arguments_.Words(buffers);
    void* parameter = words.data();
    for (size_t i = 0; i < functions.size(); ++i) {
      const auto& [grid, block, shared_bytes, count] = arguments_.launches[i];
      if (count == 0) continue;
      words.back() = count;
      const auto along = [](const Dims& sizes, size_t axis) {
        return static_cast<unsigned>(axis < sizes.size() ? sizes[axis] : 1);
      };
      CheckDriver(
          Cuda().cuLaunchKernel(functions[i].handle, along(grid, 0), along(grid, 1), along(grid, 2),
                                along(block, 0), along(block, 1), along(block, 2),
                                static_cast<unsigned>(shared_bytes), stream, &parameter, nullptr),
          "launching a user's kernel");
    }
  }

  const UserOperator& op_;
  Arguments arguments_;
  std::span<const Function> functions_;  // For the CUDA back end.
};

}  // namespace

std::unique_ptr<Kernel> PlanUserKernel(const UserOperator& op, Planner& planner) {
  return std::make_unique<UserKernel>(op, planner);
}

}  // namespace outboard::user_ops
