// A CUDA driver without a GPU, as far as the client needs one. No built-in kernel can run on it.
// tests/user_ops/on_host adds what users' kernels need.
//
// All memory is the host's, and passes for that of GPU 0. Work on a stream is done only when
// somebody waits for it, so a missing wait always gives a wrong result. For one thread at a time.
//
// A stream can be captured. Its work is then kept for replays, and what CUDA forbids is refused.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <utility>
#include <vector>

namespace {

using Context = const char*;

struct Stream {
  Context context;
  std::deque<std::function<void()>> pending;

  void Finish() {
    for (; !pending.empty(); pending.pop_front()) pending.front()();
  }
};

constexpr int kDeviceMemory = 2, kMemoryType = 2;
constexpr int kBufferId = 7, kRangeSize = 12, kComputeCapabilityMajor = 75, kMpsEnabled = 133;
constexpr int kProcessors = 16, kSharedBytesOfProcessor = 81, kSharedBytesOfBlock = 97;
constexpr int kOutOfMemory = 2, kForbiddenByCapture = 900, kRelaxed = 2;
constexpr size_t kLargestAllocation = 1 << 30;
constexpr Context kPrimary = "primary";

std::list<Stream> streams;
std::vector<Context> contexts = {kPrimary};
Stream* capturing = nullptr;
std::vector<std::function<void()>> graph;
thread_local int capture_mode = 0;

bool IsForbidden() { return capturing != nullptr && capture_mode != kRelaxed; }

int Enqueue(Stream* stream, std::function<void()> work) {
  if (stream == nullptr) {
    work();
  } else if (stream == capturing) {
    graph.push_back(std::move(work));
  } else {
    stream->pending.push_back(std::move(work));
  }
  return 0;
}

}  // namespace

extern "C" {

// For the tests.
int context_waits = 0;
int context_waits_work = 1;
void* host_address = nullptr;  // The one tensor that does not pass for the GPU's.
void use_another_context() { contexts = {"another"}; }
int relaxations = 0;
// Null ends it.
void capture(Stream* stream) {
  if (stream != nullptr) graph.clear();
  capturing = stream;
}
void replay() {
  for (const auto& work : graph) work();
}

int cuInit(unsigned /*flags*/) { return 0; }
int cuDriverGetVersion(int* version) {
  *version = 13000;
  return 0;
}
int cuGetErrorString(int /*error*/, const char** text) {
  *text = "the stand-in refuses";
  return 0;
}
int cuDeviceGetCount(int* count) {
  *count = 1;
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int /*gpu*/) {
  const std::map<int, int> hopper = {{kComputeCapabilityMajor, 9},
                                     {kMpsEnabled, 1},
                                     {kProcessors, 132},
                                     {kSharedBytesOfBlock, 227 * 1024},
                                     {kSharedBytesOfProcessor, 228 * 1024}};
  *value = hopper.contains(attribute) ? hopper.at(attribute) : 0;
  return 0;
}
int cuDeviceGetName(char* name, int size, int /*gpu*/) {
  std::strncpy(name, "Stand-in", size);
  return 0;
}
int cuDeviceGetUuid_v2(char* uuid, int /*gpu*/) {
  std::memset(uuid, 1, 16);
  return 0;
}

int cuDevicePrimaryCtxRetain(Context* context, int /*gpu*/) {
  *context = kPrimary;
  return 0;
}
int cuCtxGetCurrent(Context* context) {
  *context = contexts.back();
  return 0;
}
int cuCtxGetDevice(int* gpu) { return *gpu = 0; }
int cuCtxPushCurrent_v2(Context context) {
  contexts.push_back(context);
  return 0;
}
int cuCtxPopCurrent_v2(Context* /*popped*/) {
  contexts.pop_back();
  return 0;
}
int cuCtxSynchronize() {
  if (capturing != nullptr) return kForbiddenByCapture;
  ++context_waits;
  for (Stream& stream : streams) {
    if (context_waits_work != 0 && stream.context == contexts.back()) stream.Finish();
  }
  return 0;
}

int cuPointerGetAttributes(unsigned count, const int* asked, int** answers, const void* address) {
  for (unsigned i = 0; i < count; ++i) {
    *answers[i] = asked[i] == kMemoryType && address != host_address ? kDeviceMemory : 0;
    // The lowest addresses pass for allocation number 1.
    if (asked[i] == kBufferId || asked[i] == kRangeSize) *answers[i] = 1;
  }
  return 0;
}

int cuMemAlloc_v2(void** memory, size_t bytes) {
  if (IsForbidden()) return kForbiddenByCapture;
  *memory = std::calloc(bytes, 1);
  return 0;
}
int cuMemFree_v2(void* memory) {
  std::free(memory);
  return 0;
}
int cuMemHostRegister_v2(void* /*memory*/, size_t /*bytes*/, unsigned /*flags*/) { return 0; }
int cuMemHostUnregister(void* /*memory*/) { return 0; }
int cuMemHostGetDevicePointer_v2(void** on_gpu, void* memory, unsigned /*flags*/) {
  *on_gpu = memory;
  return 0;
}

// The runtime's, for tests/client/stand_in_allocator.cc.
int cudaMalloc(void** /*memory*/, size_t bytes) {
  return bytes > kLargestAllocation ? kOutOfMemory : 0;
}
int cudaStreamSynchronize(Stream* /*stream*/) { return 0; }

int cuThreadExchangeStreamCaptureMode(int* mode) {
  relaxations += static_cast<int>(*mode == kRelaxed);
  std::swap(*mode, capture_mode);
  return 0;
}
int cuStreamIsCapturing(Stream* stream, int* status) {
  *status = static_cast<int>(stream != nullptr && stream == capturing);
  return 0;
}

int cuStreamCreate(Stream** stream, unsigned /*flags*/) {
  *stream = &streams.emplace_back(Stream{contexts.back(), {}});
  return 0;
}
int cuStreamDestroy_v2(Stream* /*stream*/) { return 0; }
int cuStreamSynchronize(Stream* stream) {
  if (IsForbidden() || (stream != nullptr && stream == capturing)) return kForbiddenByCapture;
  if (stream != nullptr) stream->Finish();
  return 0;
}

int cuLaunchHostFunc(Stream* stream, void (*function)(void*), void* argument) {
  return Enqueue(stream, [=] { function(argument); });
}
int cuMemsetD32Async(uint32_t* target, uint32_t value, size_t count, Stream* stream) {
  return Enqueue(stream, [=] { std::fill_n(target, count, value); });
}
int cuMemcpyAsync(void* target, const void* source, size_t bytes, Stream* stream) {
  return Enqueue(stream, [=] { std::memcpy(target, source, bytes); });
}
int cuMemcpy(void* target, const void* source, size_t bytes) {
  return cuMemcpyAsync(target, source, bytes, nullptr);
}
}
