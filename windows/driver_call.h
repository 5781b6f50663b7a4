// Calls a function of the driver, and gives its result as the runtime's.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/driver.h"

namespace outboard {

template <class Function, class... Arguments>
static cudaError_t CallIfPresent(Function* function, Arguments... arguments) {
  if (function == nullptr) return cudaErrorInsufficientDriver;
  return static_cast<cudaError_t>(function(arguments...));
}

}  // namespace outboard

// The function is looked up once.
#define DRIVER(name, ...)                    \
  [&] {                                      \
    static OUTBOARD_DRIVER_FUNCTION(name);   \
    return CallIfPresent(name, __VA_ARGS__); \
  }()
