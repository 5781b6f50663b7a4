// A server loads this as its cuDNN. It passes each call on to the library named by REAL_CUDNN, and
// makes trouble when a test puts one of these files into the folder named by FAULT_SWITCHES:
//
//   refuse  Convolutions fail for lack of memory, while the file exists.
//   hold    The next convolution renames it to `held`, and waits up to 2 minutes for that to go.
//   fill    The server's allocations find the GPU full, while the file exists. `full` confirms it.
//
// It leaves the file `misaligned` there when the GPU gets a convolution of misaligned tensors.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

namespace {

constexpr int kDeviceAllocationFailed = 4004, kDataPointers = 1001;
constexpr int kPauseMicroseconds = 10'000, kMostPauses = 12'000;

// Of the convolution that this thread is about to launch.
thread_local bool is_misaligned = false;
thread_local cudaStream_t next_stream = nullptr;

std::string Switch(const char* name) { return std::string(std::getenv("FAULT_SWITCHES")) + name; }
bool IsOn(const char* name) { return access(Switch(name).c_str(), F_OK) == 0; }

template <class Result = int, class... Arguments>
Result Real(const char* name, Arguments... arguments) {
  static void* const library = dlopen(std::getenv("REAL_CUDNN"), RTLD_LAZY);
  if (library == nullptr) std::abort();
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

// A small pool that is used up stands for the whole card, which other tests need.
bool SwitchToFullPool() {
  constexpr int kMostAllocations = 1024;
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.maxSize = 32 << 20;
  cudaMemPool_t pool = nullptr;
  if (cudaMemPoolCreate(&pool, &properties) != cudaSuccess) return false;
  for (const size_t bytes : {1 << 20, 1 << 12}) {
    void* memory = nullptr;
    for (int count = 0; cudaMallocFromPoolAsync(&memory, bytes, pool, nullptr) == cudaSuccess;) {
      if (++count == kMostAllocations) return false;
    }
  }
  return cudaDeviceSetMemPool(0, pool) == cudaSuccess;
}

void FillOnRequest() {
  while (!IsOn("fill")) usleep(kPauseMicroseconds);
  cudaMemPool_t usual = nullptr;
  if (cudaDeviceGetMemPool(&usual, 0) != cudaSuccess || !SwitchToFullPool()) return;
  std::ofstream(Switch("full")).close();
  while (IsOn("fill")) usleep(kPauseMicroseconds);
  cudaDeviceSetMemPool(0, usual);
  unlink(Switch("full").c_str());
}

__attribute__((constructor)) void Start() { std::thread(FillOnRequest).detach(); }

}  // namespace

extern "C" {

int cudnnBackendExecute(void* handle, void* plan, void* pointers) {
  if (IsOn("refuse")) return kDeviceAllocationFailed;
  if (std::rename(Switch("hold").c_str(), Switch("held").c_str()) == 0) {
    for (int pauses = 0; pauses < kMostPauses && IsOn("held"); ++pauses) usleep(kPauseMicroseconds);
    unlink(Switch("held").c_str());
  }
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(next_stream, &capture);
  if (is_misaligned && capture == cudaStreamCaptureStatusNone)
    std::ofstream(Switch("misaligned")).close();
  return Real(__func__, handle, plan, pointers);
}

int cudnnSetStream(void* handle, cudaStream_t stream) {
  next_stream = stream;
  return Real(__func__, handle, stream);
}

int cudnnCreate(void** handle) { return Real(__func__, handle); }
int cudnnBackendCreateDescriptor(int kind, void** made) { return Real(__func__, kind, made); }
int cudnnBackendDestroyDescriptor(void* descriptor) { return Real(__func__, descriptor); }
int cudnnBackendFinalize(void* descriptor) { return Real(__func__, descriptor); }
const char* cudnnGetErrorString(int status) { return Real<const char*>(__func__, status); }

int cudnnBackendSetAttribute(void* descriptor, int name, int type, int64_t count,
                             const void* values) {
  if (name == kDataPointers) {
    const auto* addresses = static_cast<const uintptr_t*>(values);
    is_misaligned = std::any_of(addresses, addresses + count, [](auto at) { return at % 16 != 0; });
  }
  return Real(__func__, descriptor, name, type, count, values);
}

int cudnnBackendGetAttribute(void* descriptor, int name, int type, int64_t most, int64_t* count,
                             void* values) {
  return Real(__func__, descriptor, name, type, most, count, values);
}

}  // extern "C"
