// The kernels that read value: one for y, and one for the gradients of the samples.
//
// Eight lanes take a row. In a round, each locates one of eight samples, and posts its taps in
// shared memory. All eight then visit those samples together, each lane with its own channels:
//
//   lane             0      1      2     ...    7    |  8 ... 15  | ...
//   row              q      q      q            q    |  next q    |
//   locates sample   0      1      2            7    |
//   reads channels  0-3    4-7   8-11         28-31  |
//
// So a sample's arithmetic is done once, and a load instruction brings four whole pixels. The L1
// cache should bound both kernels: it passes one pixel a cycle, and a block's queries are a patch
// whose taps mostly hit it.
//
// kWidth is the channels that a lane takes at a time. With one, any call suits, and the sums are
// doubles.

#include "kernels/cuda/warp_tiles.cuh"
#include "kernels/ops/ms_deform_attn/blocks.cuh"

namespace outboard::ms_deform_attn {
namespace {

constexpr int kMostThreads = std::max(tuning::kThreadsOnPixels, tuning::kThreadsElsewhere);
// A gap after each row's posts puts those that a warp reads together in different banks.
constexpr int kPostsPerRow = kLanesPerRow + 1;

using Pixels = Pack<int, kTaps>;

// Shared memory holds all rows' pixels, and before them, in Attend, their weights.
OUTBOARD_INLINE unsigned PostsOf(unsigned threads) { return threads / kLanesPerRow * kPostsPerRow; }

struct Division {
  Blocks<4> blocks;
  int channel_parts;
  Divisor<int> points;
};

// A thread's part in its row.
template <class T, int kWidth>
class Lane {
 public:
  using A = Compute<T>;
  using Sum = std::conditional_t<kWidth == 1, double, A>;
  using Channels = Pack<T, kWidth>;

  __device__ __forceinline__ Lane(const Task<T>& task, const Division& division)
      : task_(task), division_(division) {
    const auto [batch, tile, head, part] = division.blocks.OfThisBlock();
    const int position = tile * static_cast<int>(blockDim.x / kLanesPerRow) + RowInBlock();
    // A row beyond the last repeats it and writes nothing, so that warps stay whole.
    writes_ = position < task.sizes.queries;
    const int query = QueryAt(min(position, task.sizes.queries - 1), task.sizes, task.levels);
    row_ = task.RowAt(batch, query, head);
    head_ = task.value + task.HeadAt(batch, head);
    part_ = part;
  }

  __device__ __forceinline__ static int Index() {
    return static_cast<int>(threadIdx.x % kLanesPerRow);
  }
  __device__ __forceinline__ static int FirstPost() { return RowInBlock() * kPostsPerRow; }
  __device__ __forceinline__ bool writes() const { return writes_; }
  __device__ __forceinline__ int part() const { return part_; }

  // Of the lane's own sample, in the round that starts with the row's sample `first`.
  __device__ __forceinline__ bool HasSample(int first) const {
    return first + Index() < task_.samples();
  }
  __device__ __forceinline__ int64_t SampleIndex(int first) const {
    return row_ * task_.samples() + first + Index();
  }
  __device__ __forceinline__ Sample<A> Locate(int first) const {
    if (!HasSample(first)) return {};
    const int level = division_.points.Divide(first + Index()).quotient;
    return task_.SampleAt(SampleIndex(first), task_.levels[level]);
  }

  // Moves to its share of the channels from `first` on.
  __device__ __forceinline__ void TakeChannels(int first) {
    channel_ = first + kWidth * Index();
    taps_ = reinterpret_cast<const std::byte*>(head_ + channel_);
  }
  __device__ __forceinline__ bool HasChannels() const { return channel_ < task_.sizes.channels; }
  __device__ __forceinline__ int64_t InY() const { return row_ * task_.sizes.channels + channel_; }

  __device__ __forceinline__ Channels Tap(int pixel) const {
    const auto pitch = static_cast<uint32_t>(task_.pitch() * sizeof(T));
    return LoadIf(pixel != kOutside, taps_ + uint64_t{pitch} * static_cast<uint32_t>(pixel));
  }
  __device__ __forceinline__ Channels Dy() const { return LoadIf(true, task_.dy + InY()); }

 private:
  __device__ __forceinline__ static int RowInBlock() {
    return static_cast<int>(threadIdx.x / kLanesPerRow);
  }

  // Or else zeros.
  __device__ __forceinline__ Channels LoadIf(bool wanted, const void* address) const {
    using Bits = std::conditional_t<kWidth == 1, T, PackBits<Channels>>;
    Bits bits = {};
    if (wanted && HasChannels()) bits = __ldg(static_cast<const Bits*>(address));
    Channels channels;
    memcpy(static_cast<void*>(&channels), &bits, sizeof channels);
    return channels;
  }

  const Task<T>& task_;
  const Division& division_;
  bool writes_;
  int part_;
  int64_t row_;
  const T* head_;
  int channel_ = 0;
  const std::byte* taps_ = nullptr;
};

template <class A>
__device__ __forceinline__ Pixels PixelsOf(const Sample<A>& sample) {
  return {{sample.PixelOf(0), sample.PixelOf(1), sample.PixelOf(2), sample.PixelOf(3)}};
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kMostThreads, tuning::kGatheringBlocksPerSm)
    Attend(const __grid_constant__ Task<T> task, const __grid_constant__ Division division) {
  using L = Lane<T, kWidth>;
  using Weights = Pack<typename L::A, kTaps>;
  constexpr int kTogether = tuning::kSamplesTogether;
  static_assert(kLanesPerRow % kTogether == 0);
  auto* all_weights = reinterpret_cast<Weights*>(DynamicShared());
  Pixels* pixels = reinterpret_cast<Pixels*>(all_weights + PostsOf(blockDim.x)) + L::FirstPost();
  Weights* weights = all_weights + L::FirstPost();

  L lane(task, division);
  constexpr int kStep = kLanesPerRow * kWidth;
  for (int c = lane.part() * kStep; c < task.sizes.channels; c += division.channel_parts * kStep) {
    lane.TakeChannels(c);
    typename L::Sum sums[kWidth] = {};
    for (int first = 0; first < task.samples(); first += kLanesPerRow) {
      const auto own = lane.Locate(first);
      __syncwarp();
      pixels[L::Index()] = PixelsOf(own);
      weights[L::Index()] = {{own.WeightOf(0), own.WeightOf(1), own.WeightOf(2), own.WeightOf(3)}};
      __syncwarp();
      const int count = min(task.samples() - first, kLanesPerRow);
#pragma unroll 1
      for (int s = 0; s < count; s += kTogether) {
        typename L::Channels taps[kTogether][kTaps];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          const Pixels posted = pixels[s + i];
#pragma unroll
          for (int tap = 0; tap < kTaps; ++tap) taps[i][tap] = lane.Tap(posted.at[tap]);
        }
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          const Weights posted = weights[s + i];
#pragma unroll
          for (int k = 0; k < kWidth; ++k) {
            // Only a sample's total is widened, since few GPUs are fast at doubles.
            typename L::A total = 0;
            if constexpr (kWidth > 1) total = sums[k];
#pragma unroll
            for (int tap = 0; tap < kTaps; ++tap)
              total += posted.at[tap] * Widen(taps[i][tap].at[k]);
            sums[k] = kWidth > 1 ? total : sums[k] + total;
          }
        }
      }
    }
    if (!lane.writes() || !lane.HasChannels()) continue;
    typename L::Channels results;
#pragma unroll
    for (int k = 0; k < kWidth; ++k)
      results.at[k] = static_cast<T>(static_cast<typename L::A>(sums[k]));
    if constexpr (kWidth == 1) {
      task.y[lane.InY()] = results.at[0];
    } else {
      StorePack(task.y + lane.InY(), results);
    }
  }
}

// The dot products of dy with the taps of kCount samples, added over as many lanes. Each of those
// lanes ends with one sample's. At every step it keeps one half of its samples, and trades the
// other half with its partner, so eight samples take 28 shuffles instead of 96.
template <int kCount, class L>
__device__ __forceinline__ Pack<typename L::A, kTaps> DotsOf(const L& lane, const Pixels* pixels,
                                                             const typename L::Channels& dy) {
  Pack<typename L::A, kTaps> dots = {};
  if constexpr (kCount == 1) {
    const Pixels posted = *pixels;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      const auto channels = lane.Tap(posted.at[tap]);
#pragma unroll
      for (int k = 0; k < L::Channels::kSize; ++k)
        dots.at[tap] += Widen(dy.at[k]) * Widen(channels.at[k]);
    }
  } else {
    constexpr int kHalf = kCount / 2;
    const auto lower = DotsOf<kHalf>(lane, pixels, dy);
    const auto upper = DotsOf<kHalf>(lane, pixels + kHalf, dy);
    const bool keeps_upper = (L::Index() & kHalf) != 0;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      dots.at[tap] =
          (keeps_upper ? upper.at[tap] : lower.at[tap]) +
          __shfl_xor_sync(kWholeWarp, keeps_upper ? lower.at[tap] : upper.at[tap], kHalf);
    }
  }
  return dots;
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kMostThreads, tuning::kGatheringBlocksPerSm)
    DifferentiateSamples(const __grid_constant__ Task<T> task,
                         const __grid_constant__ Division division) {
  using L = Lane<T, kWidth>;
  Pixels* pixels = reinterpret_cast<Pixels*>(DynamicShared()) + L::FirstPost();

  L lane(task, division);
  for (int first = 0; first < task.samples(); first += kLanesPerRow) {
    const auto own = lane.Locate(first);
    __syncwarp();
    pixels[L::Index()] = PixelsOf(own);
    __syncwarp();
    typename L::Sum dots[kTaps] = {};
    for (int c = 0; c < task.sizes.channels; c += kLanesPerRow * kWidth) {
      lane.TakeChannels(c);
      const auto parts = DotsOf<kLanesPerRow>(lane, pixels, lane.Dy());
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) dots[tap] += parts.at[tap];
    }
    if (lane.writes() && lane.HasSample(first))
      task.WriteGradients(lane.SampleIndex(first), own, dots);
  }
}

template <class T, int kWidth>
void LaunchWith(const Plan& plan, const Task<T>& task, cudaStream_t stream) {
  const Dims blocks = GatheringBlocks(plan);
  const Division division = {Blocks<4>(blocks), static_cast<int>(blocks[3]),
                             Divisor(std::max(plan.sizes.points, 1))};
  const auto threads = static_cast<unsigned>(GatheringThreads(plan.sizes));
  const size_t post_bytes = sizeof(Pixels) + (plan.gradient ? 0 : kTaps * sizeof(Compute<T>));
  const Grid grid = {division.blocks.count(), threads, PostsOf(threads) * post_bytes};
  if (plan.gradient) {
    Launch(DifferentiateSamples<T, kWidth>, grid, stream, task, division);
  } else {
    Launch(Attend<T, kWidth>, grid, stream, task, division);
  }
}

}  // namespace

void LaunchGather(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  if (plan.rows() == 0) return;
  VisitType(plan.dtype, [&]<class T>() {
    const Task<T> task(plan, buffers);
    if constexpr (sizeof(T) < sizeof(double)) {
      constexpr size_t kBytes = kPackedChannels * sizeof(T);
      if (plan.packed && IsAligned(task.value, kBytes) &&
          IsAligned(plan.gradient ? task.dy : task.y, kBytes)) {
        return LaunchWith<T, kPackedChannels>(plan, task, stream);
      }
    }
    LaunchWith<T, 1>(plan, task, stream);
  });
}

}  // namespace outboard::ms_deform_attn
