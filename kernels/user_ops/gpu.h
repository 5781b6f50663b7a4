// Loads and launches users' kernels. It asks only the driver, which both engines have.
#pragma once

#include <optional>

#include "kernels/cuda/driver.h"
#include "kernels/user_ops/nvrtc.h"

namespace outboard::user_ops {

struct ModuleFunctions {
  OUTBOARD_DRIVER_FUNCTION(cuCtxGetDevice);
  OUTBOARD_DRIVER_FUNCTION(cuCtxGetLimit);
  OUTBOARD_DRIVER_FUNCTION(cuCtxSetLimit);
  OUTBOARD_DRIVER_FUNCTION(cuDeviceGetAttribute);
  OUTBOARD_DRIVER_FUNCTION(cuFuncGetAttribute);
  OUTBOARD_DRIVER_FUNCTION(cuFuncSetAttribute);
  OUTBOARD_DRIVER_FUNCTION(cuLaunchKernel);
  OUTBOARD_DRIVER_FUNCTION(cuMemAlloc);
  OUTBOARD_DRIVER_FUNCTION(cuMemcpy);
  OUTBOARD_DRIVER_FUNCTION(cuMemFree);
  OUTBOARD_DRIVER_FUNCTION(cuMemsetD8Async);
  OUTBOARD_DRIVER_FUNCTION(cuModuleGetFunction);
  OUTBOARD_DRIVER_FUNCTION(cuModuleLoadData);
};

// Throws unless the driver starts.
const ModuleFunctions& Cuda();

// That of the thread's context, or the first if it has none. None if the driver does not start.
std::optional<int> CurrentGpu();
// As in sm_90.
int ArchitectureOf(int gpu);

// A kernel on one GPU, and what a launch of it can have.
struct Function {
  CUfunction handle;
  int most_threads, most_shared_bytes;
  int local_bytes;  // For each thread.
};

// Onto the current context, for good: a CUDA graph may hold the code, and unloading it would wait
// for the whole GPU.
std::vector<Function> Load(const Module& module);

}  // namespace outboard::user_ops
