// The unrolled kernel for channels-last images. Pixels are aligned, so threads load them straight
// from global memory and leave the overlap between neighbours to the L1 cache.
//
// A thread walks down a ribbon of a few output columns, in four channels. Neighbouring threads take
// the next channels, which are the next bytes in memory, and then the next ribbon on the right.
// With 12 channels:
//
//   channels     0-3   4-7   8-11
//   ribbon 0   |  0  |  1  |  2  |     the thread
//   ribbon 1   |  3  |  4  |  5  |
//
// A step takes `down` input rows, and adds them to the sums of all the output rows that they meet.
// That completes `up` of those. The rows of the next steps are on their way meanwhile.
//
// T is the stored type, and Row carries a row of tuning::kVariants.
#pragma once

#include "kernels/ops/upfirdn2d/item.cuh"
#include "kernels/ops/upfirdn2d/tuning.h"

namespace outboard::upfirdn2d {

template <class T, class Row>
constexpr PixelRibbon kRibbon = tuning::PixelRibbonFor(Row::kVariant, sizeof(T));

template <class T>
struct ChannelsLastWork {
  const T* input;
  T* output;
  Filter<float> filter;
  ShiftedAxis x, y;
  int rows;  // Of a ribbon; a multiple of `up`.
  int64_t channels, ribbons;
  Divisor<int64_t> packs, across, down;
};

// The sums of the output rows that are under way, from the last one upwards.
template <Variant V, int N>
struct OpenRows {
  static constexpr int kCount = CeilDiv(V.taps, V.down);
  Pixel<N> at[kCount][V.item_x] = {};

  __device__ __forceinline__ void Advance() {
#pragma unroll
    for (int j = kCount - 1; j >= 0; --j) {
#pragma unroll
      for (int x = 0; x < V.item_x; ++x)
        at[j][x] = j >= V.up ? at[max(j - V.up, 0)][x] : Pixel<N>{};
    }
  }

  // `row` counts within the step.
  template <bool kSeparable>
  __device__ __forceinline__ void Add(const float* taps, int row,
                                      const Pixel<N> (&samples)[V.Window(V.item_x)]) {
    Pixel<N> across[V.item_x] = {};
    if constexpr (kSeparable) AddFilteredRow<V>(across, taps, samples);
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const int s = row + j * V.down;
      if (s >= V.taps) continue;
      if constexpr (kSeparable) {
#pragma unroll
        for (int x = 0; x < V.item_x; ++x) AddScaled(at[j][x], taps[V.taps + s], across[x]);
      } else {
        AddFilteredRow<V>(at[j], taps + s * V.taps, samples);
      }
    }
  }
};

template <class T, class Row>
__global__ void __launch_bounds__(tuning::kChannelsLastThreads, kRibbon<T, Row>.blocks_per_sm)
    ChannelsLast(const __grid_constant__ ChannelsLastWork<T> work) {
  constexpr Variant V = Row::kVariant.WithItem(kRibbon<T, Row>.columns, 0);
  constexpr int kLanes = kLanesPerThread;
  constexpr int kColumns = V.Window(V.item_x);
  constexpr int kOpen = OpenRows<V, kLanes>::kCount;
  using Stored = Pack<T, kLanes>;
  using Step = Stored[V.down][kColumns];

  const auto [place, pack] = work.packs.Divide(min(GridIndex(), work.ribbons - 1));
  const auto [strip, ribbon_x] = work.across.Divide(place);
  const auto [image, ribbon_y] = work.down.Divide(strip);
  const int left = work.x.origin + static_cast<int>(ribbon_x) * V.Advance(V.item_x);
  const int out_left = static_cast<int>(ribbon_x) * V.item_x - work.x.shift;
  const int out_top = static_cast<int>(ribbon_y) * work.rows - work.y.shift;
  const int first = max(out_top, 0);
  const int end = min(out_top + work.rows, work.y.out);
  int row = work.y.origin + static_cast<int>(ribbon_y) * V.Advance(work.rows);
  const int rows_end = min(row + V.Window(end - out_top), work.y.in);
  int out_row = out_top - (kOpen - 1);  // The next to be completed.
  const T* source =
      work.input + ((image * work.y.in + row) * work.x.in + left) * work.channels + pack * kLanes;
  T* target = work.output +
              ((image * work.y.out + out_row) * work.x.out + out_left) * work.channels +
              pack * kLanes;

  const auto fetch = [&](Step& step) {
#pragma unroll
    for (int i = 0; i < V.down; ++i, ++row, source += work.x.in * work.channels) {
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const bool exists = row >= 0 && row < rows_end && Within(left + column, work.x.in);
        step[i][column] = exists ? LoadPack<Stored>(source + column * work.channels) : Stored{};
      }
    }
  };
  // These loads overlap those of the filter.
  Step steps[kRibbon<T, Row>.steps_ahead];
#pragma unroll
  for (Step& step : steps) fetch(step);

  __shared__ SharedFilter<V> filter;
  if (threadIdx.x < kWarpSize) filter.Fill(work.filter, static_cast<int>(threadIdx.x));
  __syncthreads();
  if (GridIndex() >= work.ribbons) return;

  filter.Visit([&]<bool kSeparable>(const float* taps) {
    OpenRows<V, kLanes> open;
#pragma unroll 1
    while (out_row < end) {
#pragma unroll
      for (Step& step : steps) {
        open.Advance();
#pragma unroll
        for (int i = 0; i < V.down; ++i) {
          Pixel<kLanes> samples[kColumns];
#pragma unroll
          for (int column = 0; column < kColumns; ++column)
            samples[column] = ConvertPack<float>(step[i][column]);
          open.template Add<kSeparable>(taps, i, samples);
        }
        fetch(step);
#pragma unroll
        for (int j = kOpen - 1; j >= kOpen - V.up;
             --j, ++out_row, target += work.x.out * work.channels) {
#pragma unroll
          for (int x = 0; x < V.item_x; ++x) {
            if (out_row >= first && out_row < end && Within(out_left + x, work.x.out))
              StorePack(target + x * work.channels, ConvertPack<T>(open.at[j][x]));
          }
        }
      }
    }
  });
}

template <class T, class Row>
void LaunchChannelsLast(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const ShiftedAxis x(plan.x);
  const ShiftedAxis y(plan.y);
  const int64_t packs = plan.lanes / kLanesPerThread;
  const int64_t across = x.Items(kRibbon<T, Row>.columns);
  const int64_t down = y.Items(plan.ribbon_rows);
  const ChannelsLastWork<T> work{
      .input = buffers.Input<T>(kImage),
      .output = buffers.Output<T>(0),
      .filter = Filter<float>(plan, buffers),
      .x = x,
      .y = y,
      .rows = plan.ribbon_rows,
      .channels = plan.lanes,
      .ribbons = plan.images * down * across * packs,
      .packs = Divisor(packs),
      .across = Divisor(across),
      .down = Divisor(down),
  };
  constexpr int kThreads = tuning::kChannelsLastThreads;
  Launch(ChannelsLast<T, Row>, {ExactBlocks(CeilDiv(work.ribbons, kThreads)), kThreads}, stream,
         work);
}

}  // namespace outboard::upfirdn2d
