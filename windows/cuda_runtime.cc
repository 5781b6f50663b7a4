// The functions of the CUDA runtime that the native library calls, over the driver's. NVIDIA's own
// static runtime for Windows needs Visual Studio's libraries.
//
// The linker names any function that is missing here. Unlike NVIDIA's, these never make a context
// current: the library's callers have. The two interfaces number their errors, attributes and flags
// alike.

#include <cuda_runtime_api.h>

#include <atomic>
#include <unordered_map>

#include "kernels/cpu/mutex.h"
#include "kernels/cuda/driver.h"
#include "windows/driver_call.h"

namespace outboard {
namespace {

// The device code of one source file. It is loaded when one of its kernels is first needed.
struct Module {
  const void* image;
  Mutex mutex = {};
  CUlibrary library OUTBOARD_GUARDED_BY(mutex) = nullptr;
};

struct BuiltInKernel {
  Module* module = nullptr;
  const char* name = nullptr;
  std::atomic<CUkernel> handle = nullptr;
};

// By the address of the host's stub. Filled as the library is loaded, and never destroyed, since
// frameworks' threads outlive static objects.
std::unordered_map<const void*, BuiltInKernel>& BuiltInKernels() {
  static auto& kernels = *new std::unordered_map<const void*, BuiltInKernel>;
  return kernels;
}

cudaError_t Load(BuiltInKernel& kernel) {
  Module& module = *kernel.module;
  const Lock lock(module.mutex);
  CUlibrary library = module.library;
  if (library == nullptr) {
    const cudaError_t failure = DRIVER(cuLibraryLoadData, &library, module.image, nullptr, nullptr,
                                       0U, nullptr, nullptr, 0U);
    if (failure != cudaSuccess) return failure;
    module.library = library;
  }
  CUkernel handle = nullptr;
  const cudaError_t result = DRIVER(cuLibraryGetKernel, &handle, library, kernel.name);
  if (result == cudaSuccess) kernel.handle = handle;
  return result;
}

// Gives `use` the current context's function for the kernel.
template <class Use>
cudaError_t WithFunction(const void* stub, const Use& use) {
  const auto found = BuiltInKernels().find(stub);
  if (found == BuiltInKernels().end()) return cudaErrorInvalidDeviceFunction;
  BuiltInKernel& kernel = found->second;
  cudaError_t failure = kernel.handle == nullptr ? Load(kernel) : cudaSuccess;
  CUfunction function = nullptr;
  if (failure == cudaSuccess)
    failure = DRIVER(cuKernelGetFunction, &function, kernel.handle.load());
  return failure != cudaSuccess ? failure : use(function);
}

CUdeviceptr AddressOf(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace
}  // namespace outboard

using namespace outboard;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
extern "C" {

// What Clang's code calls as the library is loaded.

struct FatbinWrapper {
  int magic, version;
  const void* image;
};

void* __cudaRegisterFatBinary(const FatbinWrapper* wrapper) { return new Module{wrapper->image}; }

int __cudaRegisterFunction(void* module, const void* stub, const char* name, ...) {
  BuiltInKernel& kernel = BuiltInKernels()[stub];
  kernel.module = static_cast<Module*>(module);
  kernel.name = name;
  return 0;
}

void __cudaUnregisterFatBinary(void* /*module*/) {}

// Only the stubs call these two, and only <<<...>>> would call a stub.
cudaError_t cudaSetupArgument(const void*, size_t, size_t) { return cudaErrorNotSupported; }
cudaError_t cudaLaunch(const void*) { return cudaErrorNotSupported; }

// Kernels.

cudaError_t cudaLaunchKernel(const void* stub, dim3 blocks, dim3 threads, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return WithFunction(stub, [&](CUfunction function) {
    return DRIVER(cuLaunchKernel, function, blocks.x, blocks.y, blocks.z, threads.x, threads.y,
                  threads.z, static_cast<unsigned>(shared_bytes), stream, arguments, nullptr);
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  return WithFunction(stub, [&](CUfunction function) {
    cudaError_t failure = cudaSuccess;
    const auto get = [&](CUfunction_attribute attribute) {
      int value = 0;
      if (failure == cudaSuccess) failure = DRIVER(cuFuncGetAttribute, &value, attribute, function);
      return value;
    };
    *attributes = {};
    attributes->sharedSizeBytes = get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    attributes->constSizeBytes = get(CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES);
    attributes->localSizeBytes = get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
    attributes->maxThreadsPerBlock = get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    attributes->numRegs = get(CU_FUNC_ATTRIBUTE_NUM_REGS);
    attributes->ptxVersion = get(CU_FUNC_ATTRIBUTE_PTX_VERSION);
    attributes->binaryVersion = get(CU_FUNC_ATTRIBUTE_BINARY_VERSION);
    attributes->maxDynamicSharedSizeBytes = get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    return failure;
  });
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return WithFunction(stub, [&](CUfunction function) {
    return DRIVER(cuFuncSetAttribute, function, static_cast<CUfunction_attribute>(attribute),
                  value);
  });
}

// Devices.

const char* cudaGetErrorString(cudaError_t error) {
  static OUTBOARD_DRIVER_FUNCTION(cuGetErrorString);
  const char* text = nullptr;
  if (cuGetErrorString != nullptr) cuGetErrorString(static_cast<CUresult>(error), &text);
  return text != nullptr ? text : "the NVIDIA driver is missing, or too old";
}

cudaError_t cudaGetDevice(int* gpu) { return DRIVER(cuCtxGetDevice, gpu); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int gpu) {
  return DRIVER(cuDeviceGetAttribute, value, static_cast<CUdevice_attribute>(attribute), gpu);
}

// Memory.

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream) {
  return DRIVER(cuMemAllocAsync, reinterpret_cast<CUdeviceptr*>(memory), bytes, stream);
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  return DRIVER(cuMemFreeAsync, AddressOf(memory), stream);
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int gpu) {
  return DRIVER(cuDeviceGetMemPool, pool, gpu);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytes) {
  return DRIVER(cuMemPoolTrimTo, pool, bytes);
}

// The addresses tell the direction.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  return DRIVER(cuMemcpyAsync, AddressOf(to), AddressOf(from), bytes, stream);
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  return DRIVER(cuMemsetD8Async, AddressOf(memory), static_cast<unsigned char>(value), bytes,
                stream);
}

// Streams and events.

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return DRIVER(cuStreamCreate, stream, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return DRIVER(cuStreamSynchronize, stream);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  CUstreamCaptureStatus found = CU_STREAM_CAPTURE_STATUS_NONE;
  const cudaError_t result = DRIVER(cuStreamIsCapturing, stream, &found);
  *status = static_cast<cudaStreamCaptureStatus>(found);
  return result;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return DRIVER(cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return DRIVER(cuEventCreate, event, flags);
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) { return DRIVER(cuEventDestroy, event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return DRIVER(cuEventRecord, event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return DRIVER(cuEventQuery, event); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return DRIVER(cuEventElapsedTime, milliseconds, start, end);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
