#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/ops/deform_conv2d/launch.h"
#include "kernels/ops/deform_conv2d/sample.h"

namespace outboard::deform_conv {

// A slab's part of y, and the bias for it.
template <class T>
struct Result {
  T* y = nullptr;
  Strides strides;
  Companion<T> bias;
  int64_t first_pixel = 0;
  Divisor<int64_t> image_pixels;

  Result() = default;
  Result(const Job& job, Slab slab)
      : y(job.buffers.Output<T>(0)),
        strides(Strides::Of(job.plan.layouts[kDy])),
        bias(BiasAt<T>(job.plan, job.buffers.inputs[kBias])),
        first_pixel(slab.first),
        image_pixels(job.plan.geometry.image_pixels()) {}

  // The first channel of a pixel of the slab.
  __device__ __forceinline__ T* At(int64_t row) const {
    const auto [image, pixel] = image_pixels.Divide(first_pixel + row);
    return y + strides.At(image, 0, pixel);
  }

  __device__ __forceinline__ Compute<T> BiasOf(int64_t channel) const {
    return bias ? bias[channel] : 0;
  }
};

}  // namespace outboard::deform_conv
