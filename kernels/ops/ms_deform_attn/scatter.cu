// The kernel for dvalue. With an atomic for every tap, the L2 cache's atomics would bound it. But
// the taps of a patch of queries fall on few pixels. So a block takes a tile: one head and one
// level of 128 queries. It sorts their taps by pixel, adds up each pixel's terms in registers, and
// spends one atomic on the total.
//
//   1. Each thread locates two samples, and counts their taps into bins.
//   2. The counts become offsets, at which the taps are listed as (pixel, query, weight).
//   3. Groups of eight lanes take equal parts of the list, each lane with four channels of dy:
//
//        pixel    7  7  7  9  9 | 9  4  4  4  4 | 5 ...
//        group    0             | 1             | 2
//        atomic         *     * | *           * |
//
// The bins are the pixels of a window that repeats over the level, so no tile is too wide. Pixels
// that share a bin only make shorter runs. Shared memory should then bound the kernel, with one
// read of dy for each tap, unless the samples are scattered.

#include <cfloat>

#include "kernels/cuda/block_scan.cuh"
#include "kernels/cuda/copy.h"
#include "kernels/ops/ms_deform_attn/blocks.cuh"
#include "kernels/ops/ms_deform_attn/runs.cuh"

namespace outboard::ms_deform_attn {
namespace {

using tuning::kBins;
using tuning::kTermsTogether;
using tuning::kTilePoints;

constexpr int kThreads = tuning::kScatteringThreads;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kQueryBits = 32 - kPixelBits;
constexpr int kGroups = kThreads / kLanesPerRow;
constexpr int kNoQuery = -1;
constexpr uint32_t kNoPixel = kMostPixels;

static_assert(tuning::kTileQueries <= 1 << kQueryBits);
static_assert(kBins % kThreads == 0 && std::has_single_bit(unsigned{kTermsTogether}));

template <class A>
struct alignas(2 * sizeof(A)) Term {
  uint32_t key;  // The pixel, and below it the query within the tile.
  A weight;
};

// A block's shared memory.
template <class A>
struct Tile {
  static constexpr int kQueries = TileQueries(sizeof(A));
  static constexpr int kSamples = kQueries * kTilePoints;
  static_assert(kSamples % kThreads == 0 && kThreads % kTilePoints == 0);

  Pack<A, kPackedChannels> dy[kQueries][kLanesPerRow];
  Term<A> terms[kSamples * kTaps + kTermsTogether];  // Ends with some of no pixel.
  int bins[kBins];
  int queries[kQueries];
  int warp_totals[kWarps];
};

// Turns the bins' counts into their offsets in the list, and returns its length. The bins may come
// in any order, so a thread takes those that lie in its own bank.
template <class A>
__device__ __forceinline__ int PlaceBins(Tile<A>& tile) {
  const int thread = static_cast<int>(threadIdx.x);
  int counts[kBins / kThreads];
  int total = 0;
#pragma unroll
  for (int i = 0; i < kBins / kThreads; ++i) total += counts[i] = tile.bins[thread + i * kThreads];
  auto [offset, length] = ScanBlock(total, tile.warp_totals);
#pragma unroll
  for (int i = 0; i < kBins / kThreads; ++i) {
    tile.bins[thread + i * kThreads] = offset;
    offset += counts[i];
  }
  __syncthreads();
  return length;
}

// Of the thread's sample i, within the tile.
__device__ __forceinline__ uint32_t OwnQuery(int i) {
  return (threadIdx.x + i * kThreads) / kTilePoints;
}

// Steps 1 and 2. Returns the list's length.
template <class A, int kOwn>
__device__ __forceinline__ int ListTerms(Tile<A>& tile, const Sample<A> (&samples)[kOwn]) {
  int ranks[kOwn][kTaps];  // Within the bin.
  const auto bin_of = [&](const Sample<A>& sample, int tap) -> int& {
    const int pitch = min(sample.level.width, tuning::kWindowWidth);
    return tile
        .bins[static_cast<unsigned>(sample.RowOf(tap) * pitch + sample.ColumnOf(tap)) % kBins];
  };
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap)
      ranks[i][tap] =
          samples[i].PixelOf(tap) != kOutside ? atomicAdd(&bin_of(samples[i], tap), 1) : -1;
  }
  __syncthreads();
  const int length = PlaceBins(tile);
  if (threadIdx.x < kTermsTogether) tile.terms[length + threadIdx.x] = {kNoPixel << kQueryBits, 0};
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      if (ranks[i][tap] < 0) continue;
      tile.terms[bin_of(samples[i], tap) + ranks[i][tap]] = {
          static_cast<uint32_t>(samples[i].PixelOf(tap)) << kQueryBits | OwnQuery(i),
          samples[i].WeightOf(tap)};
    }
  }
  __syncthreads();
  return length;
}

// Step 3.
template <class A, class Run>
__device__ __forceinline__ void Walk(const Tile<A>& tile, int length, Run run, int pitch) {
  // An odd multiple keeps a warp's groups in different banks.
  const int part = RoundUp(CeilDiv(length, kGroups), kTermsTogether) | kTermsTogether;
  const int begin = static_cast<int>(threadIdx.x / kLanesPerRow) * part;
  const int end = min(begin + part, length);
  if (begin >= end) return;
  uint32_t pixel = tile.terms[begin].key >> kQueryBits;
#pragma unroll 1
  for (int at = begin; at < end; at += kTermsTogether) {
    Term<A> terms[kTermsTogether];
    Pack<A, kPackedChannels> dy[kTermsTogether];
#pragma unroll
    for (int i = 0; i < kTermsTogether; ++i) {
      terms[i] = tile.terms[at + i];
      dy[i] = tile.dy[terms[i].key % Tile<A>::kQueries][threadIdx.x % kLanesPerRow];
    }
#pragma unroll
    for (int i = 0; i < kTermsTogether; ++i) {
      if (terms[i].key >> kQueryBits != pixel) run.Flush(pixel, pitch);
      pixel = terms[i].key >> kQueryBits;
#pragma unroll
      for (int k = 0; k < kPackedChannels; ++k) run.Add(k, terms[i].weight, dy[i].at[k]);
    }
  }
  if (pixel != kNoPixel) run.Flush(pixel, pitch);
}

// `dy` is the lane's first channel in query 0, and the head has `room` channels from there on.
template <bool kByVectors, class T>
__device__ __forceinline__ void CopyDy(const T* dy, int room, int pitch, Tile<Compute<T>>& tile) {
  using Channels = Pack<T, kPackedChannels>;
  constexpr int kOwn = Tile<Compute<T>>::kQueries / kGroups;
  const int group = static_cast<int>(threadIdx.x / kLanesPerRow);
  Channels loaded[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    // No term names a query beyond the last, so any will do for it.
    const T* from = dy + int64_t{max(tile.queries[group + i * kGroups], 0)} * pitch;
    if constexpr (kByVectors) {
      loaded[i] = LoadPack<Channels>(from);
    } else {
#pragma unroll
      for (int k = 0; k < kPackedChannels; ++k)
        loaded[i].at[k] = __ldg(from + min(ChannelOf(kByVectors, 0, k), room - 1));
    }
  }
#pragma unroll
  for (int i = 0; i < kOwn; ++i)
    tile.dy[group + i * kGroups][threadIdx.x % kLanesPerRow] = ConvertPack<Compute<T>>(loaded[i]);
}

template <class T, class Run>
__global__ void __launch_bounds__(kThreads, Run::kBlocksPerSm)
    Scatter(const __grid_constant__ Task<T> task, const __grid_constant__ Blocks<6> blocks,
            typename Run::Sums sums) {
  using A = Compute<T>;
  constexpr int kQueries = Tile<A>::kQueries;
  __shared__ Tile<A> tile;
  const Sizes& sizes = task.sizes;
  const int thread = static_cast<int>(threadIdx.x);
  const auto [batch, of_queries, head, of_channels, l, of_points] = blocks.OfThisBlock();
  const Level level = task.levels[l];

  if (thread < kQueries) {
    const int position = of_queries * kQueries + thread;
    tile.queries[thread] =
        position < sizes.queries ? QueryAt(position, sizes, task.levels) : kNoQuery;
  }
#pragma unroll
  for (int i = 0; i < kBins / kThreads; ++i) tile.bins[thread + i * kThreads] = 0;
  __syncthreads();

  const int point = of_points * kTilePoints + thread % kTilePoints;
  Sample<A> samples[Tile<A>::kSamples / kThreads];
#pragma unroll
  for (int i = 0; i < Tile<A>::kSamples / kThreads; ++i) {
    const int query = tile.queries[OwnQuery(i)];
    if (query == kNoQuery || point >= sizes.points) continue;
    const int64_t index =
        task.RowAt(batch, query, head) * task.samples() + l * sizes.points + point;
    // The first pixel stands for a level that does not fit.
    samples[i] = level.fits ? task.SampleAt(index, level) : Sample<A>({0, 1, 1, true}, 0, 0, NAN);
  }

  const int channel =
      of_channels * kTileChannels + ChannelOf(Run::kByVectors, thread % kLanesPerRow, 0);
  const int room = sizes.channels - channel;
  if (room > 0) {
    CopyDy<Run::kByVectors>(task.dy + task.RowAt(batch, 0, head) * sizes.channels + channel, room,
                            task.pitch(), tile);
  }
  const int length = ListTerms(tile, samples);
  if (room > 0)
    Walk(tile, length, Run(sums, task.HeadAt(batch, head) + channel, room), task.pitch());
}

// No term of a row exceeds its largest weight times its largest dy.
template <class T>
__global__ void NoteLargestTerms(const __grid_constant__ Task<T> task, int64_t rows,
                                 ExactSums exact) {
  const auto largest_of = [](int64_t row, int count, auto read) {
    Compute<T> largest = 0;
    for (int64_t i = row * count; i < (row + 1) * count; ++i) {
      const Compute<T> value = read(i);
      if (std::isfinite(value)) largest = std::fmax(largest, std::abs(value));
    }
    return static_cast<double>(largest);
  };
  double largest = 0;
  for (int64_t row = GridIndex(); row < rows; row += GridSize()) {
    largest = std::fmax(
        largest,
        largest_of(row, task.samples(), [&](int64_t i) { return task.weights[i]; }) *
            largest_of(row, task.sizes.channels, [&](int64_t i) { return Widen(task.dy[i]); }));
  }
  exact.Note(std::fmin(largest, DBL_MAX));
}

template <class T, class Run>
void LaunchWith(const Plan& plan, const Task<T>& task, const typename Run::Sums& sums,
                cudaStream_t stream) {
  if (plan.rows() == 0 || task.samples() == 0) return;
  if constexpr (std::is_same_v<Run, ExactRun>) {
    Launch(NoteLargestTerms<T>, {BlocksFor(plan.rows(), kThreads), kThreads}, stream, task,
           plan.rows(), sums);
  }
  const Blocks<6> blocks(ScatteringBlocks(plan));
  Launch(Scatter<T, Run>, {blocks.count(), kThreads}, stream, task, blocks, sums);
}

template <class T>
void LaunchFloating(const Plan& plan, const Task<T>& task, cudaStream_t stream) {
  if constexpr (sizeof(T) < sizeof(double)) {
    if (plan.capability >= kOldestWithVectorAtomics && plan.packed && IsAligned(task.sums) &&
        IsAligned(task.dy, kPackedChannels * sizeof(T))) {
      return LaunchWith<T, FloatingRun<float, true>>(plan, task, task.sums, stream);
    }
  }
  LaunchWith<T, FloatingRun<Compute<T>, false>>(plan, task, task.sums, stream);
}

}  // namespace

void LaunchScatter(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const TensorSpec sums = plan.ValueAs(ComputeType(plan.dtype));
  if (sums.elements() == 0) return;
  const auto clear = [&](void* memory, int64_t bytes) {
    CheckCuda(cudaMemsetAsync(memory, 0, bytes, stream), "clearing a gradient");
  };
  VisitType(plan.dtype, [&]<class T>() {
    const Task<T> task(plan, buffers);
    if (plan.exact) {
      const ExactSums exact(*plan.exact, buffers.workspace);
      clear(buffers.workspace, plan.exact->bytes());
      LaunchWith<T, ExactRun>(plan, task, exact, stream);
      return RoundExactSums(exact, buffers.Output<T>(kForValue), sums.elements(), stream);
    }
    clear(task.sums, sums.extent_bytes());
    LaunchFloating(plan, task, stream);
    if (sizeof(T) == 2) {
      Copy({sums, buffers.workspace}, {sums.As(plan.dtype), buffers.Output<std::byte>(kForValue)},
           stream);
    }
  });
}

}  // namespace outboard::ms_deform_attn
