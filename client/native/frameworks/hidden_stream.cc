#include "client/native/frameworks/hidden_stream.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <optional>
#include <thread>

#include "client/native/frameworks/gpu_memory.h"
#include "client/native/status.h"
#include "kernels/cuda/context.h"

namespace outboard::native {
namespace {

struct MoreDriverFunctions {
  OUTBOARD_DRIVER_FUNCTION(cuCtxGetDevice);
  OUTBOARD_DRIVER_FUNCTION(cuLaunchHostFunc);
  OUTBOARD_DRIVER_FUNCTION(cuMemcpy);
  OUTBOARD_DRIVER_FUNCTION(cuMemcpyAsync);
  OUTBOARD_DRIVER_FUNCTION(cuMemsetD32Async);
  OUTBOARD_DRIVER_FUNCTION(cuStreamCreate);
  OUTBOARD_DRIVER_FUNCTION(cuStreamDestroy);
  OUTBOARD_DRIVER_FUNCTION(cuStreamSynchronize);
};

const MoreDriverFunctions& More() {
  Driver();  // Which throws unless there is one.
  static const MoreDriverFunctions functions;
  return functions;
}

// kHost for any host memory. The driver gives pinned memory a GPU's ordinal too.
int GpuHolding(uint64_t address) {
  std::array asked = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  unsigned kind = 0;
  int gpu = kHost;
  std::array<void*, 2> answers = {&kind, &gpu};
  CheckDriver(Driver().cuPointerGetAttributes(asked.size(), asked.data(), answers.data(), address),
              "finding a tensor's GPU");
  return kind == CU_MEMORYTYPE_DEVICE ? gpu : kHost;
}

std::optional<int> CurrentGpu() {
  CUdevice gpu = 0;
  return More().cuCtxGetDevice(&gpu) == CUDA_SUCCESS ? std::optional(gpu) : std::nullopt;
}

struct Site {
  int gpu;  // By CUDA's numbers, which need not be the framework's.
  bool holds_all_inputs;
};

Site SiteOf(const DenseCall& call) {
  std::vector<int> holders;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i].bytes() > 0) holders.push_back(GpuHolding(call.addresses[i]));
  }
  const auto first = std::ranges::find_if(holders, [](int holder) { return holder != kHost; });
  const std::optional<int> gpu = first == holders.end() ? CurrentGpu() : *first;
  if (!gpu) throw Error(Code::kFailedPrecondition, "none of the call's tensors is on a GPU");
  return {*gpu, std::ranges::count(holders, *gpu) == std::ssize(holders)};
}

// The one in which the framework has enqueued its work.
CUcontext FrameworkContext(int gpu) {
  if (CurrentGpu() != gpu) return ContextOf(gpu);
  CUcontext current = nullptr;
  CheckDriver(Driver().cuCtxGetCurrent(&current), "finding the framework's context");
  return current;
}

void WaitForContext() { CheckDriver(Driver().cuCtxSynchronize(), "waiting for the GPU"); }

std::vector<uint64_t> AddressesOf(const DenseCall& call, const std::vector<uint64_t>& outputs,
                                  uint64_t workspace) {
  std::vector<uint64_t> all;
  all.reserve(call.addresses.size() + outputs.size() + 1);
  all.insert(all.end(), call.addresses.begin(), call.addresses.end());
  all.insert(all.end(), outputs.begin(), outputs.end());
  all.push_back(workspace);
  return all;
}

void RunInPlace(const DenseCall& call, int gpu, CallMemory& memory) {
  const auto plan = FindPlan(call.description, call.inputs, gpu);
  const std::vector<uint64_t> outputs = memory.Outputs(plan->outputs());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (plan->outputs()[i].elements() > 0 && GpuHolding(outputs[i]) != gpu)
      throw Error(Code::kInternal, "the framework has not put an output on the inputs' GPU");
  }
  const int64_t bytes = plan->workspace_bytes();
  const auto addresses = AddressesOf(call, outputs, bytes > 0 ? memory.Scratch(bytes) : 0);
  const ContextScope scope(ContextOf(gpu));
  WaitForContext();
  try {
    plan->Run(nullptr, addresses);
  } catch (const std::exception&) {
    More().cuStreamSynchronize(nullptr);  // The framework is about to reuse the memory.
    throw;
  }
  CheckDriver(More().cuStreamSynchronize(nullptr), "running the call");
}

// Needs none of our kernels on this GPU, and no context but the framework's.
void RunThroughHost(const DenseCall& call, int gpu, CallMemory& memory) {
  const auto plan = FindPlan(call.description, call.inputs, kHost);
  const std::vector<uint64_t> outputs = memory.Outputs(plan->outputs());
  std::vector<std::shared_ptr<std::byte>> copies;
  std::vector<uint64_t> addresses;
  const auto stand_in = [&](int64_t bytes) {
    copies.push_back(AllocateHost(bytes));
    return addresses.emplace_back(std::bit_cast<uint64_t>(copies.back().get()));
  };
  const auto copy = [](uint64_t target, uint64_t source, int64_t bytes) {
    if (bytes > 0) CheckDriver(More().cuMemcpy(target, source, bytes), "copying a tensor");
  };

  const ContextScope scope(FrameworkContext(gpu));
  WaitForContext();
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const int64_t bytes = call.inputs[i].bytes();
    copy(stand_in(bytes), call.addresses[i], bytes);
  }
  for (const TensorSpec& spec : plan->outputs()) stand_in(spec.extent_bytes());
  addresses.push_back(0);
  plan->Run(nullptr, addresses);
  for (size_t i = 0; i < outputs.size(); ++i) {
    copy(outputs[i], addresses[call.inputs.size() + i], plan->outputs()[i].extent_bytes());
  }
  WaitForContext();
}

using Way = void(const DenseCall&, int gpu, CallMemory&);

// Plays the framework: it makes an input on a stream of its own, late, and has a call double it.
class Trial final : CallMemory {
 public:
  Trial(int gpu, CallMemory& memory)
      : gpu_(gpu),
        memory_(memory),
        scope_(FrameworkContext(gpu)),
        x_(memory.Scratch(kBytes)),
        y_(memory.Scratch(kBytes)) {
    CheckDriver(More().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "making a stream");
  }
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() override {
    driver_.cuStreamSynchronize(stream_);
    driver_.cuStreamDestroy(stream_);
  }

  // Empty if the way works. Throws what says nothing about it, such as the loss of the server.
  std::string FaultOf(Way& way) {
    try {
      // The first call is slow enough for any pending work to end by itself.
      return Doubles(way, 3) && Doubles(way, 5) ? "" : "a known result came out wrong";
    } catch (const Error& error) {
      if (error.code() != Code::kInternal && error.code() != Code::kFailedPrecondition) throw;
      return error.what();
    }
  }

 private:
  static constexpr std::array<int64_t, 1> kShape = {1024};
  static constexpr int64_t kBytes = kShape[0] * sizeof(float);
  static constexpr std::chrono::milliseconds kDelay{20};

  std::vector<uint64_t> Outputs(const std::vector<TensorSpec>& /*specs*/) override { return {y_}; }
  uint64_t Scratch(int64_t bytes) override { return memory_.Scratch(bytes); }

  void Fill(uint64_t address, float value) {
    CheckDriver(
        driver_.cuMemsetD32Async(address, std::bit_cast<uint32_t>(value), kShape[0], stream_),
        "filling a tensor");
  }

  bool Doubles(Way& way, float value) {
    WaitForContext();
    Fill(x_, 0);
    const auto delay = [](void*) { std::this_thread::sleep_for(kDelay); };
    CheckDriver(driver_.cuLaunchHostFunc(stream_, delay, nullptr), "delaying a stream");
    Fill(x_, value);
    Fill(y_, 0);
    const DenseTensor x = {DType::kFloat32, kShape};
    way({R"(["bias_act", [["gain", 2]], ["x"], ["y"]])", {&x, 1}, {&x_, 1}}, gpu_, *this);
    CheckDriver(driver_.cuMemcpyAsync(std::bit_cast<uint64_t>(found_.data()), y_, kBytes, stream_),
                "reading a result");
    CheckDriver(driver_.cuStreamSynchronize(stream_), "reading a result");
    return std::ranges::count(found_, 2 * value) == kShape[0];
  }

  const MoreDriverFunctions& driver_ = More();
  int gpu_;
  CallMemory& memory_;
  ContextScope scope_;
  uint64_t x_, y_;
  CUstream stream_ = nullptr;
  std::array<float, kShape[0]> found_ = {};
};

// Threads whose first calls coincide each make a trial: a lock could not be held across Python.
Way& CheckedWay(int gpu, CallMemory& memory) {
  static std::atomic<Way*> chosen = nullptr;
  Way* way = chosen;
  if (way != nullptr) return *way;
  Trial trial(gpu, memory);
  const std::string fault = trial.FaultOf(RunInPlace);
  if (fault.empty()) return chosen.compare_exchange_strong(way, RunInPlace) ? RunInPlace : *way;
  if (const std::string other = trial.FaultOf(RunThroughHost); !other.empty()) {
    throw Error(Code::kFailedPrecondition,
                Text("Outboard's check of this GPU has failed, both in place (", fault,
                     ") and through the host (", other, "); put the call on the CPU"));
  }
  if (chosen.exchange(RunThroughHost) != RunThroughHost) {
    std::fprintf(stderr,
                 "outboard: the check of calls on GPU tensors has failed (%s), so they go through "
                 "the host. That is right, but slow.\n",
                 fault.c_str());
  }
  return RunThroughHost;
}

class MemoryByCallback final : public CallMemory {
 public:
  explicit MemoryByCallback(OutboardAllocate* allocate) : allocate_(allocate) {}

  std::vector<uint64_t> Outputs(const std::vector<TensorSpec>& specs) override {
    std::vector<uint64_t> addresses(specs.size());
    for (int i = 0; i < std::ssize(specs); ++i) addresses[i] = Allocate(i, specs[i].extent_bytes());
    return addresses;
  }
  uint64_t Scratch(int64_t bytes) override { return Allocate(-1, bytes); }

 private:
  uint64_t Allocate(int output, int64_t bytes) const {
    const uint64_t address = allocate_(output, bytes);
    if (address != 0 || bytes == 0) return address;
    throw Error(Code::kResourceExhausted, Text("the framework cannot allocate ", bytes, " bytes"));
  }

  OutboardAllocate* allocate_;
};

}  // namespace

void RunOnHost(const DenseCall& call, CallMemory& memory) {
  const auto plan = FindPlan(call.description, call.inputs, kHost);
  plan->Run(nullptr, AddressesOf(call, memory.Outputs(plan->outputs()), 0));
}

void RunBesideHiddenStream(const DenseCall& call, CallMemory& memory) {
  const auto [gpu, holds_all_inputs] = SiteOf(call);
  Way& checked = CheckedWay(gpu, memory);
  (holds_all_inputs ? checked : RunThroughHost)(call, gpu, memory);
}

}  // namespace outboard::native

int outboard_run_beside_hidden_stream(const char* description, const int64_t* inputs,
                                      OutboardAllocate* allocate) {
  using namespace outboard;
  using namespace outboard::native;
  return StatusOf([&] {
    std::vector<DenseTensor> tensors(*inputs++);
    std::vector<uint64_t> addresses;
    for (DenseTensor& tensor : tensors) {
      tensor = {static_cast<DType>(inputs[0]), {inputs + 2, static_cast<size_t>(inputs[1])}};
      inputs += 2 + tensor.shape.size();
      addresses.push_back(*inputs++);
    }
    MemoryByCallback memory(allocate);
    RunBesideHiddenStream({description, tensors, addresses}, memory);
  });
}
