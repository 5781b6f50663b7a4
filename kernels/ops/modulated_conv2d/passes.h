// The two passes over images that lie around a convolution. Scales have a value for each image
// and channel. Whatever is null is left out: a term as 0, and a scale as 1.
//
// A pass also changes an image's layout, and adds or drops channels of zeros.
#pragma once

#include "kernels/core/operator.h"
#include "kernels/ops/bias_act/formula.h"

namespace outboard::modulated_conv {

// Planar or channels-last, without gaps. Strides count elements.
struct Image {
  void* data = nullptr;
  int64_t channels = 0;  // With those of zeros.
  int64_t channel_stride = 0, pixel_stride = 0;
};

// How a pass is cut. A piece is a run of one image's pixels, in a band of channels. Each piece
// leaves partial sums of its own, so the totals have the same bits on every run.
struct Sweep {
  DType dtype = DType::kFloat32;  // Of the images. All other tensors have its compute type.
  int64_t batch = 0, pixels = 0;
  int64_t channels = 0;  // Without those of zeros.
  int64_t run_pixels = 0, runs = 0;
  int64_t band_channels = 0, bands = 0;

  int64_t pieces() const { return batch * runs * bands; }
};

// `widest` is the most channels that an image has, and `any_planar` whether one is planar.
Sweep SweepOf(bool on_gpu, DType dtype, const Dims& shape, int64_t widest, bool any_planar);

// Added before the activation.
struct Offsets {
  const void* b = nullptr;
  const void* noise = nullptr;
  int64_t image_stride = 0, row_stride = 0, column_stride = 0;  // Of the noise; 0 to broadcast.
  int64_t width = 1;

  template <class A>
  OUTBOARD_INLINE A Noise(int64_t image, int64_t pixel) const {
    if (noise == nullptr) return 0;
    const bool is_whole = row_stride == width * column_stride;
    const int64_t at = is_whole ? pixel * column_stride
                                : pixel / width * row_stride + pixel % width * column_stride;
    return static_cast<const A*>(noise)[image * image_stride + at];
  }
};

// A piecewise-linear activation, with its gain and clamp.
struct Piecewise {
  double alpha = 1, gain = 1, clamp = INFINITY;

  template <class A>
  OUTBOARD_INLINE bias_act::Activation<A> As() const {
    return {bias_act::Act::kLrelu, clamp < INFINITY, A(alpha), A(gain), A(clamp)};
  }
};

// z = first · first_scale + second · second_scale + noise + b
// result = the activation of z; or, if `y` is given, z times the activation's slope at y
struct Blend {
  Sweep sweep;
  Image result, first, second, y;
  const void* first_scale = nullptr;
  const void* second_scale = nullptr;
  Offsets offsets;
  Piecewise activation;

  template <class A>
  OUTBOARD_INLINE static A Activated(const bias_act::Activation<A>& act, A z) {
    return act.template Apply<bias_act::Formula::kPiecewiseValue>({z}, 0, 0);
  }

  template <class A>
  OUTBOARD_INLINE A Result(const bias_act::Activation<A>& act, A z, A y_value) const {
    if (y.data == nullptr) return Activated(act, z);
    return act.template Apply<bias_act::Formula::kSlopeFromY>({y_value, z}, 0, 0);
  }
};

// The way back through a Blend, with all of its sums.
//
// dz = gradient times the activation's slope at y
// result = dz · scale                 echo = other · scale, only with `other`
// totals[n, c, run] = Σ dz            products[n, c, run] = Σ dz · other
// pixel_totals[band, n, pixel] = Σ dz
//
// Without `other`, the products take what the Blend had before it added the offsets, which follows
// from y wherever the slope is not 0.
struct Spread {
  Sweep sweep;
  Image result, echo, gradient, y, other;
  const void* scale = nullptr;
  void* totals = nullptr;
  void* products = nullptr;
  void* pixel_totals = nullptr;
  Offsets offsets;
  Piecewise activation;

  template <class A>
  OUTBOARD_INLINE static A Dz(const bias_act::Activation<A>& act, A dy, A y_value) {
    return act.template Apply<bias_act::Formula::kSlopeFromY>({y_value, dy}, 0, 0);
  }

  // dz · z is dy · y, since the activation is a line through 0 wherever it is not clamped.
  template <class A>
  OUTBOARD_INLINE static A Product(bool has_other, A dy, A dz, A y_value, A other_value, A offset) {
    if (has_other) return dz * other_value;
    return dz == 0 ? 0 : dy * y_value - dz * offset;
  }
};

void Run(const Blend& blend, ThreadPool& pool);
void Run(const Spread& spread, ThreadPool& pool);
// These only enqueue.
void Run(const Blend& blend, cudaStream_t stream);
void Run(const Spread& spread, cudaStream_t stream);

}  // namespace outboard::modulated_conv
