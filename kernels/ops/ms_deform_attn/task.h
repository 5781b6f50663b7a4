// A call's tensors and its samples' arithmetic, for the CPU and CUDA alike.
#pragma once

#include <cmath>

#include "kernels/ops/ms_deform_attn/levels.h"

namespace outboard::ms_deform_attn {

// A sample's taps are the four pixels around it:  0 1
//                                                 2 3
inline constexpr int kTaps = 4;
inline constexpr int kOutside = -1;

// By default it has no taps, and adds nothing.
template <class A>
struct Sample {
  Level level;
  int left = -2, top = -2;  // Of tap 0.
  A across = 0, down = 0;   // From tap 0, or NaN if the sample has no place.
  A weight = 0;

  Sample() = default;
  OUTBOARD_INLINE Sample(const Level& in, A u, A v, A attention) : level(in), weight(attention) {
    const auto width = static_cast<A>(level.width);
    const auto height = static_cast<A>(level.height);
    const A x = u * width - A{0.5};
    const A y = v * height - A{0.5};
    if (x >= -1 && x < width && y >= -1 && y < height) {
      left = x < 0 ? -1 : static_cast<int>(x);
      top = y < 0 ? -1 : static_cast<int>(y);
      across = x - static_cast<A>(left);
      down = y - static_cast<A>(top);
    }
    if (!level.fits || std::isnan(u) || std::isnan(v)) across = down = NAN;
  }

  OUTBOARD_INLINE int ColumnOf(int tap) const { return left + tap % 2; }
  OUTBOARD_INLINE int RowOf(int tap) const { return top + tap / 2; }

  // Among all of value's pixels, or kOutside.
  OUTBOARD_INLINE int PixelOf(int tap) const {
    const int x = ColumnOf(tap);
    const int y = RowOf(tap);
    const bool inside = x >= 0 && x < level.width && y >= 0 && y < level.height;
    return inside ? level.start + y * level.width + x : kOutside;
  }

  OUTBOARD_INLINE A ShareOf(int tap) const {
    return (tap % 2 == 1 ? across : 1 - across) * (tap / 2 == 1 ? down : 1 - down);
  }
  OUTBOARD_INLINE A WeightOf(int tap) const { return weight * ShareOf(tap); }
};

template <class T>
struct Task {
  using A = Compute<T>;

  Sizes sizes;
  Levels levels;
  const T *value, *dy;
  Companion<T> locations, weights;
  T* y = nullptr;
  Companion<T> for_locations, for_weights;
  A* sums = nullptr;  // Of dvalue, before they are rounded to T.

  Task(const Plan& plan, const Buffers& buffers)
      : sizes(plan.sizes),
        levels(plan, buffers),
        value(buffers.Input<T>(kValue)),
        dy(buffers.Input<T>(kDy)),
        locations{buffers.inputs[kLocations], plan.wide_locations},
        weights{buffers.inputs[kWeights], plan.wide_weights},
        for_locations{buffers.outputs[kForLocations], plan.wide_locations},
        for_weights{buffers.outputs[kForWeights], plan.wide_weights} {
    if (plan.gradient) {
      sums = sizeof(T) > 2 ? buffers.Output<A>(kForValue) : reinterpret_cast<A*>(buffers.workspace);
    } else {
      y = buffers.Output<T>(0);
    }
  }

  OUTBOARD_INLINE int samples() const { return sizes.levels * sizes.points; }  // Of a row.
  OUTBOARD_INLINE int pitch() const { return sizes.heads * sizes.channels; }   // Between pixels.

  OUTBOARD_INLINE int64_t RowAt(int64_t batch, int query, int head) const {
    return (batch * sizes.queries + query) * sizes.heads + head;
  }

  // The offset of a head's first pixel, in value and dvalue.
  OUTBOARD_INLINE int64_t HeadAt(int64_t batch, int head) const {
    return (batch * sizes.pixels * sizes.heads + head) * sizes.channels;
  }

  // `index` counts the samples of all rows.
  OUTBOARD_INLINE Sample<A> SampleAt(int64_t index, const Level& level) const {
    return {level, locations[2 * index], locations[2 * index + 1], weights[index]};
  }

  // `dots` are those of dy with each tap's channels.
  template <class Sum>
  OUTBOARD_INLINE void WriteGradients(int64_t index, const Sample<A>& sample,
                                      const Sum* dots) const {
    if (for_weights) {
      Sum total = 0;
      for (int tap = 0; tap < kTaps; ++tap) total += sample.ShareOf(tap) * dots[tap];
      for_weights.Set(index, static_cast<A>(total));
    }
    if (!for_locations) return;
    const Sum by_x = (1 - sample.down) * (dots[1] - dots[0]) + sample.down * (dots[3] - dots[2]);
    const Sum by_y =
        (1 - sample.across) * (dots[2] - dots[0]) + sample.across * (dots[3] - dots[1]);
    for_locations.Set(2 * index, static_cast<A>(by_x * sample.weight * sample.level.width));
    for_locations.Set(2 * index + 1, static_cast<A>(by_y * sample.weight * sample.level.height));
  }
};

}  // namespace outboard::ms_deform_attn
