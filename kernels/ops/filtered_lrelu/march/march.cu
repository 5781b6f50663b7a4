// The kernel for StyleGAN3's filters, in float32 arithmetic.
//
// A thread owns eight columns of z, and marches down them four rows at a step. It loads its own
// samples, and filters up, activates and filters down in registers (stages.cuh). So nearly every
// instruction is a multiply-add that the result needs. Only the finished rows cross to other
// threads, as partial sums for the outputs whose taps reach into the next columns:
//
//   z         | thread 0        | thread 1        | thread 2
//   outputs   | 0   1   2   3   | 4   5   6   7   | 8 ...
//   output 3                ^^^^^^^^^^^^^^^^^^^^^^^^^^^       with 12 taps, down 2

#include "kernels/ops/filtered_lrelu/launch.h"
#include "kernels/ops/filtered_lrelu/march/stages.cuh"
#include "kernels/ops/filtered_lrelu/padded_filter.cuh"
#include "kernels/ops/upfirdn2d/polyphase/tile_io.cuh"

namespace outboard::filtered_lrelu::march {
namespace {

template <class T>
struct Work {
  Task<T> task;
  PaddedFilter up, down;
  Start y, x;
  Tiling tiling;
  Divisor<int> channels_per_place, places_per_plane, channel_groups, pieces;
  int own_places;
  int pack;  // How many outputs of a row one aligned store can take.
  float* partials;
};

struct Position {
  int image, channel;
  int piece, place;  // In its plane, down and across.
  bool exists, owned;

  template <class T>
  __device__ __forceinline__ explicit Position(const Work<T>& work) {
    const auto [block, own_piece] = work.pieces.Divide(static_cast<int>(blockIdx.x));
    const auto [offset, lane] = work.channels_per_place.Divide(static_cast<int>(threadIdx.x));
    const auto [group, own_place] = work.places_per_plane.Divide(block * work.own_places + offset);
    const auto [own_image, channel_group] = work.channel_groups.Divide(group);
    image = own_image;
    channel = channel_group * work.tiling.planes + lane;
    piece = own_piece;
    place = own_place;
    exists = image < work.task.batch && channel < work.task.channels;
    owned = exists && offset < work.own_places;
  }
};

template <class T, Filters kFilters>
class Thread {
  using Up = Raising<kFilters>;
  using Down = Lowering<kFilters>;
  static constexpr int kOutputs = kColumns / Down::kDown;
  static constexpr int kDownTable = TableSize(kFilters.up);
  static constexpr int kPosts = kDownTable + TableSize(kFilters.down);
  static constexpr int kPostSize = Down::kFinished * kLag * kThreads;

 public:
  // Steps post their partial sums in two places by turns, so that one barrier a step is enough.
  static constexpr size_t kSharedBytes = (kPosts + 2 * kPostSize) * sizeof(float);

  __device__ __forceinline__ explicit Thread(const Work<T>& work)
      : work_(work), task_(work.task), shared_(upfirdn2d::TileStorage<float>()) {
    const auto [image, channel, piece, place, exists, owned] = Position(work);
    const int top = piece * work.tiling.height;
    rows_ = min(work.tiling.height, static_cast<int>(task_.output.height) - top);
    columns_ = owned ? static_cast<int>(task_.output.width) - place * kOutputs : 0;
    target_ =
        task_.output.Plane(image, channel) + task_.output.Offset(top - kLag, place * kOutputs);

    const int left = work.x.sample + place * kColumns / Up::kUp;
    sample_row_ =
        work.y.sample + top * Down::kDown / Up::kUp + Up::kHeight - (kEarlySteps + 1) * Up::kFresh;
    source_ = task_.input.Plane(image, channel) + task_.input.Offset(sample_row_, left);
#pragma unroll
    for (int c = 0; c < Up::kWidth; ++c) {
      if (exists && Within(left + c, static_cast<int>(task_.input.width))) inside_ |= 1 << c;
    }
    if (exists) bias_ = task_.Bias(channel);

    z_row_ = work.y.z + top * Down::kDown;
    z_left_ = work.x.z + place * kColumns;
    const int word = z_left_ >> 4;
    const auto words = static_cast<int>(task_.signs != nullptr && exists ? task_.sign_words : 0);
    signs_ = task_.SignsOf(image, channel) + word * task_.sign_rows + z_row_;
    has_word_ = Within(word, words);
    has_next_word_ = Within(word + 1, words) && (z_left_ & 15) > kColumns;
  }

  __device__ __forceinline__ void Run() {
    FillTable(shared_, kFilters.up, work_.up, work_.y.zeros, work_.x.zeros, -task_.activation.gain);
    FillTable(shared_ + kDownTable, kFilters.down, work_.down, 0, 0, -1);
    Fetch();
    __syncthreads();
#pragma unroll 1
    for (int step = 0; step < kEarlySteps; ++step) {
      TakeSamples();
      Fetch();
    }
#pragma unroll 1
    for (int row = -kLag, turn = 0; row < rows_; row += Down::kFinished, turn ^= kPostSize) {
      uint32_t saved[kRows][2] = {};
      if (task_.masks) LoadSigns(saved);
      TakeSamples();
      Patch z;
      up_.Add(z, shared_);
      Fetch();
      Act(z, saved);
      float finished[Down::kFinished][Down::kWidth] = {};
      down_.Take(z, shared_ + kDownTable, finished);
      Deliver(finished, row, shared_ + kPosts + turn + threadIdx.x);
    }
    if (task_.sums && columns_ > 0) KeepSum();
  }

 private:
  // Those that only fill the window.
  static constexpr int kEarlySteps = CeilDiv(Up::kHeight, Up::kFresh) - 1;

  __device__ __forceinline__ static void FillTable(float* table, Stage stage,
                                                   const PaddedFilter& filter, int zeros_y,
                                                   int zeros_x, float factor) {
    const float gain = factor * filter.filter.gain;
    upfirdn2d::ShareOut(TableSize(stage), [&](int index) {
      const int s = index / stage.taps();
      const int t = index % stage.taps();
      if (stage.separable) {
        table[index] = s == 0 ? filter(0, t - zeros_x) : filter(0, t - zeros_y) * gain;
      } else {
        table[index] = filter(s - zeros_y, t - zeros_x) * gain;
      }
    });
  }

  // The samples of a row that lie in the image, a bit for each.
  __device__ __forceinline__ uint32_t InsideAt(int row) const {
    return Within(row, static_cast<int>(task_.input.height)) ? inside_ : 0;
  }

  // Loads the next step's samples, which nothing waits for until then.
  __device__ __forceinline__ void Fetch() {
    const auto fetch = [&](int64_t stride) {
#pragma unroll
      for (int r = 0; r < Up::kFresh; ++r, source_ += task_.input.Offset(1, 0)) {
        const uint32_t inside = InsideAt(sample_row_++);
#pragma unroll
        for (int c = 0; c < Up::kWidth; ++c)
          fetched_[r][c] = (inside & 1 << c) != 0 ? __ldg(source_ + c * stride) : T{};
      }
    };
    // A constant stride needs no instructions for the addresses.
    task_.input.pixel_stride == 1 ? fetch(1) : fetch(task_.input.pixel_stride);
  }

  __device__ __forceinline__ void TakeSamples() {
    float samples[Up::kFresh][Up::kWidth];
#pragma unroll
    for (int r = 0; r < Up::kFresh; ++r) {
#pragma unroll
      for (int c = 0; c < Up::kWidth; ++c) samples[r][c] = Widen(fetched_[r][c]);
      if (!task_.bias || InsideAt(sample_row_ - Up::kFresh + r) == 0) continue;
#pragma unroll
      for (int c = 0; c < Up::kWidth; ++c) {
        if ((inside_ & 1 << c) != 0) samples[r][c] += bias_;
      }
    }
    up_.Take(samples, shared_);
  }

  __device__ __forceinline__ bool HasSigns(int r) const {
    return Within(z_row_ + r, static_cast<int>(task_.sign_rows));
  }

  __device__ __forceinline__ void LoadSigns(uint32_t (&saved)[kRows][2]) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (has_word_ && HasSigns(r)) saved[r][0] = __ldg(signs_ + r);
      if (has_next_word_ && HasSigns(r)) saved[r][1] = __ldg(signs_ + task_.sign_rows + r);
    }
  }

  // Threads that overlap write the same signs.
  __device__ __forceinline__ void StoreSigns(int r, uint32_t codes) const {
    if (has_word_ && HasSigns(r)) reinterpret_cast<uint16_t*>(signs_ + r)[z_left_ >> 3 & 1] = codes;
  }

  __device__ __forceinline__ void Act(Patch& z, const uint32_t (&saved)[kRows][2]) {
#pragma unroll
    for (int r = 0; r < kRows; r += 2) {
      if (task_.masks) {
        const auto codes = [&](int at) {
          return __funnelshift_r(saved[at][0], saved[at][1], 2 * z_left_);
        };
        Mask(z.words[r / 2], (codes(r) & 0xffff) | codes(r + 1) << 16, task_.activation.slope);
      } else {
        const uint32_t codes = Activate(z.words[r / 2], task_.activation);
        StoreSigns(r, codes);
        StoreSigns(r + 1, codes >> 16);
      }
    }
    signs_ += kRows;
    z_row_ += kRows;
  }

  __device__ __forceinline__ void Deliver(const float (&finished)[Down::kFinished][Down::kWidth],
                                          int row, float* post) {
#pragma unroll
    for (int r = 0; r < Down::kFinished; ++r) {
#pragma unroll
      for (int o = 0; o < kLag; ++o) post[(r * kLag + o) * kThreads] = finished[r][o];
    }
    __syncthreads();
#pragma unroll
    for (int r = 0; r < Down::kFinished; ++r, target_ += task_.output.Offset(1, 0)) {
      if (columns_ <= 0 || !Within(row + r, rows_)) continue;
      float outputs[kOutputs];
#pragma unroll
      for (int c = 0; c < kOutputs; ++c) {
        outputs[c] = finished[r][kLag + c];
#pragma unroll
        for (int next = 1; next * kOutputs <= kLag + c; ++next)
          outputs[c] +=
              post[(r * kLag + kLag + c - next * kOutputs) * kThreads + next * work_.tiling.planes];
      }
      if (work_.pack == kOutputs) {
        Store<kOutputs>(outputs);
      } else if (work_.pack == 2) {
        Store<2>(outputs);
      } else {
        Store<1>(outputs);
      }
    }
  }

  template <int kPack>
  __device__ __forceinline__ void Store(const float (&outputs)[kOutputs]) {
#pragma unroll
    for (int c = 0; c < kOutputs; c += kPack) {
      if (c > 0 && c >= columns_) break;
      Pack<T, kPack> pack;
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        pack.at[i] = static_cast<T>(outputs[c + i]);
        sum_ += outputs[c + i];
      }
      *reinterpret_cast<Pack<T, kPack>*>(target_ + (kPack > 1 ? c : task_.output.Offset(0, c))) =
          pack;
    }
  }

  __device__ __forceinline__ void KeepSum() const {
    const Position at(work_);
    const int64_t band = (at.channel * task_.batch + at.image) * work_.tiling.tiles_y + at.piece;
    work_.partials[band * work_.tiling.tiles_x + at.place] = sum_;
  }

  const Work<T>& work_;
  const Task<T>& task_;
  float* shared_;
  Up up_;
  Down down_;

  const T* source_;
  int sample_row_;
  uint32_t inside_ = 0;
  float bias_ = 0;
  T fetched_[Up::kFresh][Up::kWidth] = {};

  uint32_t* signs_;
  int z_row_, z_left_;
  // Whether the word with its first column exists, and whether a gradient's reach into the next.
  bool has_word_, has_next_word_;

  T* target_;
  int rows_, columns_;  // Of the result: those of its piece, and those from its first.
  float sum_ = 0;
};

template <class T, int kIndex>
__global__ void __launch_bounds__(kThreads, 1) March(const __grid_constant__ Work<T> work) {
  Thread<T, kFilters[kIndex]>(work).Run();
}

template <class T, int kIndex = 0>
void LaunchMatch(const Plan& plan, const Buffers& buffers, const Match& match,
                 cudaStream_t stream) {
  if constexpr (kIndex + 1 < kFilters.size()) {
    if (match.index != kIndex) return LaunchMatch<T, kIndex + 1>(plan, buffers, match, stream);
  }
  const Tiling& tiling = plan.tiling;
  const Row row(plan, kFilters[kIndex], tiling.planes);
  int pack = plan.channels_last ? 1 : tiling.width;
  while (plan.down.x.out % pack != 0 || !IsAligned(buffers.outputs[kResult], pack * sizeof(T)))
    pack /= 2;
  const Work<T> work{
      .task = {plan, buffers},
      .up = {plan.up, buffers, plan.up_slot},
      .down = {plan.down, buffers, plan.down_slot},
      .y = match.y,
      .x = match.x,
      .tiling = tiling,
      .channels_per_place = Divisor(tiling.planes),
      .places_per_plane = Divisor(row.places_per_plane),
      .channel_groups = Divisor(row.channel_groups),
      .pieces = Divisor(static_cast<int>(tiling.tiles_y)),
      .own_places = row.own_places,
      .pack = pack,
      .partials = reinterpret_cast<float*>(buffers.workspace),
  };
  Launch(March<T, kIndex>,
         {ExactBlocks(row.blocks * tiling.tiles_y), kThreads,
          Thread<T, kFilters[kIndex]>::kSharedBytes},
         stream, work);
}

}  // namespace
}  // namespace outboard::filtered_lrelu::march

namespace outboard::filtered_lrelu {

void LaunchMarch(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  auto* const launch =
      plan.dtype == DType::kFloat16 ? march::LaunchMatch<Half> : march::LaunchMatch<float>;
  launch(plan, buffers, march::MatchOf(plan), stream);
}

}  // namespace outboard::filtered_lrelu
