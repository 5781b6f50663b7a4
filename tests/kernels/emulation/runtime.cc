// The calls of the CUDA runtime that the linker leads here: the GPU's memory is the host's.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include "tests/kernels/emulation/threads.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

cudaError_t __wrap_cudaMalloc(void** memory, size_t bytes) {
  return posix_memalign(memory, 256, bytes) == 0 ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t __wrap_cudaFree(void* memory) {
  std::free(memory);
  return cudaSuccess;
}

cudaError_t __wrap_cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t __wrap_cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t /*stream*/) {
  std::memset(to, value, bytes);
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDevice(int* gpu) {
  *gpu = 0;
  return cudaSuccess;
}

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*gpu*/) {
  using outboard::emulation::card;
  const std::map<cudaDeviceAttr, int> values = {
      {cudaDevAttrComputeCapabilityMajor, card.capability / 10},
      {cudaDevAttrComputeCapabilityMinor, card.capability % 10},
      {cudaDevAttrMaxSharedMemoryPerBlock, std::min(card.block_bytes, 48 * 1024)},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, card.block_bytes},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, card.processor_bytes},
      {cudaDevAttrMultiProcessorCount, card.processors}};
  *value = values.at(attribute);
  return cudaSuccess;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
