// The work of one element of y, for the CPU and CUDA alike.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/core/copy.h"
#include "kernels/core/numeric.h"
#include "kernels/deformable_psroi_pooling/deformable_psroi_pooling.h"

namespace outboard::psroi {

// Positions are doubles that every device rounds alike: a sample on a border or on a pixel changes
// the result by a step.
OUTBOARD_INLINE double Times(double a, double b) {
#ifdef __CUDA_ARCH__
  return __dmul_rn(a, b);
#else
  return a * b;
#endif
}

// A bin's samples along one axis. Those inside the image are in a row.
struct Samples {
  double start, step, last;
  double lever;  // How far `trans` moves them.
  int begin = 0, end = 0;

  OUTBOARD_INLINE Samples(const Plan& plan, double from, double to, int64_t bin, double shift,
                          int64_t size)
      : last(static_cast<double>(size - 1)) {
    const double low = Times(round(from), plan.spatial_scale) - 0.5;
    const double extent = fmax(Times(round(to) + 1, plan.spatial_scale) - 0.5 - low, 0.1);
    const double bin_size = extent / static_cast<double>(plan.bins);
    lever = plan.trans_std * extent;
    step = bin_size / static_cast<double>(plan.samples);
    start = Times(static_cast<double>(bin), bin_size) + low + Times(shift * plan.trans_std, extent);
    while (begin < plan.samples && !Inside(begin)) ++begin;
    for (end = begin; end < plan.samples && Inside(end);) ++end;
  }

  OUTBOARD_INLINE double At(int sample) const { return start + Times(sample, step); }
  OUTBOARD_INLINE bool Inside(int sample) const {
    return At(sample) >= -0.5 && At(sample) <= last + 0.5;
  }
};

template <class A>
struct Taps {
  int low, high;
  A fraction;

  OUTBOARD_INLINE Taps(const Samples& samples, int sample) {
    const double position = fmin(fmax(samples.At(sample), 0.0), samples.last);
    low = static_cast<int>(position);
    high = position > low ? low + 1 : low;
    fraction = static_cast<A>(position - low);
  }
};

// An image between four pixels: its value and its derivatives.
template <class A>
struct Patch {
  A value = 0, by_x = 0, by_y = 0, by_both = 0;

  template <class T>
  OUTBOARD_INLINE Patch(const T* plane, int width, const Taps<A>& y, const Taps<A>& x) {
    if (plane == nullptr) return;
    const A top = Widen(plane[y.low * width + x.low]);
    const A top_right = Widen(plane[y.low * width + x.high]);
    const A bottom = Widen(plane[y.high * width + x.low]);
    const A bottom_right = Widen(plane[y.high * width + x.high]);
    const A upper = (1 - x.fraction) * top + x.fraction * top_right;
    const A lower = (1 - x.fraction) * bottom + x.fraction * bottom_right;
    value = (1 - y.fraction) * upper + y.fraction * lower;
    by_y = lower - upper;
    by_both = (bottom_right - bottom) - (top_right - top);
    by_x = top_right - top + y.fraction * by_both;
  }
};

template <class T>
struct Bins {
  using A = Compute<T>;

  Plan plan;
  const T *x, *dy, *vx;
  const A *rois, *trans, *vtrans;
  // Each is null if it is not wanted. The sums must start as zeros.
  T* values = nullptr;
  int32_t* counts = nullptr;
  A *x_sums = nullptr, *trans_sums = nullptr;

  Bins(const Plan& plan, const Buffers& buffers)
      : plan(plan),
        x(buffers.Input<T>(kX)),
        dy(buffers.Input<T>(kDy)),
        vx(buffers.Input<T>(kVx)),
        rois(buffers.Input<A>(kRois)),
        trans(buffers.Input<A>(kTrans)),
        vtrans(buffers.Input<A>(kVtrans)) {
    if (plan.order == 0) {
      values = buffers.Output<T>(kValues);
      counts = buffers.Output<int32_t>(kCount);
      return;
    }
    if (plan.order == 2) values = buffers.Output<T>(kForDy);
    const auto sums = [&](int slot, int64_t offset) {
      A* output = buffers.Output<A>(slot);
      return output != nullptr && sizeof(T) == 2 ? reinterpret_cast<A*>(buffers.workspace) + offset
                                                 : output;
    };
    x_sums = sums(kForX, 0);
    trans_sums = sums(kForTrans, plan.x_elements());
  }

  // `add(address, term)` adds to a sum.
  template <int kOrder, class Add>
  OUTBOARD_INLINE void Pool(int64_t box, int64_t channel, int i, int j, Add add) const {
    const int64_t index = ((box * plan.channels + channel) * plan.bins + i) * plan.bins + j;
    const A* roi = rois + 5 * box;
    const double image = roi[0];
    const int64_t part = PartOf(box, channel, i, j);
    const int64_t part_y = part + plan.parts * plan.parts;
    if (image < 0 || image >= static_cast<double>(plan.images) || image != floor(image)) {
      if (values != nullptr) values[index] = static_cast<T>(A{NAN});
      if (counts != nullptr) counts[index] = 0;
      if (trans_sums != nullptr) {
        add(trans_sums + part, A{NAN});
        add(trans_sums + part_y, A{NAN});
      }
      return;
    }
    const Samples across(plan, roi[1], roi[3], j, trans != nullptr ? trans[part] : 0, plan.width);
    const Samples down(plan, roi[2], roi[4], i, trans != nullptr ? trans[part_y] : 0, plan.height);
    const int count = (across.end - across.begin) * (down.end - down.begin);
    const A share = count > 0 ? 1 / static_cast<A>(count) : 0;
    const A weight = kOrder > 0 ? Widen(dy[index]) * share : 0;
    const A move_x =
        kOrder == 2 && vtrans != nullptr ? static_cast<A>(across.lever) * vtrans[part] : 0;
    const A move_y =
        kOrder == 2 && vtrans != nullptr ? static_cast<A>(down.lever) * vtrans[part_y] : 0;
    const int64_t plane = PlaneOf(static_cast<int64_t>(image), channel, i, j);
    const auto width = static_cast<int>(plan.width);
    const bool reads = values != nullptr || trans_sums != nullptr;
    A value = 0;
    A by_x = 0;
    A by_y = 0;
    for (int a = down.begin; a < down.end; ++a) {
      const Taps<A> rows(down, a);
      for (int b = across.begin; b < across.end; ++b) {
        const Taps<A> columns(across, b);
        const Patch<A> own(reads ? x + plane : nullptr, width, rows, columns);
        if constexpr (kOrder < 2) {
          value += own.value;
          by_x += own.by_x;
          by_y += own.by_y;
        } else {
          const Patch<A> moved(reads && vx != nullptr ? vx + plane : nullptr, width, rows, columns);
          value += moved.value + move_x * own.by_x + move_y * own.by_y;
          by_x += moved.by_x + move_y * own.by_both;
          by_y += moved.by_y + move_x * own.by_both;
        }
        const bool scatters = kOrder > 0 && x_sums != nullptr;
        OUTBOARD_UNROLL
        for (int tap = 0; tap < 4; ++tap) {
          if (!scatters) break;
          const bool right = tap % 2 == 1;
          const bool lower = tap >= 2;
          const A of_x = right ? columns.fraction : 1 - columns.fraction;
          const A of_y = lower ? rows.fraction : 1 - rows.fraction;
          const A moved = (right ? move_x : -move_x) * of_y + (lower ? move_y : -move_y) * of_x;
          add(x_sums + plane + (lower ? rows.high : rows.low) * plan.width +
                  (right ? columns.high : columns.low),
              weight * (kOrder == 1 ? of_x * of_y : moved));
        }
      }
    }
    if (values != nullptr) values[index] = static_cast<T>(value * share);
    if (counts != nullptr) counts[index] = count;
    if (kOrder > 0 && trans_sums != nullptr && count > 0) {
      add(trans_sums + part, weight * static_cast<A>(across.lever) * by_x);
      add(trans_sums + part_y, weight * static_cast<A>(down.lever) * by_y);
    }
  }

  template <class Queue>
  void RoundSums(const Buffers& buffers, Queue&& queue) const {
    const auto round_to = [&](A* sums, int slot, DType dtype, int64_t count) {
      if (sums == nullptr || sizeof(T) > 2) return;
      Copy({TensorSpec::Contiguous(DType::kFloat32, {count}), reinterpret_cast<std::byte*>(sums)},
           {TensorSpec::Contiguous(dtype, {count}), buffers.Output<std::byte>(slot)}, queue);
    };
    round_to(x_sums, kForX, plan.dtype, plan.x_elements());
    round_to(trans_sums, kForTrans, plan.trans_dtype, plan.trans_elements());
  }

 private:
  // Which of `cells` equal parts of an axis holds the bin.
  OUTBOARD_INLINE int CellOf(int bin, int64_t cells) const {
    return bin * static_cast<int>(cells) / static_cast<int>(plan.bins);
  }

  OUTBOARD_INLINE int64_t PartOf(int64_t box, int64_t channel, int i, int j) const {
    const int64_t kind = plan.classes > 1 ? channel / (plan.channels / plan.classes) : 0;
    return (2 * (box * plan.classes + kind) * plan.parts + CellOf(i, plan.parts)) * plan.parts +
           CellOf(j, plan.parts);
  }

  OUTBOARD_INLINE int64_t PlaneOf(int64_t image, int64_t channel, int i, int j) const {
    const int64_t row = (image * plan.channels + channel) * plan.groups + CellOf(i, plan.groups);
    return (row * plan.groups + CellOf(j, plan.groups)) * plan.height * plan.width;
  }
};

}  // namespace outboard::psroi
