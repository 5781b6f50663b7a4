// A thread for each element of the result. The work is only a matrix times a vector.

#include "kernels/cuda/device.cuh"
#include "kernels/ops/resampled_conv/one_pixel.h"

namespace outboard::resampled_conv {
namespace {

constexpr int kThreads = 128;

struct Index {
  int64_t outer, channel, row, column;
};

// A factor's elements.
template <class T>
struct Elements {
  T* data;
  Index shape, strides;

  Elements(const Correlation& correlation, const Factors& factors, Factor factor)
      : data(reinterpret_cast<T*>(factors[factor])),
        shape(IndexOf(correlation.shapes[factor])),
        strides(IndexOf(correlation.Layout(factor).strides)) {}

  static Index IndexOf(const Dims& dims) { return {dims[0], dims[1], dims[2], dims[3]}; }

  __device__ T& operator[](const Index& at) const {
    return data[at.outer * strides.outer + at.channel * strides.channel + at.row * strides.row +
                at.column * strides.column];
  }

  __device__ bool HasPixel(const Index& at) const {
    return at.row >= 0 && at.row < shape.row && at.column >= 0 && at.column < shape.column;
  }

  // In row-major order.
  __device__ Index Nth(int64_t number) const {
    const int64_t line = number / shape.column;
    const int64_t plane = line / shape.row;
    return {plane / shape.channel, plane % shape.channel, line % shape.row, number % shape.column};
  }
};

template <class T>
struct OnePixel {
  Elements<T> narrow, wide, kernel;
  int64_t narrow_group, pad_y, pad_x;

  // The pixel of `wide` that an element of the kernel meets, unless that is padding.
  __device__ Index Under(const Index& tap) const {
    return {0, tap.outer / narrow_group * kernel.shape.channel + tap.channel, tap.row - pad_y,
            tap.column - pad_x};
  }

  __device__ double Narrow(int64_t channel) const {
    const int64_t taps = kernel.shape.channel * kernel.shape.row * kernel.shape.column;
    double sum = 0;
    for (int64_t number = channel * taps; number < (channel + 1) * taps; ++number) {
      const Index tap = kernel.Nth(number);
      if (wide.HasPixel(Under(tap))) sum += Product(kernel[tap], wide[Under(tap)]);
    }
    return sum;
  }

  __device__ double Wide(const Index& at) const {
    const int64_t first = at.channel / kernel.shape.channel * narrow_group;
    Index tap = {first, at.channel % kernel.shape.channel, at.row + pad_y, at.column + pad_x};
    double sum = 0;
    for (; kernel.HasPixel(tap) && tap.outer < first + narrow_group; ++tap.outer)
      sum += Product(kernel[tap], narrow[{0, tap.outer, 0, 0}]);
    return sum;
  }

  __device__ double Kernel(const Index& tap) const {
    return wide.HasPixel(Under(tap)) ? Product(narrow[{0, tap.outer, 0, 0}], wide[Under(tap)]) : 0;
  }

  __device__ static double Product(T a, T b) { return double{Widen(a)} * Widen(b); }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    CorrelateElements(OnePixel<T> work, Factor factor, Elements<T> result, int64_t count) {
  for (int64_t number = GridIndex(); number < count; number += GridSize()) {
    const Index at = result.Nth(number);
    double value = 0;
    if (factor == kNarrow) value = work.Narrow(at.channel);
    if (factor == kWide) value = work.Wide(at);
    if (factor == kKernel) value = work.Kernel(at);
    result[at] = static_cast<T>(static_cast<Compute<T>>(value));
  }
}

}  // namespace

void CorrelateOnePixel(const Correlation& correlation, const Factors& factors,
                       cudaStream_t stream) {
  const int64_t count = correlation.Layout(correlation.result).elements();
  if (count == 0) return;
  VisitType(correlation.dtype, [&]<class T>() {
    const OnePixel<T> work{.narrow = {correlation, factors, kNarrow},
                           .wide = {correlation, factors, kWide},
                           .kernel = {correlation, factors, kKernel},
                           .narrow_group = correlation.shapes[kNarrow][1] / correlation.groups,
                           .pad_y = correlation.pad_y,
                           .pad_x = correlation.pad_x};
    Launch(CorrelateElements<T>, {BlocksFor(count, kThreads), kThreads}, stream, work,
           correlation.result, {correlation, factors, correlation.result}, count);
  });
}

}  // namespace outboard::resampled_conv
