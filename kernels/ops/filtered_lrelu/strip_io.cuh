// How a warp of the tensor-core kernel reaches memory: its input, its results and its signs.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "kernels/cuda/address.cuh"
#include "kernels/ops/filtered_lrelu/banded.cuh"
#include "kernels/ops/filtered_lrelu/tiles.cuh"

namespace outboard::filtered_lrelu {

// Picks four of the eight bytes. Unlike __byte_perm, a selector's top bit spreads the byte's sign.
__device__ __forceinline__ uint32_t Permute(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t picked = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selectors));
  return picked;
}

// Where a strip lies in the result, and where its input starts.
struct StripBounds {
  int top, left, rows, columns;
  int in_top, in_left;
};

// A bit for each block in which this lane's column lies in the plane.
template <class E>
__device__ __forceinline__ unsigned ColumnsWithin(int column, int width) {
  unsigned columns = 0;
#pragma unroll
  for (int block = 0; block < E::kBlocks; ++block)
    columns |= Within(column + 8 * block, width) ? 1U << block : 0;
  return columns;
}

// Loads single elements, which takes any width and alignment, a step before they are needed. Load
// only issues the loads, each into a register of its own. Finish is the first to use them, and
// pairs rows 2t and 2t + 1 into the blocks that the up filter takes.
//
// Loads outside the plane are skipped, so their registers keep what Clear put there: minus the
// bias, which becomes the padding's zero when the bias is added.
template <class T, class E, bool kChannelsLast>
class Reader {
 public:
  template <int kRows>
  using Raw = uint32_t[kRows][2][E::kBlocks];

  // `top` and `left` are the strip's. `plane` is null for a channel that does not exist.
  __device__ __forceinline__ Reader(const Planes<const T>& planes, const T* plane, Lane lane,
                                    int top, int left, float bias)
      : next_(plane + planes.Offset(top + 2 * lane.t, left + lane.g)),
        pitch_(static_cast<int>(planes.Offset(1, 0))),
        stride_(static_cast<int>(planes.pixel_stride)),
        row_(top + 2 * lane.t),
        height_(static_cast<int>(planes.height)),
        columns_(
            ColumnsWithin<E>(left + lane.g, plane != nullptr ? static_cast<int>(planes.width) : 0)),
        padding_(MakePair<T>(-bias, -bias)) {}

  template <int kRows>
  __device__ __forceinline__ void Clear(Raw<kRows>& raw) const {
#pragma unroll
    for (int i = 0; i < 2 * kRows * E::kBlocks; ++i) {
      // Plain assignments would become selections, which every step pays for.
      asm volatile("mov.b32 %0, %1;"
                   : "=r"(raw[i / 2 / E::kBlocks][i % 2][i / 2 % E::kBlocks])
                   : "r"(padding_));
    }
  }

  // `raw` must have been cleared since this reader was made.
  template <int kRows>
  __device__ __forceinline__ void Load(Raw<kRows>& raw) {
    // Below the plane, a skipped load would leave an earlier row in its register.
    if (__any_sync(kWholeWarp, row_ + 8 * kRows - 7 >= height_) != 0) Clear(raw);
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      const int row = i / 2 * 8 + i % 2;
      const unsigned present = Within(row_ + row, height_) ? columns_ : 0;
      const T* source = At(next_, row * pitch_);
#pragma unroll
      for (int block = 0; block < E::kBlocks; ++block) {
        const T* address = kChannelsLast ? At(source, 8 * block * stride_) : source + 8 * block;
        asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.nc.u16 %0, [%1];}"
                     : "+r"(raw[i / 2][i % 2][block])
                     : "l"(address), "r"(present & 1U << block));
      }
    }
    row_ += 8 * kRows;
    next_ = At(next_, 8 * kRows * pitch_);
  }

  // With kAdds, adds the bias and scales by a power of two.
  template <bool kAdds, int kRows>
  __device__ __forceinline__ void Finish(const Raw<kRows>& raw, float scale,
                                         Pair (&blocks)[kRows * E::kBlocks]) const {
    const Typed<T> bias = __hmul2(AsTyped<T>(padding_), AsTyped<T>(MakePair<T>(-scale, -scale)));
#pragma unroll
    for (int i = 0; i < kRows * E::kBlocks; ++i) {
      const auto& rows = raw[i / E::kBlocks];
      const Pair values = Permute(rows[0][i % E::kBlocks], rows[1][i % E::kBlocks], 0x5410);
      blocks[i] =
          kAdds ? AsPair(__hfma2(AsTyped<T>(values), AsTyped<T>(MakePair<T>(scale, scale)), bias))
                : values;
    }
  }

 private:
  const T* next_;
  int pitch_, stride_;
  int row_, height_;
  unsigned columns_;
  Pair padding_;
};

// A strip's input, step by step. The channel may lie beyond the last one. With kAddsBias the blocks
// come with the bias, and times Scale::kValue.
template <class T, class E, bool kChannelsLast, bool kAddsBias, class Scale>
class StripIntake {
 public:
  __device__ __forceinline__ StripIntake(const Task<T>& task, int image, int channel,
                                         const StripBounds& strip, Lane lane)
      : reader_(task.input, Exists(task, channel) ? task.input.Plane(image, channel) : nullptr,
                lane, strip.in_top, strip.in_left,
                kAddsBias && Exists(task, channel) ? task.Bias(channel) : 0) {}

  // Starts the loads for the first step. That step has none before it, so the row of blocks that it
  // would have kept is loaded here too.
  __device__ __forceinline__ void Start() {
    reader_.Clear(first_);
    reader_.Clear(raw_);
    reader_.Load(first_);
    reader_.Load(raw_);
  }
  __device__ __forceinline__ void TakeFirst(Pair (&blocks)[E::kBlocks]) const {
    reader_.template Finish<kAddsBias>(first_, Scale::kValue, blocks);
  }
  __device__ __forceinline__ void Take(Pair (&blocks)[E::kNewRows * E::kBlocks]) const {
    reader_.template Finish<kAddsBias>(raw_, Scale::kValue, blocks);
  }
  // Starts the loads for the next step.
  __device__ __forceinline__ void Prefetch() { reader_.Load(raw_); }

 private:
  __device__ static bool Exists(const Task<T>& task, int channel) {
    return !kChannelsLast || channel < task.channels;
  }

  Reader<T, E, kChannelsLast> reader_;
  uint32_t first_[1][2][E::kBlocks];
  uint32_t raw_[E::kNewRows][2][E::kBlocks];
};

// Stores those of a step's results that lie within the strip.
template <class T, class Down, bool kChannelsLast>
struct Writer {
  T* corner = nullptr;  // Of the strip.
  int pitch = 0, stride = 0;
  int rows = 0, columns = 0;

  Writer() = default;
  __device__ __forceinline__ Writer(const Task<T>& task, int image, int channel,
                                    const StripBounds& strip)
      : corner(task.output.Plane(image, channel) + task.output.Offset(strip.top, strip.left)),
        pitch(static_cast<int>(task.output.Offset(1, 0))),
        stride(kChannelsLast ? static_cast<int>(task.output.pixel_stride) : 1),
        rows(strip.rows),
        columns(!kChannelsLast || channel < task.channels ? strip.columns : 0) {}

  // `top` is the step's first row within the strip, and `lane` the one that computed the results.
  __device__ __forceinline__ void Store(const Pair (&results)[Down::kResults], int top,
                                        Lane lane = Lane::Own()) const {
    T* first = At(corner + int64_t{top} * pitch,
                  Down::RowOf(lane, 0) * pitch + Down::ColumnOf(lane, 0) * stride);
    const int room = columns - Down::ColumnOf(lane, 0);
    const auto each = [&](auto store) {
#pragma unroll
      for (int i = 0; i < Down::kResults; ++i) {
        const int column = Down::ColumnOf({}, i);
        const int left = Within(top + Down::RowOf(lane, i), rows) ? room : 0;
        T* row = At(first, Down::RowOf({}, i) * pitch);
        store(kChannelsLast ? At(row, column * stride) : row + column, results[i], column < left,
              column + 1 < left);
      }
    };
    // With an aligned corner and an even width, every pair is aligned and none straddles the edge.
    if (!kChannelsLast && (reinterpret_cast<uintptr_t>(corner) / sizeof(T) | pitch) % 2 == 0) {
      each([](T* target, Pair pair, bool has_first, bool /*has_second*/) {
        if (has_first) *reinterpret_cast<Pair*>(target) = pair;
      });
    } else {
      each([&](T* target, Pair pair, bool has_first, bool has_second) {
        if (has_first) target[0] = AsTyped<T>(pair).x;
        if (has_second) *(kChannelsLast ? At(target, stride) : target + 1) = AsTyped<T>(pair).y;
      });
    }
  }
};

// With planar data, a warp loads and stores for itself.
template <class T, class Down, class Intake>
struct DirectIo : Intake, Writer<T, Down, false> {  // NOLINT(misc-multiple-inheritance)
  __device__ __forceinline__ DirectIo(const Task<T>& task, const Tile& tile,
                                      const StripBounds& strip)
      : Intake(task, tile.image, tile.channel, strip, Lane::Own()),
        Writer<T, Down, false>(task, tile.image, tile.channel, strip) {}
};

// A step's signs pass through shared memory as [word][row], so that lanes move whole words to and
// from global memory and take single bytes on this side.
struct SignRows {
  uint32_t* words;  // At the strip's first word, and row 0 of the plane.
  int pitch;
  int first_word, end_word;  // Those to move, counted from the strip's first.
  int first_row, end_row;

  // Calls `move(global, index in shared memory)` for this lane's row.
  template <int kWords, class Move>
  __device__ __forceinline__ void ForEachWord(int top, Move move) const {
    const int lane = Lane::Own().number();
    if (top + lane < first_row || top + lane >= end_row) return;
    uint32_t* own = At(words, top + lane);
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      if (word >= first_word && word < end_word)
        move(At(own, word * pitch), word * kStepRows + lane);
    }
  }
};

// The forward call's stage between the filters: leaky ReLU and the clamp, on two values at a time.
// It also records the signs. Forward, z starts on a word of signs, so a row of a tile is one word,
// and lane 4g + t makes its byte t.
template <class T, class E>
class Activator {
 public:
  static constexpr int kSharedPairs = E::kTiles * kStepRows;

  // z arrives negated, so that its sign bit says whether it is positive: a zero sum is always +0.
  static constexpr float kSign = -1;

  // z arrives times `scale`, and leaves without the gain.
  __device__ Activator(const Activation<float>& activation, float scale, int /*z_left*/,
                       Pair* shared)
      : slope_(Twice(activation.slope)),
        bound_(Twice(activation.clamp / activation.gain * -scale)),
        // What rounds to at least this was, as nearly as can be, at least the clamp.
        flagged_(Twice(HalfStepAbove(activation.clamp / activation.gain * -scale))),
        shared_(shared) {}

  __device__ void Prefetch(const SignRows& /*signs*/, int /*top*/) {}
  __device__ void Begin() { __syncwarp(); }

  __device__ __forceinline__ void Apply(ZTile& z, int tile) const {
    const auto [g, t] = Lane::Own();
    auto* bytes = reinterpret_cast<uint8_t*>(shared_ + tile * kStepRows + 2 * g) + t;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Pair(&row)[2] = z.at[i / 2][i % 2];
      const uint32_t positive = SignsOf(row);
      Pair excess[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Typed<T> value = AsTyped<T>(row[half]);
        // For a slope of at most 1, lrelu(z) is the larger of z and slope·z; negated, the smaller.
        const Typed<T> u = __hmin2(value, __hmul2(value, AsTyped<T>(slope_)));
        excess[half] = AsPair(__hsub2(__habs2(u), AsTyped<T>(flagged_)));
        row[half] = Clamp<T>(AsPair(u), bound_);
      }
      // The byte starts with all four elements marked as not positive and clamped. A dot product
      // with -1 for each element that is positive takes its first bit away, and another the second
      // bit of each that is below the clamp. kPlaces holds the elements' weights: 1, 4, 16 and 64.
      constexpr uint32_t kPlaces = 0x40100401;
      const int codes = AddDot(AddDot(0xff, positive, kNotPositive * kPlaces), SignsOf(excess),
                               kClamped * kPlaces);
      bytes[i / 2 * 64 + i % 2 * 4] = static_cast<uint8_t>(codes);
    }
  }

  __device__ __forceinline__ void End(const SignRows& signs, int top) const {
    __syncwarp();
    signs.ForEachWord<E::kTiles>(top, [&](uint32_t* word, int index) { *word = shared_[index]; });
  }

 private:
  __device__ static Pair Twice(float value) { return MakePair<T>(value, value); }

  __device__ static float HalfStepAbove(float value) {
    const float power = __uint_as_float(__float_as_uint(value) & 0x7f800000);
    return value + power * (std::is_same_v<T, Half> ? 0x1p-11F : 0x1p-8F);
  }

  // A byte of -1 for each of the four values whose sign bit is set.
  __device__ static uint32_t SignsOf(const Pair (&pairs)[2]) {
    return Permute(pairs[0], pairs[1], 0xfdb9);
  }

  // Gathers bits on the arithmetic pipe, to spare the one for logic and comparisons.
  __device__ static int AddDot(int sum, uint32_t signed_bytes, uint32_t weights) {
    asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(signed_bytes), "r"(weights));
    return sum;
  }

  Pair slope_, bound_, flagged_;
  Pair* shared_;
};

// The derivatives' stage between the filters: it multiplies z by 1, the slope or 0, as the saved
// signs say. Here z may start at any byte of a word, so a step spans one more word than it has
// tiles. There are two buffers: the next step's signs are copied into one while this step reads the
// other.
template <class T, class E>
class Masker {
  static constexpr int kWords = E::kTiles + 1, kBuffer = kWords * kStepRows;

 public:
  static constexpr int kSharedPairs = 2 * kBuffer;
  static constexpr float kSign = 1;

  __device__ Masker(const Activation<float>& activation, float /*scale*/, int z_left, Pair* shared)
      : factors_(MakePair<T>(1, activation.slope)), shared_(shared) {
    const auto [g, t] = Lane::Own();
    const int byte = (z_left & 15) / 4 + t;
    own_byte_ = (byte / 4 * kStepRows + 2 * g) * 4 + byte % 4;
  }

  // Words outside the plane are left as they are: z is zero there, or nothing depends on it.
  __device__ __forceinline__ void Prefetch(const SignRows& signs, int top) {
    signs.ForEachWord<kWords>(top, [&](const uint32_t* word, int index) {
      __pipeline_memcpy_async(shared_ + kBuffer - current_ + index, word, sizeof *word);
    });
    __pipeline_commit();
  }

  __device__ __forceinline__ void Begin() {
    __pipeline_wait_prior(0);
    __syncwarp();
    current_ = kBuffer - current_;
  }

  __device__ __forceinline__ void Apply(ZTile& z, int tile) const {
    const auto* bytes =
        reinterpret_cast<const uint8_t*>(shared_ + current_ + tile * kStepRows) + own_byte_;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // The first two multiplications spread the four codes, one to a byte. The third turns code c
      // into the selectors 2c and 2c + 1, which pick entry c of the 16-bit table {1, slope, 0, 0}.
      const uint32_t codes = bytes[i / 2 * 64 + i % 2 * 4];
      const uint32_t picks =
          ((codes * 0x1001 & 0x000f000f) * 0x41 & 0x03030303) * 0x22 + 0x10101010;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Pair& pair = z.at[i / 2][i % 2][half];
        pair = AsPair(
            __hmul2(AsTyped<T>(pair), AsTyped<T>(Permute(factors_, 0, picks >> (16 * half)))));
      }
    }
  }

  __device__ void End(const SignRows& /*signs*/, int /*top*/) const {}

 private:
  Pair factors_;
  Pair* shared_;
  int own_byte_;
  int current_ = 0;
};

}  // namespace outboard::filtered_lrelu
