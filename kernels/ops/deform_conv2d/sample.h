// Where a sample lies, and where its gradients go, for the host and the GPU alike.
#pragma once

#include <cmath>

#include "kernels/ops/deform_conv2d/deform_conv2d.h"

namespace outboard::deform_conv {

// A place amid four pixels of the input, its corners:   0 1
//                                                       2 3
template <class A>
struct Sample {
  int64_t first = 0;  // Where corner 0 would be in the channels-last input.
  A down = 0, across = 0, mask = 0;
  unsigned inside = 0;  // A bit for each corner that exists. No other may be touched.

  OUTBOARD_INLINE bool Has(int corner) const { return (inside >> corner & 1) != 0; }
  OUTBOARD_INLINE A WeightOf(int corner) const {
    return (corner < 2 ? 1 - down : down) * (corner % 2 == 0 ? 1 - across : across);
  }
};

// Sums over a point's channels of the columns' gradient, times the sample's value and its slopes.
template <class A>
struct Slopes {
  A value = 0, down = 0, across = 0;
};

// A pixel of the result.
struct Pixel {
  int64_t image, index, row, column;
};

// A tensor that goes with data of type T.
template <class T>
struct Image {
  Companion<T> values;
  Strides strides;

  Image() = default;
  Image(const Plan& plan, int slot, void* data)
      : values{data, plan.layouts[slot].dtype != plan.dtype},
        strides(Strides::Of(plan.layouts[slot])) {}
};

template <class T>
Companion<T> BiasAt(const Plan& plan, void* data) {
  return {data, plan.layouts[kBias].dtype != plan.dtype};
}

template <class T>
class Sampler {
 public:
  using A = Compute<T>;

  Sampler(const Plan& plan, const Buffers& buffers)
      : geometry_(plan.geometry),
        input_row_(geometry_.x.size * geometry_.channels),
        offset_(plan, kOffset, buffers.inputs[kOffset]) {
    if (plan.has_mask) mask_ = {plan, kMask, buffers.inputs[kMask]};
    if (plan.wants[kOffset]) doffset_ = {buffers.outputs[kOffset], offset_.values.wide};
    if (plan.wants[kMask]) dmask_ = {buffers.outputs[kMask], mask_.values.wide};
  }

  // From corner 0 to another.
  OUTBOARD_INLINE int64_t StepTo(int corner) const {
    return corner / 2 * input_row_ + corner % 2 * geometry_.channels;
  }

  OUTBOARD_INLINE Sample<A> Locate(const Pixel& pixel, int64_t point, int tap_y, int tap_x) const {
    const Geometry& g = geometry_;
    const int64_t at = offset_.strides.At(pixel.image, 2 * point, pixel.index);
    const A offset_y = offset_.values[at];
    const A offset_x = offset_.values[at + offset_.strides.channel];
    Sample<A> sample;
    sample.mask =
        mask_.values ? mask_.values[mask_.strides.At(pixel.image, point, pixel.index)] : 1;
    const Cell y = CellOf(g.y, pixel.row, tap_y, offset_y);
    const Cell x = CellOf(g.x, pixel.column, tap_x, offset_x);
    if (y.inside != 0 && x.inside != 0) {
      sample.first = ((pixel.image * g.y.size + y.first) * g.x.size + x.first) * g.channels;
      sample.down = y.fraction;
      sample.across = x.fraction;
      sample.inside = (y.inside & 1) * x.inside | (y.inside & 2) * x.inside << 1;
    } else if (std::isnan(offset_y) || std::isnan(offset_x)) {
      sample.down = sample.across = NAN;
    }
    return sample;
  }

  OUTBOARD_INLINE void WriteGradients(const Pixel& pixel, int64_t point, A mask,
                                      const Slopes<A>& slopes) const {
    if (doffset_) {
      const int64_t at = offset_.strides.At(pixel.image, 2 * point, pixel.index);
      doffset_.Set(at, mask * slopes.down);
      doffset_.Set(at + offset_.strides.channel, mask * slopes.across);
    }
    if (dmask_) dmask_.Set(mask_.strides.At(pixel.image, point, pixel.index), slopes.value);
  }

 private:
  // Two neighbours along an axis, with a bit for each that exists.
  struct Cell {
    int64_t first = 0;
    A fraction = 0;
    unsigned inside = 0;
  };

  // The usual place stays an integer, so the fraction is as precise in a large image.
  OUTBOARD_INLINE Cell CellOf(const Axis& axis, int64_t output, int tap, A offset) const {
    constexpr A kBeyondAnyImage = 0x1p60;
    if (!(std::abs(offset) < kBeyondAnyImage)) return {};
    const A whole = std::floor(offset);
    const int64_t first =
        output * axis.stride - axis.padding + tap * axis.dilation + static_cast<int64_t>(whole);
    if (geometry_.edge == Edge::kOpen && first == -1 && whole == offset) return {};
    const auto exists = [&](int64_t index) { return index >= 0 && index < axis.size; };
    return {first, offset - whole, (exists(first) ? 1U : 0U) | (exists(first + 1) ? 2U : 0U)};
  }

  Geometry geometry_;
  int64_t input_row_;
  Image<T> offset_, mask_;
  Companion<T> doffset_, dmask_;
};

}  // namespace outboard::deform_conv
