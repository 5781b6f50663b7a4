// The unrolled kernel for planar images with long rows. A thread walks down a ribbon of a few
// output columns, and keeps the rows under the filter in registers. Neighbouring threads take
// neighbouring ribbons, so a warp reads and writes whole stretches of a row:
//
//   +---+---+---+---+---+
//   | 0 | 1 | 2 | 3 | 4 |     the thread of each ribbon
//   | v | v | v | v | v |
//   +---+---+---+---+---+     Tall images are also cut across.
//   | 5 | 6 | 7 | 8 | 9 |
//   | v | v | v | v | v |
//   +---+---+---+---+---+
//
// A step takes `down` new rows and makes `up` rows of outputs. Threads never wait for each other,
// and each loads a few rows ahead (row_io.cuh), so memory and arithmetic overlap all the time.
//
// T is the stored type, and Row carries a row of tuning::kVariants: the taps and the factors.
//
// Memory bounds the kernel if output rows are aligned. Otherwise, with 16-bit data, the
// instructions that align them do.
#pragma once

#include <numeric>

#include "kernels/ops/upfirdn2d/item.cuh"
#include "kernels/ops/upfirdn2d/row_io.cuh"
#include "kernels/ops/upfirdn2d/tuning.h"

namespace outboard::upfirdn2d {

template <class T>
struct StreamedWork {
  const T* input;
  const T* input_end;
  T* output;
  Filter<float> filter;
  ShiftedAxis x, y;
  bool aligned;
  int lead;  // The first ribbon starts this many columns before the image.
  int rows;  // Of a ribbon.
  int ribbons;
  int prefetched_rows;
  Divisor<int> ribbons_x, ribbons_y;
};

// The input rows under one step. If the filter is separable, they are kept filtered across.
template <Variant V, bool kSeparable>
class SlidingWindow {
 public:
  static constexpr int kRows = V.Window(V.up), kColumns = V.Window(V.item_x);

  __device__ explicit SlidingWindow(const float* taps) : taps_(taps) {}

  template <int kCount, class Reader>
  __device__ __forceinline__ void Slide(Reader& reader) {
#pragma unroll
    for (int count = 0; count < kCount; ++count) {
      Pixel<1> samples[kColumns];
      reader.Next(samples);
#pragma unroll
      for (int i = 0; i < kKept; ++i) {
#pragma unroll
        for (int row = 0; row + 1 < kRows; ++row) rows_[row][i] = rows_[row + 1][i];
        rows_[kRows - 1][i] = kSeparable ? Pixel<1>{} : samples[i];
      }
      if constexpr (kSeparable) AddFilteredRow<V>(rows_[kRows - 1], taps_, samples);
    }
  }

  template <class Writer>
  __device__ __forceinline__ void Emit(Writer& writer) const {
#pragma unroll
    for (int y = 0; y < V.up; ++y) {
      Pixel<1> sums[V.item_x] = {};
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int s = row * V.up - y * V.down;
        if (s < 0 || s >= V.taps) continue;
        if constexpr (kSeparable) {
#pragma unroll
          for (int x = 0; x < V.item_x; ++x) AddScaled(sums[x], taps_[V.taps + s], rows_[row][x]);
        } else {
          AddFilteredRow<V>(sums, taps_ + s * V.taps, rows_[row]);
        }
      }
      writer.Next(sums);
    }
  }

 private:
  static constexpr int kKept = kSeparable ? V.item_x : kColumns;

  const float* taps_;
  Pixel<1> rows_[kRows][kKept] = {};
};

// Calls `step` until it returns false, in a loop that is unrolled kCount times. The compiler
// ignores a pragma on a loop that can end in the middle.
template <int kCount, class Step>
__device__ __forceinline__ void RepeatUnrolled(Step step) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    while ((step(std::integral_constant<int, kIndex>()) && ...)) {
    }
  }(std::make_integer_sequence<int, kCount>());
}

template <class T, class Row>
inline constexpr Ribbon kRibbonOf = tuning::RibbonFor(Row::kVariant, sizeof(T));

template <class T, class Row>
__global__ void __launch_bounds__(tuning::kStreamedThreads, kRibbonOf<T, Row>.blocks_per_sm)
    Streamed(const __grid_constant__ StreamedWork<T> work) {
  constexpr Ribbon kRibbon = kRibbonOf<T, Row>;
  constexpr Variant V = Row::kVariant.WithItem(kRibbon.columns, Row::kVariant.up);
  __shared__ SharedFilter<V> filter;

  // Where RowWriter needs a neighbour's outputs, a warp's last lane repeats the next warp's first.
  const auto thread = static_cast<int>(GridIndex());
  const int index = work.aligned ? thread : thread - thread / kWarpSize;
  const bool exists = index < work.ribbons;
  const bool stores = exists && (work.aligned || thread % kWarpSize != kWarpSize - 1);
  const auto [strip, ribbon_x] = work.ribbons_x.Divide(index);
  const auto [plane, ribbon_y] = work.ribbons_y.Divide(strip);
  const int out_top = ribbon_y * work.rows - work.y.shift;
  const int out_left = ribbon_x * V.item_x - work.lead;
  const int top = work.y.origin + V.Advance(out_top + work.y.shift);
  const int left = work.x.origin + V.Advance(out_left + work.x.shift);
  RowReader<T, V.Window(V.item_x), kRibbon.load_bytes, kRibbon.rows_ahead> reader(
      work.input, work.input_end, int64_t{plane} * work.y.in * work.x.in,
      {top, left, exists ? min(work.y.in, top + V.Window(work.rows)) : 0, work.x.in},
      work.prefetched_rows);
  RowWriter<T, V.item_x> writer(work.output + int64_t{plane} * work.y.out * work.x.out,
                                {out_top, out_left, stores ? work.y.out : 0, work.x.out},
                                work.aligned);
  if (threadIdx.x < kWarpSize) filter.Fill(work.filter, static_cast<int>(threadIdx.x));
  __syncthreads();

  filter.Visit([&]<bool kSeparable>(const float* taps) {
    SlidingWindow<V, kSeparable> window(taps);
    constexpr int kRows = V.Window(V.up);
    window.template Slide<kRows - V.down>(reader);
    // After this many steps every row is back in its registers, so that sliding moves nothing.
    constexpr int kPeriod = std::lcm(std::lcm(kRows, kRibbon.rows_ahead), V.down) / V.down;
    int remaining = work.rows;
    RepeatUnrolled<kPeriod>([&](auto /*step*/) {
      window.template Slide<V.down>(reader);
      window.Emit(writer);
      remaining -= V.up;
      return remaining > 0;
    });
  });
}

template <class T, class Row>
void LaunchStreamed(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  constexpr Ribbon kRibbon = kRibbonOf<T, Row>;
  const ShiftedAxis x(plan.x);
  const ShiftedAxis y(plan.y);
  const T* input = buffers.Input<T>(kImage);
  T* output = buffers.Output<T>(0);
  const RibbonsAcross across(plan.x, kRibbon.columns,
                             IsAligned(output, kRibbon.columns * sizeof(T)));
  const int ribbons_y = y.Items(plan.ribbon_rows);
  const StreamedWork<T> work{
      .input = input,
      .input_end = input + plan.images * y.in * x.in,
      .output = output,
      .filter = Filter<float>(plan, buffers),
      .x = x,
      .y = y,
      .aligned = across.aligned,
      .lead = across.lead,
      .rows = plan.ribbon_rows,
      .ribbons = static_cast<int>(plan.images * ribbons_y * across.count),
      .prefetched_rows =
          x.in * sizeof(T) >= tuning::kPrefetchFromBytes ? tuning::kPrefetchedRows : 0,
      .ribbons_x = Divisor(across.count),
      .ribbons_y = Divisor(ribbons_y),
  };
  Launch(Streamed<T, Row>,
         {ExactBlocks(CeilDiv(work.ribbons, across.PerBlock(tuning::kStreamedThreads))),
          tuning::kStreamedThreads},
         stream, work);
}

}  // namespace outboard::upfirdn2d
