#include "client/native/frameworks/gpu_memory.h"

#include <array>
#include <bit>
#include <unordered_map>

#include "kernels/cuda/context.h"

namespace outboard::native {
namespace {

constexpr size_t kAnswersKept = 4096;

struct MoreDriverFunctions {
  OUTBOARD_DRIVER_FUNCTION(cuMemcpyAsync);
  OUTBOARD_DRIVER_FUNCTION(cuMemRetainAllocationHandle);
};

const MoreDriverFunctions& MoreOfTheDriver() {
  static const MoreDriverFunctions functions;
  return functions;
}

bool IsVirtualMemory(int gpu, uint64_t address) {
  const ContextScope scope(ContextOf(gpu));
  CUmemGenericAllocationHandle handle = 0;
  const CUresult result =
      MoreOfTheDriver().cuMemRetainAllocationHandle(&handle, std::bit_cast<void*>(address));
  if (result == CUDA_SUCCESS) Driver().cuMemRelease(handle);
  return result == CUDA_SUCCESS;
}

}  // namespace

CUcontext ContextOf(int gpu) {
  thread_local std::unordered_map<int, CUcontext> contexts;
  CUcontext& context = contexts[gpu];
  if (context == nullptr) context = PrimaryContext(gpu);
  return context;
}

bool IsShareable(int gpu, uint64_t address) {
  std::array attributes = {CU_POINTER_ATTRIBUTE_BUFFER_ID,
                           CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
  uint64_t identity = 0;
  uint64_t has_ipc_handle = 0;
  std::array<void*, attributes.size()> values = {&identity, &has_ipc_handle};
  CheckDriver(
      Driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), address),
      "examining a tensor's memory");
  if (has_ipc_handle != 0) return true;
  // The driver logs each refusal, so it is asked once for each allocation.
  thread_local std::unordered_map<uint64_t, bool> answers;
  if (const auto known = answers.find(identity); known != answers.end()) return known->second;
  if (answers.size() >= kAnswersKept) answers.clear();
  return answers[identity] = IsVirtualMemory(gpu, address);
}

void CopyOnGpu(int gpu, void* stream, uint64_t to, uint64_t from, uint64_t bytes) {
  const ContextScope scope(ContextOf(gpu));
  CheckDriver(MoreOfTheDriver().cuMemcpyAsync(to, from, bytes, static_cast<CUstream>(stream)),
              "copying a tensor on the GPU");
}

}  // namespace outboard::native
