// Each tap of the kernel joins a row of the narrow image and one of the wide image by a matrix
// product. A thread owns what it adds to, so the sums have the same bits on every run.

#include <algorithm>

#include "kernels/core/numeric.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cpu/totals.h"
#include "kernels/ops/resampled_conv/convolution.h"
#include "kernels/ops/resampled_conv/matrix_product.h"

namespace outboard::resampled_conv {
namespace {

template <class A>
class Products {
 public:
  Products(const Correlation& correlation, const Factors& factors)
      : correlation_(correlation),
        narrow_(correlation.shapes[kNarrow]),
        wide_(correlation.shapes[kWide]),
        height_(correlation.shapes[kKernel][2]),
        width_(correlation.shapes[kKernel][3]),
        narrow_group_(narrow_[1] / correlation.groups),
        wide_group_(wide_[1] / correlation.groups),
        factors_(factors) {}

  void Run(ThreadPool& pool) const {
    const Factor result = correlation_.result;
    const Dims& image = result == kWide ? wide_ : narrow_;
    const int64_t items =
        result == kKernel ? height_ * width_ * correlation_.groups : image[0] * image[2];
    const int64_t item_size = correlation_.Layout(result).elements() / items;
    const double cost = static_cast<double>(correlation_.Layout(kNarrow).elements()) *
                        static_cast<double>(wide_group_ * height_ * width_) /
                        static_cast<double>(8 * items);
    pool.ParallelFor(items, cost, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        A* sums = Data(result) + item * item_size;
        InPieces(item_size, 1,
                 [&](int64_t from, int64_t to) { std::fill(sums + from, sums + to, 0); });
        result == kKernel ? AddUpTap(item) : AddUpRow(item / image[2], item % image[2]);
      }
    });
  }

 private:
  A* Data(Factor factor) const { return reinterpret_cast<A*>(factors_[factor]); }

  void AddUpRow(int64_t n, int64_t row) const {
    const int64_t stride = correlation_.stride;
    const int64_t per_row = width_ * correlation_.groups;
    for (int64_t s = 0; s < height_; ++s) {
      const bool wide = correlation_.result == kWide;
      const int64_t top = row + correlation_.pad_y - s;
      const int64_t i = wide ? top / stride : row;
      if (wide && (top < 0 || top % stride != 0 || i >= narrow_[2])) continue;
      for (int64_t matrix = s * per_row; matrix < (s + 1) * per_row; ++matrix)
        Join(n, i, 0, narrow_[3], matrix);
    }
  }

  // A sum over all pixels of the batch, in three levels: a piece of a row, a block of such pieces,
  // and the totals.
  void AddUpTap(int64_t matrix) const {
    const int64_t count = narrow_group_ * wide_group_;
    const int64_t per_row = CeilDiv(narrow_[3], kLongestFloatSum);
    const int64_t pieces = narrow_[0] * narrow_[2] * per_row;
    const auto add_block = [&](int64_t begin) {
      for (int64_t piece = begin; piece < std::min(begin + kTermsPerBlock, pieces); ++piece) {
        const int64_t row = piece / per_row;
        const int64_t first = piece % per_row * kLongestFloatSum;
        Join(row / narrow_[2], row % narrow_[2], first,
             std::min(kLongestFloatSum, narrow_[3] - first), matrix);
      }
    };
    if (pieces <= kTermsPerBlock) return add_block(0);
    A* sums = Data(kKernel) + matrix * count;
    Totals totals(count);
    for (int64_t begin = 0; begin < pieces; begin += kTermsPerBlock) {
      std::fill_n(sums, count, 0);
      add_block(begin);
      totals.Add(sums);
    }
    totals.WriteTo(sums);
  }

  // Takes `pixels` of row i of the narrow image, from `first`. The kernel has a matrix for each tap
  // and group.
  void Join(int64_t n, int64_t i, int64_t first, int64_t pixels, int64_t matrix) const {
    const int64_t group = matrix % correlation_.groups;
    const int64_t tap = matrix / correlation_.groups;
    const int64_t stride = correlation_.stride;
    const int64_t wide_row = i * stride + tap / width_ - correlation_.pad_y;
    const int64_t shift = tap % width_ - correlation_.pad_x;
    // Pixels whose tap meets the padding are left out.
    const int64_t end = std::min(first + pixels, FloorDiv(wide_[3] - 1 - shift, stride) + 1);
    first = std::max(first, -FloorDiv(shift, stride));
    pixels = end - first;
    if (wide_row < 0 || wide_row >= wide_[2] || pixels <= 0) return Checkpoint::Pass(1);
    const int64_t row = n * wide_[2] + wide_row;
    A* narrow = Data(kNarrow) + ((n * narrow_[2] + i) * narrow_[3] + first) * narrow_[1] +
                group * narrow_group_;
    const int64_t column = first * stride + shift;
    A* wide = Data(kWide) + (row * wide_[3] + column) * wide_[1] + group * wide_group_;
    A* kernel = Data(kKernel) + matrix * narrow_group_ * wide_group_;
    const int64_t wide_step = stride * wide_[1];
    Checkpoint::Pass(pixels * narrow_group_ * wide_group_);
    if (correlation_.result == kNarrow) {
      Accumulate<A>({pixels, narrow_group_, wide_group_, wide, wide_step, 1, kernel, narrow_group_,
                     narrow, narrow_[1]});
    } else if (correlation_.result == kWide) {
      Accumulate<A>({pixels, wide_group_, narrow_group_, narrow, narrow_[1], 1, kernel, wide_group_,
                     wide, wide_step});
    } else {
      Accumulate<A>({wide_group_, narrow_group_, pixels, wide, 1, wide_step, narrow, narrow_[1],
                     kernel, narrow_group_});
    }
  }

  const Correlation& correlation_;
  const Dims &narrow_, &wide_;
  int64_t height_, width_, narrow_group_, wide_group_;
  Factors factors_;
};

}  // namespace

// [height, width, groups], then a matrix whose rows run along the result's channels.
TensorSpec PackedForCpu(const Correlation& correlation, const Dims& grouped_shape) {
  const int64_t narrow = grouped_shape[1];
  const int64_t wide = grouped_shape[2];
  const int64_t tap = grouped_shape[0] * narrow * wide;
  const bool along_wide = correlation.result == kWide;
  return {
      correlation.dtype,
      grouped_shape,
      {narrow * wide, along_wide ? wide : 1, along_wide ? 1 : narrow, tap * grouped_shape[4], tap}};
}

void Correlate(const Correlation& correlation, const Factors& factors, ThreadPool& pool) {
  if (correlation.dtype == DType::kFloat64) return Products<double>(correlation, factors).Run(pool);
  Products<float>(correlation, factors).Run(pool);
}

}  // namespace outboard::resampled_conv
