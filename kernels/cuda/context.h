#pragma once

#include "kernels/cuda/driver.h"

namespace outboard {

// The context that frameworks use on `gpu`. It is kept until the process ends.
inline CUcontext PrimaryContext(int gpu) {
  CUcontext context = nullptr;
  CheckDriver(Driver().cuDevicePrimaryCtxRetain(&context, gpu), "opening the GPU");
  return context;
}

// Makes a context current, and then leaves the caller's thread as it was.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) {
    CUcontext current = nullptr;
    Driver().cuCtxGetCurrent(&current);
    pushed_ = current != context && Driver().cuCtxPushCurrent(context) == CUDA_SUCCESS;
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    CUcontext popped = nullptr;
    if (pushed_) pop_(&popped);
  }

 private:
  decltype(&cuCtxPopCurrent) pop_ = Driver().cuCtxPopCurrent;
  bool pushed_;
};

}  // namespace outboard
