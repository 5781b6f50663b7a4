// CUDA cannot list a program's kernels. But the code that nvcc generates announces each one to the
// runtime before `main`, and the linker's --wrap sends those announcements through this file.

#include "server/execution/kernel_loading.h"

#include <vector>

#include "kernels/cuda/cuda_check.h"

namespace outboard::server {
namespace {

std::vector<const void*>& OwnKernels() {
  static std::vector<const void*> kernels;
  return kernels;
}

void LoadKernel(const void* kernel) {
  cudaFuncAttributes attributes = {};
  CheckCuda(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  size_t stack_bytes = 0;
  CheckCuda(cudaDeviceGetLimit(&stack_bytes, cudaLimitStackSize), "asking for the stacks' size");
  if (attributes.localSizeBytes > stack_bytes) {
    CheckCuda(cudaDeviceSetLimit(cudaLimitStackSize, attributes.localSizeBytes),
              Text("giving each thread ", attributes.localSizeBytes, " bytes of local memory"));
  }
}

}  // namespace

using Announce = void(void** module, const char* kernel, char* device_function, const char* name,
                      int thread_limit, uint3* thread, uint3* block, dim3* threads, dim3* blocks,
                      int* warp_size);
Announce AnnounceToRuntime asm("__real___cudaRegisterFunction");
Announce NoteAndAnnounce asm("__wrap___cudaRegisterFunction");

void NoteAndAnnounce(void** module, const char* kernel, char* device_function, const char* name,
                     int thread_limit, uint3* thread, uint3* block, dim3* threads, dim3* blocks,
                     int* warp_size) {
  OwnKernels().push_back(kernel);
  AnnounceToRuntime(module, kernel, device_function, name, thread_limit, thread, block, threads,
                    blocks, warp_size);
}

void LoadOwnKernels() {
  for (const void* kernel : OwnKernels()) LoadKernel(kernel);
}

size_t CountOwnKernels() { return OwnKernels().size(); }

}  // namespace outboard::server
