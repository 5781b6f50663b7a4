#include "kernels/user_ops/gpu.h"

#include "kernels/core/error.h"

namespace outboard::user_ops {
namespace {

int AttributeOfGpu(CUdevice_attribute attribute, int gpu) {
  int value = 0;
  CheckDriver(Cuda().cuDeviceGetAttribute(&value, attribute, gpu), "asking about the GPU");
  return value;
}

Function FunctionIn(CUmodule module, const std::string& symbol) {
  CUfunction handle = nullptr;
  CheckDriver(Cuda().cuModuleGetFunction(&handle, module, symbol.c_str()), "finding its kernel");
  const auto attribute = [&](CUfunction_attribute name) {
    int value = 0;
    CheckDriver(Cuda().cuFuncGetAttribute(&value, name, handle), "loading its kernel");
    return value;
  };
  const int shared_bytes = AttributeOfGpu(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                                          CurrentGpu().value_or(0)) -
                           attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  // A kernel gets more than the usual 48 KiB only if it has asked. Before Volta there is no more.
  const int usual_bytes = attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  if (shared_bytes > usual_bytes) {
    CheckDriver(Cuda().cuFuncSetAttribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                          shared_bytes),
                "granting shared memory");
  }
  return {handle, attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
          std::max(shared_bytes, usual_bytes), attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)};
}

}  // namespace

const ModuleFunctions& Cuda() {
  Driver();
  static const ModuleFunctions functions;
  return functions;
}

std::optional<int> CurrentGpu() {
  try {
    CUdevice gpu = 0;
    return Cuda().cuCtxGetDevice(&gpu) == CUDA_SUCCESS ? gpu : 0;
  } catch (const Error&) {
    return std::nullopt;
  }
}

int ArchitectureOf(int gpu) {
  return 10 * AttributeOfGpu(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu) +
         AttributeOfGpu(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu);
}

std::vector<Function> Load(const Module& module) {
  CUmodule loaded = nullptr;
  CheckDriver(Cuda().cuModuleLoadData(&loaded, module.machine_code.c_str()), "loading it");
  std::vector<Function> functions;
  functions.reserve(module.symbols.size());
  for (const std::string& symbol : module.symbols) functions.push_back(FunctionIn(loaded, symbol));
  return functions;
}

}  // namespace outboard::user_ops
