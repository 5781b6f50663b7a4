// The kernel for any filters and factors, in float32 arithmetic.
//
// A block takes a tile of the result, and gives each row of its z to a thread (walk.cuh). What
// comes before and after that is built from upfirdn2d's polyphase kernel:
//
//   pass     does                                          if a filter is 2-D
//   load     the bias, the up filter along the columns     the walk does the columns too
//   walk     up along the row, the activation, down        it leaves z for the last pass
//   lower    the down filter along the columns, and db
//
// The last pass also does the rows of a separable filter that the walk has no unrolled piece for.

#include "kernels/ops/filtered_lrelu/launch.h"
#include "kernels/ops/filtered_lrelu/padded_filter.cuh"
#include "kernels/ops/filtered_lrelu/polyphase/walk.cuh"
#include "kernels/ops/filtered_lrelu/variant.h"
#include "kernels/ops/upfirdn2d/polyphase/tile_io.cuh"
#include "kernels/ops/upfirdn2d/polyphase/tile_search.h"

namespace outboard::filtered_lrelu {
namespace {

using upfirdn2d::Images;
using upfirdn2d::Item;
using upfirdn2d::kLoadItem;
using upfirdn2d::Place;
using upfirdn2d::ShareOut;
using upfirdn2d::ShareOutBackwards;
using upfirdn2d::TileFilter;

// Where each part of shared memory starts.
struct Offsets {
  int raise_taps = 0, up_taps, down_taps, lower_taps, first_area, item_sums, lines;

  explicit Offsets(const PolyphaseLayout& layout)
      : up_taps(static_cast<int>(layout.RaiseTapsSize())),
        down_taps(static_cast<int>(up_taps + layout.UpTapsSize())),
        lower_taps(static_cast<int>(down_taps + layout.DownTapsSize())),
        first_area(static_cast<int>(lower_taps + layout.lower.TapsSize())),
        item_sums(static_cast<int>(first_area + layout.lower.MiddleSize())),
        lines(static_cast<int>(first_area + layout.FirstAreaSize())) {}
};

struct PolyphaseWork {
  Task<float> task;  // Its pointers to data are not of the stored type.
  DType bias_type;
  Divisor<int> channels;
  PolyphaseLayout layout;
  Offsets at;
  upfirdn2d::Places places;
  upfirdn2d::TileLoader<float> loader;
  TileFilter<kItem, float> lower;
  PaddedFilter up, down;
  bool up_is_separable;
  Divisor<int> up_y, z_rows;
  int z_top, z_left;  // Of the tile at 0.
  Images<float> output;
  float* partials;
  unsigned tiles;
  const int* failed_trials;  // If not null, there is work only if one of them is set.
};

class Block {
 public:
  __device__ __forceinline__ Block(const PolyphaseWork& work, int tile)
      : work_(work),
        layout_(work.layout),
        place_(work.places[tile]),
        first_plane_(place_.image * work.places.lanes + place_.lane),
        shared_(upfirdn2d::TileStorage<float>()) {}

  __device__ __forceinline__ void Run() const {
    FillTaps();
    const auto bias = [&](int plane) { return BiasOf(plane); };
    if (layout_.walk.one_row) {
      __syncthreads();
      Raise(bias);
    } else {
      work_.loader.Load(place_, shared_ + work_.at.first_area, bias);
    }
    __syncthreads();
    VisitWalk(layout_.walk, [&](const Walk& walk) {
      ShareOut(place_.planes * layout_.lines.rows, [&](int line) { WalkLine(walk, line); });
    });
    __syncthreads();
    Lower();
    if (!work_.task.sums) return;
    __syncthreads();
    DeliverSums();
  }

 private:
  __device__ __forceinline__ void FillTaps() const {
    const Walk& walk = layout_.walk;
    if (layout_.walk.one_row) {
      upfirdn2d::FillStrands(shared_ + work_.at.raise_taps, layout_.up_y, 1,
                             [&](int, int t) { return work_.up(0, t); });
    }
    work_.lower.FillTaps(shared_ + work_.at.lower_taps);
    ShareOutBackwards(work_.at.down_taps - work_.at.up_taps, [&](int index) {
      const int s = index / walk.taps_pitch;
      const int t = index % walk.taps_pitch - walk.lead;
      float tap = work_.up(work_.up_is_separable ? 0 : s, t);
      if (work_.up_is_separable && !layout_.walk.one_row) tap *= work_.up(0, s);
      shared_[work_.at.up_taps + index] = -tap * work_.up.filter.gain * work_.task.activation.gain;
    });
    ShareOutBackwards(work_.at.lower_taps - work_.at.down_taps,
                      [&](int t) { shared_[work_.at.down_taps + t] = work_.down(0, t); });
  }

  __device__ __forceinline__ float BiasOf(int plane) const {
    float bias = 0;
    if (work_.task.bias) {
      const int channel = work_.channels.Divide(first_plane_ + plane).remainder;
      upfirdn2d::VisitStored<float>(work_.task.bias.data, work_.bias_type,
                                    [&](const auto* values) { bias = Widen(values[channel]); });
    }
    return bias;
  }

  // Filters the columns up straight from global memory. The rows of z are taken in groups of `up`
  // that lie over the same samples, so that one window in registers serves all phases.
  template <class Bias>
  __device__ __forceinline__ void Raise(Bias bias) const {
    const upfirdn2d::Phases& y = layout_.up_y;
    const upfirdn2d::Area lines = layout_.lines;
    const int step = y.up * lines.pitch;
#pragma unroll 1
    for (int done = 0; done * y.up < y.taps; done += kLongestPiece) {
      const auto raise = [&](const Item& item, const auto& window) {
        int row = item.band * kLoadItem * y.up + y.first_tap;
#pragma unroll 1
        for (int strand = 0; strand < y.up; ++strand, --row) {
          float* target = shared_ + work_.at.lines + layout_.raised_at +
                          (item.plane * lines.rows + row) * lines.pitch + item.column;
          const auto for_each_row = [&](auto visit) {
            upfirdn2d::ForEachBelow<kLoadItem>(y.up, lines.rows - row, [&](int o) {
              if (o > 0 || row >= 0) visit(o);
            });
          };
          const int left = y.length + (strand < y.longer ? 1 : 0) - done;
          if (left <= 0) break;
          float sums[kLoadItem] = {};
          if (done > 0) for_each_row([&](int o) { sums[o] = target[o * step]; });
          VisitBetween<1, kLongestPiece>(left, [&]<int kTaps>() {
            upfirdn2d::AddPiece<kTaps>(
                sums, shared_ + work_.at.raise_taps + strand * y.pitch + done, window, 1);
          });
          for_each_row([&](int o) { target[o * step] = sums[o]; });
        }
      };
      work_.loader.ForEachColumn<kLoadItem + kLongestPiece - 1>(place_, done, bias, raise);
    }
  }

  __device__ __forceinline__ void WalkLine(const Walk& walk, int index) const {
    const Task<float>& task = work_.task;
    const upfirdn2d::Phases& y = layout_.up_y;
    const auto [plane, row] = work_.z_rows.Divide(index);
    float* line = shared_ + work_.at.lines + index * layout_.lines.pitch;
    const int first = work_.up_y.Divide(row - y.first_tap + y.up - 1).quotient;
    const int first_tap = first * y.up - row + y.first_tap;
    const float* samples = walk.one_row
                               ? line + layout_.raised_at
                               : shared_ + work_.at.first_area +
                                     (plane * layout_.input.rows + first) * layout_.input.pitch;

    const int z_row = work_.z_top + place_.y * layout_.tile.height * walk.down + row;
    const int z_left = work_.z_left + place_.x * layout_.tile.width * walk.down;
    const bool has_signs = task.signs != nullptr && Within(z_row, static_cast<int>(task.sign_rows));
    const int words = has_signs ? static_cast<int>(task.sign_words) : 0;
    uint32_t* signs = task.SignsOf(0, first_plane_ + plane) + z_row;
    SignReader reader(signs, task.sign_rows, task.masks ? words : 0, z_left);
    const int first_word = z_left / kSignsPerWord;
    const int owned = min(OwnedWords(row), words - first_word);

    Lowering lowering;
#pragma unroll 1
    for (int step = 0; step < (IsRightmost() ? walk.last_steps : walk.steps); ++step) {
      Word z = {};
      const float* taps = shared_ + work_.at.up_taps;
      if (walk.one_row) {
        AddRaised(z, walk, step, taps, samples);
      } else {
        const float* source = samples;
#pragma unroll 1
        for (int s = first_tap; s < y.taps; s += y.up, source += layout_.input.pitch) {
          AddRaised(z, walk, step, taps + s * walk.taps_pitch, source);
        }
      }
      if (task.masks) {
        Mask(z, reader.Next(), task.activation.slope);
      } else if (const uint32_t codes = Activate(z, task.activation); step < owned) {
        signs[(first_word + step) * task.sign_rows] = codes;
      }
      lowering.Take(z, walk, step, shared_ + work_.at.down_taps, line);
    }
  }

  __device__ bool IsRightmost() const { return place_.x + 1 == work_.places.tiles_x.value(); }

  // Tiles overlap in z. Each leaves the signs of the overlap to those below and on the right.
  __device__ __forceinline__ int OwnedWords(int row) const {
    const Walk& walk = layout_.walk;
    const bool lowest = place_.y + 1 == work_.places.tiles_y.value();
    if (!lowest && row >= layout_.tile.height * walk.down) return 0;
    return IsRightmost() ? walk.steps : layout_.tile.width * walk.down / kSignsPerWord;
  }

  __device__ __forceinline__ void Lower() const {
    float* taps = shared_ + work_.at.lower_taps;
    const float* source = shared_ + work_.at.lines + max(layout_.walk.down_reach - 1, 0);
    if (work_.lower.apart()) {
      work_.lower.FilterRows(taps, source, shared_ + work_.at.first_area);
      source = shared_ + work_.at.first_area;
      __syncthreads();
    }
    const upfirdn2d::TileWriter<float> writer(work_.output, layout_.tile, 1, place_);
    work_.lower.FilterColumns(taps, source, [&](const Item& item) {
      return [this, &writer, item, write = writer(item)](int row, const auto& sums) {
        write(row, sums);
        if (work_.task.sums) KeepSum(item, writer.RowsOf(item) - row, sums);
      };
    });
  }

  __device__ __forceinline__ void KeepSum(const Item& item, int count,
                                          const float (&values)[kItem]) const {
    float sum = 0;
#pragma unroll
    for (int o = 0; o < kItem; ++o) {
      if (o < count) sum += values[o];
    }
    const int band = item.plane * layout_.lower.bands + item.band;
    shared_[work_.at.item_sums + band * layout_.tile.width + item.column] = sum;
  }

  // A warp adds up the items of a plane, in a fixed order.
  __device__ __forceinline__ void DeliverSums() const {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    const int items = layout_.lower.bands * layout_.tile.width;
    for (auto plane = static_cast<int>(threadIdx.x / kWarpSize); plane < place_.planes;
         plane += static_cast<int>(blockDim.x / kWarpSize)) {
      float sum = 0;
      for (int i = lane; i < items; i += kWarpSize)
        sum += shared_[work_.at.item_sums + plane * items + i];
      sum = SumLanes(sum);
      const auto [image, channel] = work_.channels.Divide(first_plane_ + plane);
      const int64_t band =
          (channel * work_.task.batch + image) * work_.places.tiles_y.value() + place_.y;
      if (lane == 0) work_.partials[band * work_.places.tiles_x.value() + place_.x] = sum;
    }
  }

  const PolyphaseWork& work_;
  const PolyphaseLayout& layout_;
  Place place_;
  int first_plane_;  // Counts the batch's channels.
  float* shared_;
};

__global__ void __launch_bounds__(kMostThreads, kThreadsPerProcessor / kMostThreads)
    Polyphase(const __grid_constant__ PolyphaseWork work) {
  if (const int* failed = work.failed_trials; failed != nullptr && (failed[0] | failed[1]) == 0)
    return;
  static_assert(kTrials == 2);
  for (unsigned tile = blockIdx.x; tile < work.tiles; tile += gridDim.x) {
    Block(work, static_cast<int>(tile)).Run();
    if (tile + gridDim.x < work.tiles) __syncthreads();
  }
}

void LaunchTiles(const Plan& plan, const Tiling& tiling, const int* failed_trials,
                 const Buffers& buffers, cudaStream_t stream) {
  const upfirdn2d::TileShape tile{tiling.planes, tiling.height, tiling.width};
  const PolyphaseLayout layout(plan, tile);
  const upfirdn2d::Plan result = ResultOf(plan);
  upfirdn2d::Plan lower = layout.walk.down_reach > 0 ? AlongColumns(result) : result;
  lower.gain = -lower.gain;  // The walk negates.
  const int down = layout.walk.down;
  const PolyphaseWork work{
      .task = {plan, buffers},
      .bias_type = plan.wide_bias ? DType::kFloat32 : plan.dtype,
      .channels = Divisor(static_cast<int>(plan.channels)),
      .layout = layout,
      .at = Offsets(layout),
      .places = {result, tile},
      .loader = {{buffers.inputs[kData], plan.dtype, plan.up.y.in, plan.up.x.in, result.lanes},
                 layout.input,
                 tile.planes,
                 layout.bands,
                 layout.columns,
                 {layout.up_y.origin, layout.up_y.Advance(tile.height * down)},
                 {layout.up_x.origin, layout.up_x.Advance(tile.width * down)}},
      .lower = {layout.lower, lower, buffers, plan.down_slot, plan.channels_last},
      .up = {plan.up, buffers, plan.up_slot},
      .down = {plan.down, buffers, plan.down_slot},
      .up_is_separable = plan.up.separable,
      .up_y = Divisor(layout.up_y.up),
      .z_rows = Divisor(layout.lines.rows),
      .z_top = static_cast<int>(-plan.down.y.pad),
      .z_left = static_cast<int>(-plan.down.x.pad),
      .output = {buffers.outputs[kResult], plan.dtype, result.y.out, result.x.out, result.lanes},
      .partials = reinterpret_cast<float*>(buffers.workspace),
      .tiles = ExactBlocks(CountTiles(result, tile)),
      .failed_trials = failed_trials,
  };
  Enable<Polyphase>(kAllSharedBytes);
  unsigned blocks = work.tiles;
  if (failed_trials != nullptr) {  // Most likely the blocks only exit, so there must be few.
    const Card card = CurrentCard();
    const auto resident = std::min<int64_t>(kThreadsPerProcessor / layout.Threads(),
                                            card.processor_bytes / layout.Bytes());
    blocks = std::min(blocks, static_cast<unsigned>(card.processors * resident));
  }
  Launch(Polyphase,
         {blocks, static_cast<unsigned>(layout.Threads()), static_cast<size_t>(layout.Bytes())},
         stream, work);
}

}  // namespace

void LaunchPolyphase(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  LaunchTiles(plan, plan.tiling, nullptr, buffers, stream);
}

void RepeatIfTrialFailed(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  LaunchTiles(plan, plan.repeat, reinterpret_cast<const int*>(buffers.workspace), buffers, stream);
}

}  // namespace outboard::filtered_lrelu
