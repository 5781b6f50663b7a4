// Which terms a result has along one axis, for the CPU and CUDA alike.
//
// The products are made only at the `points`, which are the pixels of `a` that a window can touch:
//
//   pixel    0   1   2   3   4   5   6   7   8        stride 4, dilation 2, kernel_size 2
//   point    0       1       2       3                so the pitch is 2
//   output   |-- 0 --|       |-- 1 --|
//
// Two pixels that are a `period` apart, the least multiple of both the pitch and dilation_patch,
// have the same pattern of terms, and share most of the pixels that those read.
#pragma once

#include "kernels/core/numeric.h"

namespace outboard::correlation {

struct Range {
  int begin, end;

  OUTBOARD_INLINE int count() const { return end - begin; }
  OUTBOARD_INLINE bool Has(int index) const { return index >= begin && index < end; }
};

// The pixels from `low` to `high`, both included.
struct Bounds {
  int low, high;

  OUTBOARD_INLINE bool Has(int pixel) const { return pixel >= low && pixel <= high; }

  // The indices i, below `count`, for which it has start + i · step. `step` is positive.
  OUTBOARD_INLINE Range Select(int start, int step, int count) const {
    const int fitting = start > high ? 0 : (high - start) / step + 1;
    const int end = fitting < count ? fitting : count;
    const int begin = start >= low ? 0 : CeilDiv(low - start, step);
    return {begin < end ? begin : end, end};
  }
};

// start, start + step, and so on.
struct Sequence {
  int start = 0, step = 1;

  OUTBOARD_INLINE int operator[](int index) const { return start + index * step; }
  OUTBOARD_INLINE Sequence From(int index) const { return {(*this)[index], step}; }
};

// The elements that one sum over a window reads.
struct Window {
  Sequence indices;
  int count = 0;
};

// Terms of one pixel's gradient. Each is a pixel of the other input, its source, times the
// products' gradient at a shift and a point.
struct Terms {
  int count = 0;
  Sequence source, shift, point;
};

struct Axis {
  int size = 0, outputs = 0;
  int window = 1, stride = 1, padding = 0, dilation = 1, patch = 1, patch_step = 1;
  int first = 0, pitch = 1, points = 0;  // Without windows, there are points in the padding too.
  int period = 1;

  OUTBOARD_INLINE int PixelOf(int point) const { return first + point * pitch; }
  OUTBOARD_INLINE int OffsetOf(int shift) const { return (shift - (patch - 1) / 2) * patch_step; }
  OUTBOARD_INLINE int shifts_per_period() const { return period / patch_step; }
  OUTBOARD_INLINE int points_per_period() const { return period / pitch; }

  OUTBOARD_INLINE Bounds image() const { return {0, size - 1}; }
  // From the first point in the image to the last.
  OUTBOARD_INLINE Bounds covered() const {
    const int last = PixelOf(points - 1);
    return {first > 0 ? first : 0, last < size ? last : size - 1};
  }

  // Those of da with every `step`th shift, from `phase` on. They hold if covered() has the pixel,
  // and the image their source.
  OUTBOARD_INLINE Terms TermsOfA(int pixel, int phase, int step) const {
    if ((pixel - first) % pitch != 0) return {};
    return {CeilDiv(patch - phase, step),
            {pixel + OffsetOf(phase), step * patch_step},
            {phase, step},
            {(pixel - first) / pitch, 0}};
  }

  // All those of db. They hold if covered() has their source.
  OUTBOARD_INLINE Terms TermsOfB(int pixel) const {
    const int step = shifts_per_period();
    for (int shift = patch - 1; shift >= 0 && shift >= patch - step; --shift) {
      const int source = pixel - OffsetOf(shift);
      if ((source - first) % pitch != 0) continue;
      return {shift / step + 1,
              {source, period},
              {shift, -step},
              {(source - first) / pitch, points_per_period()}};
    }
    return {};
  }

  // Those of da or db that hold.
  OUTBOARD_INLINE Terms TermsInImage(bool of_b, int pixel) const {
    if (!of_b && !covered().Has(pixel)) return {};
    const auto [count, source, shift, point] = of_b ? TermsOfB(pixel) : TermsOfA(pixel, 0, 1);
    const Range range = (of_b ? covered() : image()).Select(source.start, source.step, count);
    return {range.count(), source.From(range.begin), shift.From(range.begin),
            point.From(range.begin)};
  }

  // The points that an output adds up.
  OUTBOARD_INLINE Window PointsOf(int output) const {
    const int start = (output * stride - padding - first) / pitch;
    return Limited({start, window > 1 ? dilation / pitch : 1}, window, points);
  }

  // The outputs that a point is added to.
  OUTBOARD_INLINE Window OutputsOf(int point) const {
    const int step = stride / pitch;  // Between the taps that can meet one point.
    for (int tap = window - 1; tap >= 0 && tap >= window - step; --tap) {
      const int scaled = PixelOf(point) + padding - tap * dilation;
      if (scaled % stride != 0) continue;
      return Limited({scaled / stride, window > 1 ? dilation / pitch : 1}, tap / step + 1, outputs);
    }
    return {};
  }

  OUTBOARD_INLINE static Window Limited(Sequence indices, int count, int limit) {
    const Range range = Bounds{0, limit - 1}.Select(indices.start, indices.step, count);
    return {indices.From(range.begin), range.count()};
  }
};

// The sums over windows go from the points to the outputs. The gradient's go back.
struct WindowedAxis {
  Axis axis;
  bool goes_back;

  OUTBOARD_INLINE int sources() const { return goes_back ? axis.outputs : axis.points; }
  OUTBOARD_INLINE int results() const { return goes_back ? axis.points : axis.outputs; }
  OUTBOARD_INLINE Window WindowOf(int result) const {
    return goes_back ? axis.OutputsOf(result) : axis.PointsOf(result);
  }
};

}  // namespace outboard::correlation
