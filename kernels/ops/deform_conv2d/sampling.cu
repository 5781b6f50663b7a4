// Between the channels-last input and the columns. Offsets lie along the pixels and all else along
// the channels, so a warp works in two ways. First each lane locates the sample of one pixel. Then
// the lanes form teams, and each team takes its own lanes' samples in turn:
//
//   pixels of the patch      0  1  2 ...  7     team 0: lanes 0 to 7, side by side on the
//                            8  9 10 ... 15     team 1  channels of one corner
//                           16 17 18 ... 23     team 2
//                           24 25 26 ... 31     team 3
//
// So every load, store and atomic covers whole sectors. A block's warps take the same patch for
// different taps, and all pass over the same few channels together, so that most corners come from
// the L1 cache. Going back, the atomics in the L2 cache would bound the kernel, so large calls
// leave them to scatter.cu.
//
// A lane takes kWidth channels at once.

#include "kernels/cuda/atomics.cuh"
#include "kernels/cuda/exact_sums.cuh"
#include "kernels/ops/deform_conv2d/slab.cuh"
#include "kernels/ops/deform_conv2d/tuning.h"

namespace outboard::deform_conv {
namespace {

using tuning::kMostPoints;

// What becomes of the terms of dinput. Only a width of 1 has the last two.
enum class Terms : uint8_t { kDropped, kAdded, kNoted, kAddedExactly };

// A slab is seen as a picture with `line` pixels a row. If that is the result's width, then
// neighbours in a patch are neighbours in the image, wherever the slab begins.
struct Patches {
  int team_bits, rounds;  // A team has 2^team_bits lanes, of which `rounds` have a pixel.
  int width_bits, height, line;
  Divisor<int> across, point_parts;
};

template <class T>
struct Work {
  Sampler<T> sampler;
  SlabPixels pixels;
  Patches patches;
  Divisor<int> taps, taps_across, group_inputs;
  int points, point_channels, group_pitch, row_pitch;
  const T* input;
  T* columns;
  const T* dcolumns;
  Compute<T>* dinput;
  ExactSums exact;
  Terms terms;
  bool gathers, writes_columns, wants_slopes;
};

template <class A>
struct alignas(kPackBytes) Located {
  Sample<A> sample;
  int row;  // In the slab, or -1 for no pixel.
};

template <int kWidth, class T>
__device__ __forceinline__ Pack<Compute<T>, kWidth> Load(const T* from) {
  if constexpr (kWidth == 1) {
    return {Widen(__ldg(from))};
  } else {
    return ConvertPack<Compute<T>>(LoadPack<Pack<T, kWidth>>(from));
  }
}

// Writes the columns at `column` if they are wanted, and returns these channels' slopes.
template <int kWidth, class T, class A>
__device__ __forceinline__ Slopes<A> Interpolate(const Work<T>& work, const Sample<A>& sample,
                                                 int channel, const Pack<A, kWidth>& gradient,
                                                 T* column) {
  Pack<A, kWidth> corners[4] = {};
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    const int64_t at = sample.first + channel + work.sampler.StepTo(c);
    if (sample.Has(c)) corners[c] = Load<kWidth>(work.input + at);
  }
  const A up = 1 - sample.down;
  const A back = 1 - sample.across;
  Slopes<A> slopes;
  Pack<A, kWidth> masked;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    const auto at = [&](int corner) { return corners[corner].at[i]; };
    const A upper = back * at(0) + sample.across * at(1);
    const A lower = back * at(2) + sample.across * at(3);
    const A value = up * upper + sample.down * lower;
    masked.at[i] = sample.mask * value;
    slopes.value += gradient.at[i] * value;
    slopes.down += gradient.at[i] * (lower - upper);
    slopes.across += gradient.at[i] * (up * (at(1) - at(0)) + sample.down * (at(3) - at(2)));
  }
  if (!work.writes_columns) return slopes;
  if constexpr (kWidth == 1) {
    *column = static_cast<T>(masked.at[0]);
  } else {
    StorePack(column, ConvertPack<T>(masked));
  }
  return slopes;
}

template <int kWidth, class T, class A>
__device__ __forceinline__ void Scatter(const Work<T>& work, const Sample<A>& sample, int channel,
                                        const Pack<A, kWidth>& gradient,
                                        const double (&offsets)[2]) {
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    if (!sample.Has(c)) continue;
    const int64_t at = sample.first + channel + work.sampler.StepTo(c);
    Pack<A, kWidth> terms;
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      terms.at[i] = gradient.at[i] * (sample.mask * sample.WeightOf(c));
    if constexpr (kWidth == kWide) {
      AddFour(work.dinput + at, terms);
    } else if (work.terms == Terms::kAdded) {
      atomicAdd(work.dinput + at, terms.at[0]);
    } else {
      work.exact.Add(at, terms.at[0], offsets[0], offsets[1]);
    }
  }
}

template <class T, int kWidth, bool kBackward>
__global__ void __launch_bounds__(kMostPoints* kWarpSize, tuning::kSamplingBlocks)
    SamplePatch(const __grid_constant__ Work<T> work) {
  using A = Compute<T>;
  alignas(kPackBytes) __shared__ std::byte storage[kMostPoints][kWarpSize * sizeof(Located<A>)];
  auto* located = reinterpret_cast<Located<A>*>(storage[threadIdx.y]);
  const Patches& patches = work.patches;
  const auto [patch, point_part] = patches.point_parts.Divide(static_cast<int>(blockIdx.x));
  const auto point = static_cast<int>(point_part * blockDim.y + threadIdx.y);
  if (point >= work.points) return;
  const auto [offset_group, tap] = work.taps.Divide(point);
  const int lanes = 1 << patches.team_bits;
  const int teams = kWarpSize >> patches.team_bits;
  const int team = static_cast<int>(threadIdx.x) >> patches.team_bits;
  const int member = static_cast<int>(threadIdx.x) & (lanes - 1);

  const auto [patch_y, patch_x] = patches.across.Divide(patch);
  const int in_patch = team * patches.rounds + member;
  const int x = (patch_x << patches.width_bits) + (in_patch & ((1 << patches.width_bits) - 1));
  const int row = (patch_y * patches.height + (in_patch >> patches.width_bits)) * patches.line + x;
  const bool has_pixel = member < patches.rounds && x < patches.line && work.pixels.Has(row);
  Located<A>& own = located[member * teams + team];
  own.row = has_pixel ? row : -1;
  if (has_pixel) {
    const auto [tap_y, tap_x] = work.taps_across.Divide(tap);
    own.sample = work.sampler.Locate(work.pixels.At(row), point, tap_y, tap_x);
  }
  __syncwarp();

  const bool notes = kWidth == 1 && work.terms == Terms::kNoted;
  const bool is_exact = kBackward && kWidth == 1 && work.terms == Terms::kAddedExactly;
  const double offsets[2] = {is_exact ? work.exact.Offset(1) : 0,
                             is_exact ? work.exact.Offset(2) : 0};
  const bool wants_slopes = kBackward && work.wants_slopes;
  A largest = 0;
  Slopes<A> own_slopes;
  for (int first = 0; first < work.point_channels; first += lanes * kWidth) {
    const bool has_channel = first + member * kWidth < work.point_channels;
    const int channel = offset_group * work.point_channels + first + member * kWidth;
    const auto [group, in_group] = work.group_inputs.Divide(channel);
    const int in_row = group * work.group_pitch + tap * work.group_inputs.value() + in_group;
#pragma unroll 1
    for (int round = 0; round < patches.rounds; ++round) {
      const Located<A> taken = located[round * teams + team];
      Slopes<A> slopes;
      if (has_channel && taken.row >= 0) {
        const int64_t column = int64_t{taken.row} * work.row_pitch + in_row;
        Pack<A, kWidth> gradient = {};
        if constexpr (kBackward) gradient = Load<kWidth>(work.dcolumns + column);
        if (!kBackward || work.gathers)
          slopes = Interpolate(work, taken.sample, channel, gradient, work.columns + column);
        if (kBackward && notes) {
          const A bound = std::abs(gradient.at[0] * taken.sample.mask);
          if (std::isfinite(bound)) largest = std::fmax(largest, bound);
        } else if (kBackward && work.terms != Terms::kDropped) {
          Scatter(work, taken.sample, channel, gradient, offsets);
        }
      }
      for (int distance = wants_slopes ? lanes / 2 : 0; distance > 0; distance /= 2) {
        slopes.value += __shfl_xor_sync(kWholeWarp, slopes.value, distance);
        slopes.down += __shfl_xor_sync(kWholeWarp, slopes.down, distance);
        slopes.across += __shfl_xor_sync(kWholeWarp, slopes.across, distance);
      }
      if (wants_slopes && member == round) {
        own_slopes = {own_slopes.value + slopes.value, own_slopes.down + slopes.down,
                      own_slopes.across + slopes.across};
      }
    }
  }
  if constexpr (kBackward) {
    if (notes) work.exact.Note(largest);
    if (wants_slopes && own.row >= 0)
      work.sampler.WriteGradients(work.pixels.At(own.row), point, own.sample.mask, own_slopes);
  }
}

Patches PatchesOf(const Plan& plan, Slab slab, int width, Grid& grid) {
  const Geometry& g = plan.geometry;
  Patches patches = {};
  patches.team_bits = TeamBitsOf(plan, width);
  const int teams = kWarpSize >> patches.team_bits;
  const int64_t enough = int64_t{plan.card.processors} * tuning::kEnoughWarps;
  patches.rounds = 1 << patches.team_bits;
  while (patches.rounds > 1 && slab.count * g.points() < enough * teams * patches.rounds)
    patches.rounds /= 2;
  const int across = std::min(tuning::kPatchWidth, teams * patches.rounds);
  patches.width_bits = BitsOf(across);
  patches.height = teams * patches.rounds / across;
  const bool is_picture =
      g.x.outputs >= 2 * across && slab.count / patches.height >= 2 * g.x.outputs;
  patches.line = is_picture ? static_cast<int>(g.x.outputs) : across;
  patches.across = Divisor(CeilDiv(patches.line, across));

  const int points = EvenPart(static_cast<int>(g.points()), kMostPoints);
  patches.point_parts = Divisor(CeilDiv(static_cast<int>(g.points()), points));
  const int64_t down = CeilDiv(slab.count, int64_t{patches.line} * patches.height);
  grid = {ExactBlocks(down * patches.across.value() * patches.point_parts.value()),
          dim3(kWarpSize, points)};
  return patches;
}

ExactSums ExactSumsOf(const Job& job) {
  if (!job.plan.is_exact) return {};
  return {job.plan.exact, job.buffers.workspace + job.plan.exact_offset};
}

template <bool kBackward>
void LaunchSampling(const Job& job, Slab slab, Terms terms) {
  const Plan& plan = job.plan;
  const Geometry& g = plan.geometry;
  const bool adds_four = terms == Terms::kAdded && plan.card.capability >= kOldestWithVectorAtomics;
  const bool is_wide = HasWideChannels(plan) && (terms == Terms::kDropped || adds_four);
  const bool only_notes = terms == Terms::kNoted;
  Grid grid;
  const Patches patches = PatchesOf(plan, slab, is_wide ? kWide : 1, grid);
  VisitType(plan.dtype, [&]<class T>() {
    const Work<T> work{.sampler = {plan, job.buffers},
                       .pixels = {g, slab},
                       .patches = patches,
                       .taps = Divisor(static_cast<int>(g.taps())),
                       .taps_across = Divisor(static_cast<int>(g.x.taps)),
                       .group_inputs = Divisor(static_cast<int>(g.group_inputs)),
                       .points = static_cast<int>(g.points()),
                       .point_channels = static_cast<int>(g.point_channels),
                       .group_pitch = static_cast<int>(plan.column_pitch),
                       .row_pitch = static_cast<int>(g.groups * plan.column_pitch),
                       .input = reinterpret_cast<const T*>(job.input),
                       .columns = job.At<T>(plan.columns),
                       .dcolumns = job.At<T>(plan.dcolumns),
                       .dinput = reinterpret_cast<Compute<T>*>(job.dinput),
                       .exact = ExactSumsOf(job),
                       .terms = terms,
                       .gathers = plan.ReadsInput() && !only_notes,
                       .writes_columns = !kBackward || plan.wants[kWeight],
                       .wants_slopes = plan.WantsSlopes() && !only_notes};
    constexpr int kWidest = std::is_same_v<T, double> ? 1 : kWide;
    Launch(is_wide ? SamplePatch<T, kWidest, kBackward> : SamplePatch<T, 1, kBackward>, grid,
           job.stream, work);
  });
}

}  // namespace

void Gather(const Job& job, Slab slab) { LaunchSampling<false>(job, slab, Terms::kDropped); }

void HandOn(const Job& job, Slab slab) {
  if (SortsItsTerms(job.plan)) {
    ScatterSorted(job, slab);
    if (job.plan.WantsSlopes()) return LaunchSampling<true>(job, slab, Terms::kDropped);
    if (job.plan.wants[kWeight]) Gather(job, slab);
    return;
  }
  const Terms added = job.plan.is_exact ? Terms::kAddedExactly : Terms::kAdded;
  LaunchSampling<true>(job, slab, job.plan.wants[kInput] ? added : Terms::kDropped);
}

void NoteLargest(const Job& job, Slab slab) { LaunchSampling<true>(job, slab, Terms::kNoted); }

void RoundInputGradient(const Job& job) {
  VisitType(job.plan.dtype, [&]<class T>() {
    RoundExactSums(ExactSumsOf(job), reinterpret_cast<Compute<T>*>(job.dinput),
                   job.plan.exact.count, job.stream);
  });
}

}  // namespace outboard::deform_conv
