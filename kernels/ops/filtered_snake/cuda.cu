// One kernel makes y or the gradients, and the signal at the doubled rate never leaves the chip.
//
// The rows lie end to end, each with a margin on both sides, and are counted in quads of four
// samples. A block takes a tile of these quads wherever rows begin, so short rows fill it too:
//
//                 |<------------------------ a tile ------------------------>|
//   quad        ... 7 7 7 7 m | m 8 8 8 8 8 8 8 8 m | m 9 9 9 9 9 9 9 9 m | m ...    m: margin
//   1. load x     |##########################################################|
//   2. make v       |######################################################|
//   3. make y         |##################################################|
//
// A thread takes the same quads in each step, and reads their neighbours from shared memory, 16
// bytes at a time and without conflicts. Margins hold what the filters see beyond a row's ends, so
// only the threads at an end branch.
//
// With 12 taps a sample of y costs about 85 instructions. On paper, an H100 takes about as long for
// those as for the sample's eight bytes of float32.

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/sum_partials.h"
#include "kernels/ops/filtered_snake/task.h"
#include "kernels/ops/filtered_snake/tiling.h"

namespace outboard::snake {
namespace {

using tuning::kQuadsPerThread;
using tuning::kThreads;

constexpr int kWarps = kThreads / kWarpSize;
constexpr int kAnyTaps = 0;

template <class A>
struct alignas(16) Quad {
  A at[kQuad];
};

template <class T>
struct Job {
  Task<T> task;
  int64_t rows, batch;
  Divisor<int64_t> channels, row_quads;
  Divisor<int> nearby_row_quads;  // The same, for the small numbers within a tile.
  int tiles_per_row;
  bool is_aligned;
  Compute<T>* partials;  // [alpha or beta, channel, batch, tile of the row]. May be null.
};

// Where a quad of the tile lies.
struct Place {
  int64_t start;  // Of its row, in the tensor.
  int row;        // Counted from the tile's first.
  int first;      // Its first sample. Those of a margin are outside the row.
  bool exists;
};

// kTaps is the filters' length, or kAnyTaps.
template <class T, int kTaps, bool kIsGradient>
class Tile {
 public:
  using A = Compute<T>;
  static constexpr int kPasses = kIsGradient ? 3 : 2;
  static constexpr int kLargestMargin = MarginOf(kTaps == kAnyTaps ? kMostTaps : kTaps);

  struct Shared {
    // A filter may load one quad more than it uses.
    Quad<A> signals[kPasses - 1][kTileQuads + 1];  // x, and dy.
    Quad<A> doubled[2][kTileQuads + 1];            // v or du, by phase.
    Quad<A> taps[kPasses][2][2 * kLargestMargin + 1];
    Wave<A> waves[kTileQuads / 3 + 2];  // A row has at least three quads.
    A terms[2][kIsGradient ? kTileQuads : 1];
  };

  __device__ __forceinline__ Tile(const Job<T>& job, Shared& shared)
      : job_(job), task_(job.task), shared_(shared) {
    // The first tile starts before the first row.
    const auto [row, quad] = job.row_quads.Divide(int64_t{blockIdx.x} * InnerQuadsOf(taps()) -
                                                  2 * margin() + job.row_quads.value());
    first_row_ = row - 1;
    first_quad_ = static_cast<int>(quad);
  }

  __device__ __forceinline__ void Run() const {
    Place places[kQuadsPerThread];
    Pack<T, kQuad> loaded[kQuadsPerThread][kPasses - 1];
#pragma unroll
    for (int i = 0; i < kQuadsPerThread; ++i) {
      places[i] = PlaceOf(OwnQuad(i));
      loaded[i][0] = Load(task_.x, places[i], true);
      if constexpr (kIsGradient) loaded[i][1] = Load(task_.dy, places[i], false);
    }
    LoadTaps();
    LoadWaves();
#pragma unroll
    for (int i = 0; i < kQuadsPerThread; ++i) {
#pragma unroll
      for (int s = 0; s < kPasses - 1; ++s) {
        const T* from = loaded[i][s].at;
        shared_.signals[s][OwnQuad(i)] = {
            {Widen(from[0]), Widen(from[1]), Widen(from[2]), Widen(from[3])}};
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kQuadsPerThread; ++i) {
      if (!places[i].exists || !IsInside(OwnQuad(i), margin())) continue;
      if constexpr (kIsGradient) {
        Differentiate(OwnQuad(i), places[i]);
      } else {
        Activate(OwnQuad(i), places[i]);
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kQuadsPerThread; ++i) {
      if (places[i].exists && IsInside(OwnQuad(i), 2 * margin()) && task_.result != nullptr)
        Downsample(OwnQuad(i), places[i]);
    }
    if (kIsGradient && job_.partials != nullptr) SumRows();
  }

 private:
  __device__ __forceinline__ int taps() const { return kTaps == kAnyTaps ? task_.taps : kTaps; }
  __device__ __forceinline__ int margin() const { return MarginOf(taps()); }

  __device__ __forceinline__ static int OwnQuad(int i) {
    return static_cast<int>(threadIdx.x) + i * kThreads;
  }
  __device__ __forceinline__ static bool IsInside(int quad, int border) {
    return Within(quad - border, kTileQuads - 2 * border);
  }
  // Sample `offset` of a line, counted from the start of that quad.
  __device__ __forceinline__ static const A* SampleAt(const Quad<A>* line, int quad, int offset) {
    return reinterpret_cast<const A*>(line) + quad * kQuad + offset;
  }

  __device__ __forceinline__ int RowOf(int quad) const {
    return job_.nearby_row_quads.Divide(first_quad_ + quad).quotient;
  }
  __device__ __forceinline__ bool Exists(int row) const {
    return static_cast<uint64_t>(first_row_ + row) < static_cast<uint64_t>(job_.rows);
  }

  __device__ __forceinline__ Place PlaceOf(int quad) const {
    const auto [row, in_row] = job_.nearby_row_quads.Divide(first_quad_ + quad);
    const int64_t start = (first_row_ + row) * task_.length;
    const int moved = static_cast<int>(start & (kQuad - 1));
    return {start, row, (in_row - margin()) * kQuad - moved, Exists(row)};
  }

  __device__ __forceinline__ bool IsWholePack(const Place& place) const {
    return job_.is_aligned && place.first >= 0 && place.first + kQuad <= task_.length;
  }

  // Beyond the row's ends it repeats them, or gives zeros.
  __device__ __forceinline__ Pack<T, kQuad> Load(const T* tensor, const Place& place,
                                                 bool repeats) const {
    Pack<T, kQuad> pack = {};
    if (!place.exists) return pack;
    const T* row = tensor + place.start;
    if constexpr (sizeof pack <= kPackBytes) {
      if (IsWholePack(place)) return LoadPack<Pack<T, kQuad>>(row + place.first);
    }
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      if (repeats || Within(place.first + i, task_.length))
        pack.at[i] = row[min(max(place.first + i, 0), task_.length - 1)];
    }
    return pack;
  }

  __device__ __forceinline__ void Store(const Place& place, const Quad<A>& values) const {
    T* row = task_.result + place.start;
    Pack<T, kQuad> pack;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) pack.at[i] = static_cast<T>(values.at[i]);
    if constexpr (sizeof pack <= kPackBytes) {
      if (IsWholePack(place)) return StorePack(row + place.first, pack);
    }
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      if (Within(place.first + i, task_.length)) row[place.first + i] = pack.at[i];
    }
  }

  // The tap for d = 0 starts the quad in the middle of its table.
  __device__ __forceinline__ void LoadTaps() const {
    const int entries = (2 * margin() + 1) * kQuad;
    OUTBOARD_UNROLL_BY(1)
    for (int i = static_cast<int>(threadIdx.x); i < 2 * kPasses * entries; i += kThreads) {
      const int table = i / entries;
      const Phase phase = PhaseOf(table / 2, table % 2, taps());
      const int d = i % entries - margin() * kQuad;
      shared_.taps[table / 2][table % 2][i % entries / kQuad].at[i % kQuad] =
          phase.Has(d) ? task_.TapOf(table / 2, phase.TapAt(d)) : 0;
    }
  }

  // By the last threads, while the first wait for the taps.
  __device__ __forceinline__ void LoadWaves() const {
    OUTBOARD_UNROLL_BY(1)
    for (int row = kThreads - 1 - static_cast<int>(threadIdx.x); row <= RowOf(kTileQuads - 1);
         row += kThreads) {
      if (Exists(row))
        shared_.waves[row] = task_.WaveOf(job_.channels.Divide(first_row_ + row).remainder);
    }
  }

  // Adds one phase of a pass to `sums`. `line` points at their quad.
  __device__ __forceinline__ void Filter(int pass, int index, const Quad<A>* line,
                                         Quad<A>& sums) const {
    const Phase phase = PhaseOf(pass, index, taps());
    const int first = -CeilDiv(-phase.first(), kQuad);
    Quad<A> nearer = line[first];
    [[maybe_unused]] constexpr int kCopies = kTaps == kAnyTaps ? 1 : 2 * kLargestMargin + 1;
    OUTBOARD_UNROLL_BY(kCopies)
    for (int step = first; step <= phase.last() / kQuad; ++step) {
      const Quad<A> farther = line[step + 1];
      const Quad<A> weights = shared_.taps[pass][index][margin() + step];
#pragma unroll
      for (int tap = 0; tap < kQuad; ++tap) {
        if (!phase.Has(step * kQuad + tap)) continue;  // Even a zero would spread a NaN.
#pragma unroll
        for (int i = 0; i < kQuad; ++i)
          sums.at[i] +=
              weights.at[tap] * (tap + i < kQuad ? nearer : farther).at[(tap + i) % kQuad];
      }
      nearer = farther;
    }
  }

  // The first or last sample of u, which lies `offset` from that quad. A tile that lacks its
  // neighbours has no result that needs it.
  __device__ __forceinline__ A EndOfU(int index, int quad, int offset) const {
    if (!IsInside((quad * kQuad + offset) >> 2, margin())) return 0;
    const Phase phase = PhaseOf(kUpOfX, index, taps());
    const A* weights = SampleAt(shared_.taps[kUpOfX][index], margin(), 0);
    const A* x = SampleAt(shared_.signals[0], quad, offset);
    A sum = 0;
    for (int d = phase.first(); d <= phase.last(); ++d) sum += weights[d] * x[d];
    return sum;
  }

  __device__ __forceinline__ void Activate(int quad, const Place& place) const {
    Quad<A> u[2] = {};
#pragma unroll
    for (int phase = 0; phase < 2; ++phase)
      Filter(kUpOfX, phase, shared_.signals[0] + quad, u[phase]);
    const int last = task_.length - 1 - place.first;
    if (place.first < 0 || last < kQuad - 1) {
      const A before = place.first < 0 ? EndOfU(0, quad, -place.first) : 0;
      const A after = last < kQuad - 1 ? EndOfU(1, quad, last) : 0;
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        if (place.first + i < 0) u[0].at[i] = u[1].at[i] = before;
        if (i > last) u[0].at[i] = u[1].at[i] = after;
      }
    }
    const Wave<A> wave = shared_.waves[place.row];
#pragma unroll
    for (int phase = 0; phase < 2; ++phase) {
#pragma unroll
      for (A& value : u[phase].at) value = wave.Activate(value);
      shared_.doubled[phase][quad] = u[phase];
    }
  }

  // Calls `visit(end, its place in the quad)` for the ends of the row that the quad holds.
  template <class Visit>
  __device__ __forceinline__ void ForEachEnd(const Place& place, Visit visit) const {
    if (Within(-place.first, kQuad)) visit(End{1, task_.length, taps()}, -place.first);
    const int last = task_.length - 1 - place.first;
    if (Within(last, kQuad)) visit(End{-1, task_.length, taps()}, last);
  }

  // An index that is not constant would move the quad out of its registers.
  __device__ __forceinline__ static void AddAt(Quad<A>& quad, int index, A value) {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) quad.at[i] += i == index ? value : 0;
  }

  __device__ __forceinline__ void Differentiate(int quad, const Place& place) const {
    Quad<A> u[2] = {};
    Quad<A> dv[2] = {};
#pragma unroll
    for (int phase = 0; phase < 2; ++phase) {
      Filter(kUpOfX, phase, shared_.signals[0] + quad, u[phase]);
      Filter(kUpOfDy, phase, shared_.signals[1] + quad, dv[phase]);
    }
    if (place.first <= 0 || place.first + kQuad >= task_.length) {
      ForEachEnd(place, [&](const End& end, int index) {
        const A overhang = end.OverhangOfV(task_.fd, SampleAt(shared_.signals[1], quad, index));
        AddAt(dv[end.phase()], index, overhang);
      });
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        if (!Within(place.first + i, task_.length))
          u[0].at[i] = u[1].at[i] = dv[0].at[i] = dv[1].at[i] = 0;
      }
    }
    const Wave<A> wave = shared_.waves[place.row];
    WaveSums<A> sums;
#pragma unroll
    for (int phase = 0; phase < 2; ++phase) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i)
        dv[phase].at[i] = wave.Differentiate(u[phase].at[i], dv[phase].at[i], sums);
      shared_.doubled[phase][quad] = dv[phase];
    }
    shared_.terms[0][quad] = sums.for_alpha;
    shared_.terms[1][quad] = sums.for_beta;
  }

  __device__ __forceinline__ void Downsample(int quad, const Place& place) const {
    Quad<A> sums = {};
#pragma unroll
    for (int phase = 0; phase < 2; ++phase)
      Filter(kDownToResult, phase, shared_.doubled[phase] + quad, sums);
    if constexpr (kIsGradient) {
      ForEachEnd(place, [&](const End& end, int index) {
        AddAt(sums, index,
              end.OverhangOfX(task_.fu, SampleAt(shared_.doubled[end.phase()], quad, index),
                              SampleAt(shared_.doubled[1 - end.phase()], quad, index)));
      });
    }
    Store(place, sums);
  }

  // A warp adds up one row's terms in this tile, for alpha or for beta, in a fixed order.
  __device__ __forceinline__ void SumRows() const {
    const int lane = static_cast<int>(threadIdx.x % kWarpSize);
    const int warp = static_cast<int>(threadIdx.x / kWarpSize);
    const int kind = warp % 2;
    const int begin = 2 * margin();
    const int end = kTileQuads - begin;
    for (int row = RowOf(begin) + warp / 2; row <= RowOf(end - 1) && Exists(row);
         row += kWarps / 2) {
      const int row_begin = row * job_.nearby_row_quads.value() - first_quad_;
      const int row_end = row_begin + job_.nearby_row_quads.value();
      A sum = 0;
      for (int quad = max(row_begin, begin) + lane; quad < min(row_end, end); quad += kWarpSize)
        sum += shared_.terms[kind][quad];
      sum = SumLanes(sum);
      if (lane != 0) continue;
      const auto [image, channel] = job_.channels.Divide(first_row_ + row);
      A* of_row = job_.partials + ((kind * job_.channels.value() + channel) * job_.batch + image) *
                                      job_.tiles_per_row;
      int tile = CeilDiv(max(begin - row_begin, 0), end - begin);
      of_row[tile] = sum * task_.FactorOf(kAlpha + kind, channel);
      while (row_end <= end && ++tile < job_.tiles_per_row) of_row[tile] = 0;
    }
  }

  const Job<T>& job_;
  const Task<T>& task_;
  Shared& shared_;
  int64_t first_row_;
  int first_quad_;  // In that row.
};

template <class T, int kTaps, bool kIsGradient>
__global__ void __launch_bounds__(kThreads) RunTiles(const __grid_constant__ Job<T> job) {
  using ThisTile = Tile<T, kTaps, kIsGradient>;
  __shared__ typename ThisTile::Shared shared;
  ThisTile(job, shared).Run();
}

template <class T>
void LaunchTiles(const Plan& plan, const Buffers& buffers, Compute<T>* partials,
                 cudaStream_t stream) {
  const Task<T> task(plan, buffers);
  const int row_quads = QuadsPerRow(plan);
  constexpr size_t kBytes = kQuad * sizeof(T);
  const Job<T> job = {.task = task,
                      .rows = plan.rows(),
                      .batch = plan.batch,
                      .channels = Divisor<int64_t>(plan.channels),
                      .row_quads = Divisor<int64_t>(row_quads),
                      .nearby_row_quads = Divisor<int>(row_quads),
                      .tiles_per_row = TilesPerRow(plan),
                      .is_aligned = IsAligned(task.x, kBytes) && IsAligned(task.dy, kBytes) &&
                                    IsAligned(task.result, kBytes),
                      .partials = partials};
  auto* kernel = plan.is_gradient ? RunTiles<T, kAnyTaps, true> : RunTiles<T, kAnyTaps, false>;
  if constexpr (sizeof(T) <= sizeof(float)) {
    constexpr int kUsual = tuning::kUsualTaps;
    if (plan.taps == kUsual)
      kernel = plan.is_gradient ? RunTiles<T, kUsual, true> : RunTiles<T, kUsual, false>;
  }
  const int64_t tiles = CeilDiv(plan.rows() * row_quads, InnerQuadsOf(plan.taps));
  Launch(kernel, {ExactBlocks(tiles), kThreads}, stream, job);
}

}  // namespace

void Family::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  VisitType(plan.dtype, [&]<class T>() {
    const bool has_sums = buffers.outputs[kAlpha] != nullptr || buffers.outputs[kBeta] != nullptr;
    auto* partials = has_sums ? reinterpret_cast<Compute<T>*>(buffers.workspace) : nullptr;
    if (plan.rows() > 0 && plan.length > 0) LaunchTiles<T>(plan, buffers, partials, stream);
    const int64_t count = plan.batch * TilesPerRow(plan);
    for (const int slot : {kAlpha, kBeta}) {
      if (const Companion<T> sums{buffers.outputs[slot], plan.wide[slot]}) {
        SumPartials(partials + (slot - kAlpha) * plan.channels * count, plan.channels, count, sums,
                    stream);
      }
    }
  });
}

}  // namespace outboard::snake
