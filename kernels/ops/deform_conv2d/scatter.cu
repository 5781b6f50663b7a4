// Adds the columns' gradient to dinput, for large calls. Four atomics for each sample would
// bound the backward pass. But the samples of a tile of pixels fall into
// few cells. So a block sorts them by cell, row by row, and its teams of lanes take equal parts of
// that list. A team sums a cell's four corners in registers. If the next cell is the neighbour, it
// keeps the two corners that they share:
//
//   0 --- 1                    0 --- 1
//   |  a  |        then        |  b  |       the atomics are for a's 0 and 2 alone
//   2 --- 3                    2 --- 3
//
// The bins of the sort are the cells of a window that repeats over the input. Cells that share a
// bin only make shorter runs.

#include "kernels/cuda/atomics.cuh"
#include "kernels/cuda/block_scan.cuh"
#include "kernels/ops/deform_conv2d/slab.cuh"
#include "kernels/ops/deform_conv2d/tuning.h"

namespace outboard::deform_conv {
namespace {

using tuning::kSamplesInFlight;
using tuning::kScatteringWidth;
using tuning::kWindowSide;

constexpr int kThreads = tuning::kScatteringThreads;
constexpr int kBins = kWindowSide * kWindowSide;
constexpr int kOwn = kBins / kThreads;  // A thread has so many bins, and so many samples.
constexpr int kSamples = kOwn * kThreads;

using Sums = Pack<float, kWide>;

struct alignas(kPackBytes) Term {
  Sample<float> sample;
  int64_t column;  // Of the first group's first channel.
};

// A block's shared memory.
struct Tile {
  Term terms[kSamples];
  int bins[kBins];
  int warp_totals[kThreads / kWarpSize];
};

template <class T>
struct Work {
  Sampler<T> sampler;
  SlabPixels pixels;
  // A block takes `height` lines of the slab, `part_taps` taps, and the channels of one team.
  int line, height, part_taps, team_bits;
  Divisor<int> channel_parts, tap_parts, offset_groups, across, tile_pixels;
  Divisor<int> taps_across, group_inputs;
  Divisor<int64_t> channels, input_width;
  int taps, point_channels, group_pitch, row_pitch;
  const T* dcolumns;
  float* dinput;
};

template <class T>
__device__ __forceinline__ int BinOf(const Work<T>& work, const Sample<float>& sample) {
  // Corner 3 is never before the input's start.
  const auto [pixel, channel] = work.channels.Divide(sample.first + work.sampler.StepTo(3));
  const auto [y, x] = work.input_width.Divide(pixel);
  return static_cast<int>((y & (kWindowSide - 1)) * kWindowSide + (x & (kWindowSide - 1)));
}

// Lists the samples that touch the input, and returns how many they are.
template <class T>
__device__ __forceinline__ int ListTerms(const Work<T>& work, Tile& tile, int patch,
                                         int offset_group, int first_tap) {
  const int thread = static_cast<int>(threadIdx.x);
  int* own_bins = tile.bins + thread * kOwn;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) own_bins[i] = 0;
  const auto [patch_y, patch_x] = work.across.Divide(patch);
  Term terms[kOwn] = {};
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const auto [in_part, in_tile] = work.tile_pixels.Divide(thread + i * kThreads);
    const int tap = first_tap + in_part;
    const int x = patch_x * kScatteringWidth + in_tile % kScatteringWidth;
    const int row = (patch_y * work.height + in_tile / kScatteringWidth) * work.line + x;
    if (in_part >= work.part_taps || tap >= work.taps || x >= work.line || !work.pixels.Has(row))
      continue;
    const auto [tap_y, tap_x] = work.taps_across.Divide(tap);
    terms[i] = {
        work.sampler.Locate(work.pixels.At(row), offset_group * work.taps + tap, tap_y, tap_x),
        int64_t{row} * work.row_pitch + tap * work.group_inputs.value()};
  }
  __syncthreads();

  int bins[kOwn] = {};
  int ranks[kOwn] = {};
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    if (terms[i].sample.inside == 0) continue;
    bins[i] = BinOf(work, terms[i].sample);
    ranks[i] = atomicAdd(tile.bins + bins[i], 1);
  }
  __syncthreads();

  int count = 0;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) count += own_bins[i];
  Scan scan = ScanBlock(count, tile.warp_totals);
#pragma unroll
  for (int i = 0; i < kOwn; ++i) scan.before += std::exchange(own_bins[i], scan.before);
  __syncthreads();

#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    if (terms[i].sample.inside != 0) tile.terms[tile.bins[bins[i]] + ranks[i]] = terms[i];
  }
  __syncthreads();
  return scan.total;
}

// A lane's sums for the corners of one cell. A cell at the end of a row shares addresses with one
// at the start of the next, so each sum notes for itself whether it has a term.
template <class T>
class Corners {
 public:
  __device__ __forceinline__ Corners(const Sampler<T>& sampler, float* dinput)
      : sampler_(sampler), dinput_(dinput) {}

  __device__ __forceinline__ void Add(const Sample<float>& sample, const Sums& gradient) {
    if (sample.first != first_) MoveTo(sample.first);
    filled_ |= sample.inside;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      if (!sample.Has(c)) continue;
      const float weight = sample.mask * sample.WeightOf(c);
#pragma unroll
      for (int i = 0; i < kWide; ++i) sums_[c].at[i] += gradient.at[i] * weight;
    }
  }

  __device__ __forceinline__ void Finish() const { Flush(filled_); }

 private:
  static constexpr unsigned kLeft = 0b0101;

  __device__ __forceinline__ void Flush(unsigned corners) const {
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      if ((corners >> c & 1) != 0) AddFour(dinput_ + first_ + sampler_.StepTo(c), sums_[c]);
    }
  }

  __device__ __forceinline__ void MoveTo(int64_t first) {
    const bool is_neighbour = first == first_ + sampler_.StepTo(1);
    Flush(is_neighbour ? filled_ & kLeft : filled_);
#pragma unroll
    for (int c = 0; c < 4; c += 2) {
#pragma unroll
      for (int i = 0; i < kWide; ++i) {
        sums_[c].at[i] = is_neighbour ? sums_[c + 1].at[i] : 0;
        sums_[c + 1].at[i] = 0;
      }
    }
    filled_ = is_neighbour ? filled_ >> 1 & kLeft : 0;
    first_ = first;
  }

  const Sampler<T>& sampler_;
  float* dinput_;
  int64_t first_ = 0;
  unsigned filled_ = 0;
  Sums sums_[4] = {};
};

template <class T>
__global__ void __launch_bounds__(kThreads, tuning::kScatteringBlocks)
    ScatterTile(const __grid_constant__ Work<T> work) {
  alignas(Tile) __shared__ std::byte storage[sizeof(Tile)];
  Tile& tile = *reinterpret_cast<Tile*>(storage);
  const auto [of_taps, channel_part] = work.channel_parts.Divide(static_cast<int>(blockIdx.x));
  const auto [of_group, tap_part] = work.tap_parts.Divide(of_taps);
  const auto [patch, offset_group] = work.offset_groups.Divide(of_group);
  const int length = ListTerms(work, tile, patch, offset_group, tap_part * work.part_taps);

  const int team = static_cast<int>(threadIdx.x) >> work.team_bits;
  const int member = static_cast<int>(threadIdx.x) - (team << work.team_bits);
  const int in_point = ((channel_part << work.team_bits) + member) * kWide;
  if (in_point >= work.point_channels) return;
  const int channel = offset_group * work.point_channels + in_point;
  const auto [group, in_group] = work.group_inputs.Divide(channel);
  const T* dcolumns = work.dcolumns + group * work.group_pitch + in_group;
  // An odd length keeps a warp's teams in different banks.
  const int part = CeilDiv(length << work.team_bits, kThreads) | 1;
  const int end = min((team + 1) * part, length);
  Corners<T> corners(work.sampler, work.dinput + channel);
#pragma unroll 1
  for (int at = team * part; at < end; at += kSamplesInFlight) {
    Pack<T, kWide> gradients[kSamplesInFlight];
#pragma unroll
    for (int i = 0; i < kSamplesInFlight; ++i)
      gradients[i] = LoadPack<Pack<T, kWide>>(dcolumns + tile.terms[min(at + i, end - 1)].column);
#pragma unroll
    for (int i = 0; i < kSamplesInFlight; ++i) {
      if (at + i < end) corners.Add(tile.terms[at + i].sample, ConvertPack<float>(gradients[i]));
    }
  }
  corners.Finish();
}

template <class T>
Work<T> WorkOf(const Job& job, Slab slab) {
  const Plan& plan = job.plan;
  const Geometry& g = plan.geometry;
  const auto taps = static_cast<int>(g.taps());
  const auto point_channels = static_cast<int>(g.point_channels);
  const int part_taps = EvenPart(taps, tuning::kMostPoints);
  const int height = std::min(kSamples / (part_taps * kScatteringWidth), kScatteringWidth);
  const bool is_picture = 2 * g.x.outputs > kScatteringWidth && slab.count / height >= g.x.outputs;
  const int line = is_picture ? static_cast<int>(g.x.outputs) : kScatteringWidth;
  const int team_bits = TeamBitsOf(plan, kWide);
  return {.sampler = {plan, job.buffers},
          .pixels = {g, slab},
          .line = line,
          .height = height,
          .part_taps = part_taps,
          .team_bits = team_bits,
          .channel_parts = Divisor(CeilDiv(point_channels, kWide << team_bits)),
          .tap_parts = Divisor(CeilDiv(taps, part_taps)),
          .offset_groups = Divisor(static_cast<int>(g.offset_groups)),
          .across = Divisor(CeilDiv(line, kScatteringWidth)),
          .tile_pixels = Divisor(height * kScatteringWidth),
          .taps_across = Divisor(static_cast<int>(g.x.taps)),
          .group_inputs = Divisor(static_cast<int>(g.group_inputs)),
          .channels = Divisor(g.channels),
          .input_width = Divisor(g.x.size),
          .taps = taps,
          .point_channels = point_channels,
          .group_pitch = static_cast<int>(plan.column_pitch),
          .row_pitch = static_cast<int>(g.groups * plan.column_pitch),
          .dcolumns = job.At<T>(plan.dcolumns),
          .dinput = reinterpret_cast<float*>(job.dinput)};
}

}  // namespace

bool SortsItsTerms(const Plan& plan) {
  const Geometry& g = plan.geometry;
  return plan.wants[kInput] && !plan.is_exact && HasWideChannels(plan) && g.x.size > 0 &&
         g.taps() > 1 &&
         plan.slab_pixels * g.taps() * g.channels >=
             plan.card.processors * tuning::kFewestSortedPerProcessor;
}

void ScatterSorted(const Job& job, Slab slab) {
  VisitType(job.plan.dtype, [&]<class T>() {
    if constexpr (!std::is_same_v<T, double>) {
      const Work<T> work = WorkOf<T>(job, slab);
      const int64_t patches =
          CeilDiv(slab.count, int64_t{work.line} * work.height) * work.across.value();
      const int64_t blocks = patches * work.offset_groups.value() * work.tap_parts.value() *
                             work.channel_parts.value();
      Launch(ScatterTile<T>, {ExactBlocks(blocks), kThreads}, job.stream, work);
    }
  });
}

}  // namespace outboard::deform_conv
