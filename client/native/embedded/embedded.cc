#include "client/native/embedded/embedded.h"

#include <atomic>
#include <bit>
#include <tuple>

#include "kernels/cpu/host.h"
#include "kernels/cpu/system.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cuda/context.h"
#include "kernels/operators.h"

namespace outboard::native {
namespace {

std::atomic<ThreadPool*> shared_pool = nullptr;

// Never destroyed: a forked child has none of its threads, and starts its own.
ThreadPool& Pool() {
  [[maybe_unused]] static const bool registered = [] {
    InForkedChildren([] { shared_pool = nullptr; });
    return true;
  }();
  ThreadPool* pool = shared_pool;
  if (pool != nullptr) return *pool;
  auto made = std::make_unique<ThreadPool>(UsableCores());
  return shared_pool.compare_exchange_strong(pool, made.get()) ? *made.release() : *pool;
}

bool IsCapturing(CUstream stream) {
  if (stream == nullptr) return false;  // The legacy stream is never captured.
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CheckDriver(Driver().cuStreamIsCapturing(stream, &status), "examining the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// While a graph is being captured, CUDA forbids calls such as cudaMalloc, since a replay would not
// repeat them. A first call makes some that need no repeating: it starts the runtime and cuDNN, and
// loads kernels. This allows them on this thread.
class RelaxedCapture {
 public:
  RelaxedCapture() { exchange_(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { exchange_(&mode_); }

 private:
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_ =
      Driver().cuThreadExchangeStreamCaptureMode;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace

EmbeddedCall::EmbeddedCall(const OutboardSignature& signature, std::optional<int> gpu,
                           bool in_place) {
  std::optional<ContextScope> scope;  // cuDNN plans for the current GPU.
  std::optional<RelaxedCapture> relaxed;
  if (gpu) {
    CheckDriverVersion();
    scope.emplace(context_ = PrimaryContext(*gpu));
    relaxed.emplace();
  }
  Plan plan = MakePlan(signature.signature, gpu ? Backend::kCuda : Backend::kCpu);
  std::vector<Operand> operands = signature.inputs;
  for (const std::string& name : signature.signature.outputs) {
    const auto& layouts =
        signature.output_layouts.contains(name) ? signature.output_layouts : plan.outputs();
    plan.ValidateOutput(name, layouts.at(name));
    operands.push_back({name, layouts.at(name), in_place ? Role::kOutputInPlace : Role::kOutput});
  }
  call_ = std::make_unique<PreparedCall>(std::move(plan), std::move(operands));
}

// A graph may be replayed at any time, and its nodes may run code that the plan's cuDNN engine
// owns. So a plan that was captured is never destroyed.
EmbeddedCall::~EmbeddedCall() {
  if (captured_) std::ignore = call_.release();
}

bool EmbeddedCall::Run(CUstream stream, uint64_t /*staged*/, const uint64_t* addresses) const {
  const std::vector<Operand>& operands = route().operands();
  std::array<std::byte*, size_t{2} * kMaxTensors> storage;
  const std::span pointers(storage.data(), operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (addresses[i] == 0 && operands[i].spec.elements() > 0) return false;
    pointers[i] = std::bit_cast<std::byte*>(addresses[i]);
  }
  if (context_ == nullptr) {
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].role != Role::kInput)
        PreferHugePages(pointers[i], operands[i].spec.extent_bytes());
    }
    route().Run(pointers, AllocateHost(route().workspace_bytes()).get(), Pool());
  } else {
    const ContextScope scope(context_);
    std::optional<RelaxedCapture> relaxed;
    if (IsCapturing(stream)) {
      captured_ = true;
      relaxed.emplace();
    }
    route().Run(pointers, std::bit_cast<std::byte*>(addresses[operands.size()]), stream);
  }
  return true;
}

}  // namespace outboard::native
