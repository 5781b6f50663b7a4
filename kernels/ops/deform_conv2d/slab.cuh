// How the kernels that sample see a slab's pixels and channels.
#pragma once

#include <bit>

#include "kernels/cuda/device.cuh"
#include "kernels/ops/deform_conv2d/launch.h"
#include "kernels/ops/deform_conv2d/sample.h"
#include "kernels/ops/deform_conv2d/tuning.h"

namespace outboard::deform_conv {

// The channels that a lane takes at once, where it can.
inline constexpr int kWide = 4;

inline bool HasWideChannels(const Plan& plan) {
  const Geometry& g = plan.geometry;
  return plan.dtype != DType::kFloat64 && g.point_channels % kWide == 0 &&
         g.group_inputs % kWide == 0;
}

inline int BitsOf(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
}

// A team has 2^bits lanes, side by side on one sample, and each takes `width` channels.
inline int TeamBitsOf(const Plan& plan, int width) {
  const int64_t most_lanes = tuning::kTeamBytes / (width * SizeOf(plan.dtype));
  return BitsOf(std::min({plan.geometry.point_channels / width, most_lanes, int64_t{kWarpSize}}));
}

class SlabPixels {
 public:
  SlabPixels(const Geometry& g, Slab slab)
      : slab_(slab), image_pixels_(g.image_pixels()), image_width_(g.x.outputs) {}

  __device__ __forceinline__ bool Has(int row) const { return row < slab_.count; }

  __device__ __forceinline__ Pixel At(int row) const {
    const auto [image, index] = image_pixels_.Divide(slab_.first + row);
    const auto [down, across] = image_width_.Divide(index);
    return {image, index, down, across};
  }

 private:
  Slab slab_;
  Divisor<int64_t> image_pixels_, image_width_;
};

}  // namespace outboard::deform_conv
