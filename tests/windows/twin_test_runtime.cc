// What the kernels' tests need of the CUDA runtime, beyond windows/cuda_runtime.cc.

#include <cuda_runtime_api.h>

#include "kernels/cuda/driver.h"
#include "windows/driver_call.h"

using namespace outboard;

// Each test asks this first. So here it gets its context, as the library's callers bring theirs.
cudaError_t cudaGetDeviceCount(int* count) {
  if (DriverVersion() == 0) return cudaErrorInsufficientDriver;
  CUcontext context = nullptr;
  CheckDriver(Driver().cuDevicePrimaryCtxRetain(&context, 0), "starting the GPU");
  const cudaError_t failure = DRIVER(cuCtxSetCurrent, context);
  return failure != cudaSuccess ? failure : DRIVER(cuDeviceGetCount, count);
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = nullptr;
  if (bytes == 0) return cudaSuccess;
  return DRIVER(cuMemAlloc, reinterpret_cast<CUdeviceptr*>(memory), bytes);
}

cudaError_t cudaFree(void* memory) {
  return DRIVER(cuMemFree, reinterpret_cast<CUdeviceptr>(memory));
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t failure = cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return failure != cudaSuccess ? failure : cudaStreamSynchronize(nullptr);
}
