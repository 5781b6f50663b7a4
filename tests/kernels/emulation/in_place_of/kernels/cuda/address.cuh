// kernels/cuda/address.cuh for the host.
#pragma once

#include "kernels/cuda/device.cuh"

namespace outboard {

template <class T>
T* At(T* base, int index) {
  return base + index;
}

}  // namespace outboard
