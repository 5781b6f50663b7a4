// The kernel for 16-bit data.
//
// Filtering along an axis is a product with a banded matrix of taps, so tensor cores can do all of
// the filtering (banded.cuh). Each product leaves its result in the lanes where the next one wants
// its operand. A warp therefore goes from the input through z to the result in registers, and z,
// the largest of the three, is never stored. Only a 2-D filter, whose rows each need the data
// shifted, takes a turn through shared memory. The price is that the taps, and the values between
// two passes, are rounded to 16 bits. scaled_taps.cuh makes the taps round well, and trial.cuh
// catches the filters for which that is not enough.
//
// The result is cut into strips, each a few dozen columns of one plane; tall ones are also cut
// across. A warp walks down a strip in steps of 32 rows of z, and within a step it goes from left
// to right through tiles of 16 columns of z. This is one step with factors of 2 and a strip of 56
// columns:
//
//      input: 3 x 9 blocks of 8x8             z: 8 tiles of 32x16              result
//     +--+--+--+-- --+--+                   +----+----+-- --+----+
//     |  |  |  | ... |  | kept     Up       |    |    |     |    |   Down    +---------+
//     +--+--+--+-- --+--+         ---->     |  0 |  1 | ... |  7 |   ---->   | 16 x 56 |
//     |  |  |  | ... |  | fresh             |    |    |     |    |           +---------+
//     |  |  |  | ... |  | fresh             +----+----+-- --+----+
//     +--+--+--+-- --+--+                     Act, on each tile
//
//   Lane 4g + t holds, of each
//     block of the input    rows 2t and 2t + 1 of column g
//     16 rows of a tile     rows 2g and 2g + 1 of columns 4t to 4t + 3
//     step's results        the pairs of neighbours that Down::RowOf and Down::ColumnOf give
//
// Both filters reach across steps. For the up filter, a step keeps the last 8 input rows of the
// step before. The down filter carries its unfinished rows over, so results come out Down::kLag
// rows behind z. Neighbouring strips share nothing: each computes all of the z that it needs.
//
// The template parameters are:
//
//   T              Half or BFloat16.
//   Row            Carries a row of tuning::kVariants: the factors, which filters are separable,
//                  and the strip's width.
//   kChannelsLast  A thread block's 8 warps walk the same strip of 8 neighbouring channels, and
//                  4 more load and store for them (relay.cuh). Otherwise warps work alone.
//   kMasks         The call is a derivative, which multiplies z by the factors that the saved signs
//                  select. Otherwise it activates z, and saves the signs if they are wanted.
//
// Latency bounds the kernel. On an H100 its registers allow 8 warps an SM, so issue slots are 43%
// busy, tensor cores 27 to 47% and memory 20 to 48%. With channels last, each request to the L2
// cache carries only 8 channels, or 16 bytes, so the path to it is over half busy too.
#pragma once

#include "kernels/ops/filtered_lrelu/launch.h"
#include "kernels/ops/filtered_lrelu/relay.cuh"
#include "kernels/ops/filtered_lrelu/tiles.cuh"
#include "kernels/ops/filtered_lrelu/trial.cuh"

namespace outboard::filtered_lrelu {

template <class T>
struct StripWork {
  Task<T> task;
  Tiles<float> tiles;  // The strips, which are tiles of the result and not of z.
  PaddedFilter up, down;
  Origin y, x;
  int* failed;     // For each trial.
  int tiles_each;  // Strips per planar warp.
};

// RunBlock gives each warp its job. An object is one walking warp's state: the constructor builds
// the filters' matrices, which then serve all of its strips.
template <class T, class Row, bool kChannelsLast, bool kMasks>
class StripWalker {
  static constexpr Variant V = Row::kVariant;
  static constexpr Strip kStrip = kChannelsLast ? V.channels_last : V.planar;
  using E = Extents<V.up.factor, V.down.factor, kStrip.width>;
  // Whether the up filter adds the bias, in float32. Otherwise the reader adds it, in 16 bits.
  static constexpr bool kBiasApart = V.up.separable && !kMasks;
  using Up = std::conditional_t<V.up.separable, SeparableUp<T, E, kBiasApart>, FullUp<T, E>>;
  using Down = std::conditional_t<V.down.separable, SeparableDown<T, E>, FullDown<T, E>>;
  using Act = std::conditional_t<kMasks, Masker<T, E>, Activator<T, E>>;

  static constexpr int kNewBlocks = E::kNewRows * E::kBlocks;
  static constexpr int kWarpPairs = Up::kSharedPairs + Down::kSharedPairs + Act::kSharedPairs;
  // Forward, no sum before the clamp may overflow. A pass of scaled taps can nearly double a value,
  // so each pass of the up filter is halved. Gradients need the small end of the range more.
  static constexpr float kHeadroom = kMasks ? 1 : 0.5F;
  static constexpr float kInputScale = kHeadroom * Act::kSign;
  static constexpr int kSteadyTiles = kStrip.steady_tiles;
  struct InputScale {  // nvcc takes no float as a template's argument.
    static constexpr float kValue = kInputScale;
  };
  using Intake = StripIntake<T, E, kChannelsLast, !kBiasApart, InputScale>;

 public:
  static constexpr int kWarps = kChannelsLast ? kChannelsLastWarps : kPlanarWarps;
  static constexpr int kThreads = (kWarps + (kChannelsLast ? kCouriers : 0)) * kWarpSize;
  static constexpr int kBlocksPerSm = kChannelsLast ? 1 : 2;  // Caps the registers.
  static constexpr int kTrialBlocks = kMasks ? 0 : kTrials;   // They come first in the grid.

  struct Shared {
    typename Up::Taps up_taps;
    typename Down::Taps down_taps;
    union {
      struct {
        Pair warps[kWarps][kWarpPairs];
        std::conditional_t<kChannelsLast, Mailbox<E, Down>, char> mailbox;
      };
      std::conditional_t<kMasks, char, Trial<T, E::kUp, E::kDown>> trial;
    };
  };

  __device__ __forceinline__ static void RunBlock(const StripWork<T>& work, Shared& shared) {
    const int warp = __shfl_sync(kWholeWarp, static_cast<int>(threadIdx.x / kWarpSize), 0);
    // Derivatives have no fixed limit, and keep to powers of two.
    if (warp == 0) shared.up_taps.template Fill<!kMasks>(work.up);
    if (warp == 1) shared.down_taps.template Fill<!kMasks>(work.down);
    __syncthreads();
    if constexpr (!kMasks) {
      if (const auto trial = static_cast<int>(blockIdx.x); trial < kTrials) {
        const bool failed = shared.trial.Fails(trial, shared.up_taps, shared.down_taps, work.y,
                                               work.x, work.task.activation.slope);
        if (threadIdx.x == 0) work.failed[trial] = failed ? 1 : 0;
        return;
      }
    }
    if constexpr (kChannelsLast) {
      if (warp >= kWarps) {
        Courier<T, E, Down, Intake> courier(work.task, shared.mailbox, warp - kWarps);
        ForEachStrip(work, warp, [&](const Tile& tile, const StripBounds& strip) {
          courier.Serve(tile, strip);
        });
        courier.Finish();
        return;
      }
      Turn::OfCouriers().Give();
      StripWalker walker(work, shared, warp);
      Turn::OfWalker(warp).Await();
      ForEachStrip(work, warp, [&](Tile tile, const StripBounds& strip) {
        tile.channel = tile.channel * kWarps + warp;
        walker.Walk(tile, strip, RelayedIo<E, Down>{shared.mailbox, warp});
      });
      Turn::OfCouriers().Give();
    } else {
      StripWalker walker(work, shared, warp);
      ForEachStrip(work, warp, [&](const Tile& tile, const StripBounds& strip) {
        walker.Walk(tile, strip, DirectIo<T, Down, Intake>(work.task, tile, strip));
      });
    }
  }

 private:
  static constexpr bool kDownSeparable = V.down.separable;

  __device__ __forceinline__ StripWalker(const StripWork<T>& work, Shared& shared, int warp)
      : work_(work),
        task_(work.task),
        up_(shared.up_taps, kBiasApart ? kInputScale : 1, kHeadroom, work.y, work.x,
            shared.warps[warp]),
        down_(shared.down_taps, work.y, work.x, shared.warps[warp] + Up::kSharedPairs),
        z_scale_((kBiasApart ? 1 : kInputScale) * up_.scale / work.up.filter.gain),
        act_(task_.activation, z_scale_, work.x.z,
             shared.warps[warp] + kWarpPairs - Act::kSharedPairs),
        out_scale_(task_.activation.gain * work.down.filter.gain / (z_scale_ * down_.scale)) {}

  // A planar block has a range of consecutive strips, which its warps take in turn. With channels
  // last, each multiprocessor has one block for the whole call. Neighbouring strips share sectors
  // of memory there, so they go to different blocks, which take them at the same time.
  template <class Visit>
  __device__ __forceinline__ static void ForEachStrip(const StripWork<T>& work, int warp,
                                                      Visit visit) {
    const int64_t block = blockIdx.x - kTrialBlocks;
    const int64_t first = kChannelsLast ? block : block * kWarps * work.tiles_each + warp;
    const int64_t stride = kChannelsLast ? gridDim.x - kTrialBlocks : kWarps;
    const int64_t end = kChannelsLast
                            ? work.tiles.count
                            : min(first + stride * work.tiles_each, int64_t{work.tiles.count});
    for (int64_t index = first; index < end; index += stride) {
      const Tile tile = work.tiles[static_cast<int>(index)];
      const int top = tile.y * work.tiles.height;
      const int left = tile.x * work.tiles.width;
      visit(tile,
            StripBounds{
                .top = top,
                .left = left,
                .rows = min(work.tiles.height, static_cast<int>(work.task.output.height) - top),
                .columns = min(work.tiles.width, static_cast<int>(work.task.output.width) - left),
                .in_top = work.y.in + top * E::kDown / E::kUp,
                .in_left = work.x.in + left * E::kDown / E::kUp});
    }
  }

  // The signs that a strip may read or write. `present` is false for a channel that does not exist.
  __device__ __forceinline__ SignRows SignsOf(const Tile& tile, int z_top, int z_left,
                                              bool present) const {
    const auto pitch = static_cast<int>(task_.sign_rows);
    const int word = z_left >> 4;
    SignRows signs = {
        task_.SignsOf(tile.image, tile.channel) + int64_t{word} * pitch,
        pitch,
        max(-word, 0),
        present && task_.signs != nullptr ? static_cast<int>(task_.sign_words) - word : 0,
        0,
        pitch};
    // Strips overlap in z, but each word has one writer: a strip leaves the overlap to its
    // neighbours below and on the right.
    if constexpr (!kMasks) {
      signs.first_word = 0;
      signs.first_row = z_top + work_.y.offset;
      if (!work_.tiles.IsLowest(tile))
        signs.end_row = signs.first_row + work_.tiles.height * E::kDown;
      if (!work_.tiles.IsRightmost(tile))
        signs.end_word = min(signs.end_word, work_.tiles.width * E::kDown / 16);
    }
    return signs;
  }

  // Io is a DirectIo or a RelayedIo. With channels last, the channel may lie beyond the last one.
  template <class Io>
  __device__ __forceinline__ void Walk(const Tile& tile, const StripBounds& strip, Io io) {
    const Lane own = Lane::Own();
    const bool computes = !kChannelsLast || tile.channel < task_.channels;
    const int rows = strip.rows;
    const int columns = strip.columns;
    const int z_top = work_.y.z + strip.top * E::kDown;
    const int z_left = work_.x.z + strip.left * E::kDown;
    const int z_columns = min((columns - 1 + kTapsPerPhase) * E::kDown + work_.x.offset,
                              static_cast<int>(task_.sign_words) * 16 - z_left);
    const SignRows signs = SignsOf(tile, z_top, z_left, computes);
    int in_row = strip.in_top;
    const float bias = computes && kBiasApart ? task_.Bias(tile.channel) : 0;
    const unsigned in_columns =
        ColumnsWithin<E>(strip.in_left + own.g, static_cast<int>(task_.input.width));

    io.Start();
    act_.Prefetch(signs, z_top);
    Pair kept[E::kBlocks];
    io.TakeFirst(kept);

    // A step makes the 32 rows of z from `z_row`, and finishes the strip's rows from `row`. In the
    // first step, the rows above the strip hold leftovers, and are neither stored nor summed.
    float sum = 0;  // This lane's part of db.
    int z_row = z_top;
#pragma unroll 1
    for (int row = -Down::kLag; row < rows; row += kStepRows / E::kDown, z_row += kStepRows) {
      // Takes the input and signs that were requested a step ago, and at once requests the next
      // step's. With so few warps, only this step's own work can hide the wait for them.
      Pair fresh[kNewBlocks];
      io.Take(fresh);
      act_.Begin();
      if (row + kStepRows / E::kDown < rows) {
        io.Prefetch();
        act_.Prefetch(signs, z_row + kStepRows);
      }

      // Stacks the kept and the fresh blocks. Only with kBiasApart does anything read their bias;
      // otherwise the compiler drops it.
      typename E::Input input;
      Arrange(kept, fresh, input);
      SpreadBias(bias, in_row + 2 * own.t, in_columns, input);
      in_row += 8 * E::kNewRows;
      Pair results[Down::kResults];
      // Below the last row of z, a derivative has only the lagging rows to finish, and can skip
      // tiles. Not so with a 2-D down filter, which would find an earlier step's rows in place of
      // those skipped.
      const bool empty = kMasks && kDownSeparable && z_row >= task_.sign_rows;
      // Filters up, acts and filters down. The results arrive in pairs, in float32 and scaled.
      Step(input, empty ? 0 : (z_columns + 15) >> 4, [&](int index, float first, float second) {
        results[index] = MakePair<T>(first * out_scale_, second * out_scale_);
        if constexpr (kMasks) {
          // db takes only results within the strip. A result's column is the lane's first column
          // plus a constant, which ColumnOf gives for lane 0.
          const int room =
              Within(row + Down::RowOf(own, index), rows) ? columns - Down::ColumnOf(own, 0) : 0;
          if (Down::ColumnOf({}, index) < room) sum += first;
          if (Down::ColumnOf({}, index) + 1 < room) sum += second;
        }
      });
      // Writes the step's signs, if it makes any, and its results.
      act_.End(signs, z_row);
      io.Store(results, row);
    }
    // Each strip leaves one partial sum, and a second kernel adds those in a fixed order.
    if (kMasks && task_.sums) {
      sum = SumLanes(sum) * out_scale_;
      if (computes && own.number() == 0) work_.tiles.Deliver(tile, sum);
    }
  }

  // Puts `kept` above `fresh`, and keeps the lowest row of blocks for the next step.
  __device__ __forceinline__ static void Arrange(Pair (&kept)[E::kBlocks],
                                                 const Pair (&fresh)[kNewBlocks],
                                                 typename E::Input& input) {
#pragma unroll
    for (int block = 0; block < E::kBlocks; ++block) {
      input.data[0][block] = kept[block];
#pragma unroll
      for (int row = 0; row < E::kNewRows; ++row)
        kept[block] = input.data[row + 1][block] = fresh[row * E::kBlocks + block];
    }
  }

  // Lays the bias out as an image of the input's shape. It is added before the padding, so it is
  // zero outside the plane. `top` is this lane's first row, and `columns` comes from ColumnsWithin.
  __device__ __forceinline__ void SpreadBias(float bias, int top, unsigned columns,
                                             typename E::Input& input) const {
    const auto at = [&](int row) {
      return Within(top + row, static_cast<int>(task_.input.height)) ? bias : 0;
    };
    input.columns = columns;
#pragma unroll
    for (int row = 0; row <= E::kNewRows; ++row)
      input.row_bias[row] = MakePair<T>(at(8 * row), at(8 * row + 1));
  }

  // Takes each tile of z through all three stages before it makes the next, so that few are in
  // registers at a time. Only the first `tiles` matter. The first kSteadyTiles are computed
  // regardless, which keeps them free of branches.
  template <class Emit>
  __device__ __forceinline__ void Step(const typename E::Input& input, int tiles, Emit emit) {
    up_.Begin(input);
    down_.Begin();
#pragma unroll
    for (int tile = 0; tile < E::kTiles; ++tile) {
      if (tile < kSteadyTiles || tile < tiles) {
        ZTile z = up_.Make(input, tile);
        act_.Apply(z, tile);
        down_.Accept(z, tile);
      }
      down_.After(tile, max(tiles, kSteadyTiles), emit);
    }
  }

  const StripWork<T>& work_;
  const Task<T>& task_;
  Up up_;
  Down down_;
  float z_scale_;  // The registers hold z times this, which is negative forward.
  Act act_;
  float out_scale_;  // Undoes all the scaling, and applies the gains that were left out.
};

template <class T, class Row, bool kChannelsLast, bool kMasks>
__global__ void __launch_bounds__(StripWalker<T, Row, kChannelsLast, kMasks>::kThreads,
                                  StripWalker<T, Row, kChannelsLast, kMasks>::kBlocksPerSm)
    WalkStrips(const __grid_constant__ StripWork<T> work) {
  if constexpr (kCompiledCapability >= kOldestTensorCores<T>) {
    using Walker = StripWalker<T, Row, kChannelsLast, kMasks>;
    extern __shared__ __align__(kPackBytes) Pair strip_storage[];
    Walker::RunBlock(work, *reinterpret_cast<typename Walker::Shared*>(strip_storage));
  }
}

template <class T, class Row, bool kChannelsLast, bool kMasks>
bool LaunchStrips(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  using Walker = StripWalker<T, Row, kChannelsLast, kMasks>;
  constexpr auto kKernel = WalkStrips<T, Row, kChannelsLast, kMasks>;
  constexpr int kSharedBytes = sizeof(typename Walker::Shared);
  if (!Enable<kKernel>(kSharedBytes, kOldestTensorCores<T>)) return false;
  StripWork<T> work{
      .task = {plan, buffers},
      .tiles = {plan, plan.strips, buffers, kChannelsLast ? Walker::kWarps : 1},
      .up = {plan.up, buffers, plan.up_slot},
      .down = {plan.down, buffers, plan.down_slot},
      // FullUp needs a vertical phase of 1, and a lane's four columns must be one byte of signs.
      .y = {plan.up.y, plan.down.y, plan.up.separable ? 1 : 2, plan.up.y.pad - 1},
      .x = {plan.up.x, plan.down.x, 4},
      .failed = reinterpret_cast<int*>(buffers.workspace),
  };
  int blocks = std::min(work.tiles.count, CurrentCard().processors);
  if constexpr (!kChannelsLast) {
    // Short strips go several to a warp, as long as enough warps remain to fill the GPU.
    const int steps =
        CeilDiv((plan.strips.height + kLongestLag) * Row::kVariant.down.factor, kStepRows);
    work.tiles_each = std::clamp(work.tiles.count / tuning::kFewestWarps, 1,
                                 CeilDiv(tuning::kStepsPerWarp, steps));
    blocks = CeilDiv(work.tiles.count, Walker::kWarps * work.tiles_each);
  }
  Launch(kKernel, {ExactBlocks(blocks + Walker::kTrialBlocks), Walker::kThreads, kSharedBytes},
         stream, work);
  return true;
}

template <class T>
bool LaunchTensorCore(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  bool launched = false;
  VisitVariant(plan, [&]<class Row>() {
    const std::array launchers = {
        &LaunchStrips<T, Row, false, false>, &LaunchStrips<T, Row, false, true>,
        &LaunchStrips<T, Row, true, false>, &LaunchStrips<T, Row, true, true>};
    launched =
        launchers[(plan.channels_last ? 2 : 0) + (plan.order > 0 ? 1 : 0)](plan, buffers, stream);
  });
  return launched;
}

}  // namespace outboard::filtered_lrelu
