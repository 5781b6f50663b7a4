// How a warp of the tensor-core kernel reaches memory: its input, its results and its signs.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "kernels/filtered_lrelu/banded.cuh"
#include "kernels/filtered_lrelu/task.h"

namespace outboard::filtered_lrelu {

// With channels last, a block's 8 warps compute 8 neighbouring channels. In memory, lane 4g + t of
// warp w stands in for lane 4w + t of warp g, so that 8 lanes touch 16 adjacent bytes.
struct StandIn {
  static constexpr int kPitch = kWarpSize + 4, kPairsPerRegister = kChannelsLastWarps * kPitch;

  // Swaps the registers between the two. The whole block must call it, and must synchronise before
  // it uses `shared` again.
  template <int N>
  __device__ __forceinline__ static void Swap(Pair (&values)[N], Pair* shared) {
    const auto warp = static_cast<int>(threadIdx.x / kWarpSize);
    const Lane lane = Lane::Own();
#pragma unroll
    for (int i = 0; i < N; ++i)
      shared[i * kPairsPerRegister + lane.g * kPitch + 4 * warp + lane.t] = values[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i)
      values[i] = shared[i * kPairsPerRegister + warp * kPitch + lane.number()];
  }
};

// Loads single elements, which takes any width and alignment, a step before they are needed.
template <class T, class E, bool kChannelsLast>
class Reader {
 public:
  // `top` and `left` are the strip's. `plane` is null for a channel that does not exist.
  __device__ __forceinline__ Reader(const Planes<const T>& planes, const T* plane, Lane lane,
                                    int top, int left, float bias)
      : next_(plane + planes.Offset(top + 2 * lane.t, left + lane.g)),
        pitch_(static_cast<int>(planes.Offset(1, 0))),
        stride_(kChannelsLast ? static_cast<int>(planes.pixel_stride) : 1),
        row_(top + 2 * lane.t),
        height_(static_cast<int>(planes.height)),
        padding_(static_cast<T>(-bias)) {
#pragma unroll
    for (int block = 0; block < E::kBlocks; ++block) {
      if (plane != nullptr && Within(left + lane.g + 8 * block, static_cast<int>(planes.width)))
        columns_ |= 1U << block;
    }
  }

  template <int kRows>
  __device__ __forceinline__ void Load(T (&raw)[kRows][2][E::kBlocks]) {
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      const int row = i / 2 * 8 + i % 2;
      const unsigned present = Within(row_ + row, height_) ? columns_ : 0;
      const T* source = next_ + row * pitch_;
#pragma unroll
      for (int block = 0; block < E::kBlocks; ++block) {
        raw[i / 2][i % 2][block] =
            (present >> block & 1) != 0 ? __ldg(source + 8 * block * stride_) : padding_;
      }
    }
    row_ += 8 * kRows;
    next_ += 8 * kRows * pitch_;
  }

  // Adds the bias, which turns the padding into zeros, and scales by a power of two.
  template <int kRows>
  __device__ __forceinline__ void Finish(const T (&raw)[kRows][2][E::kBlocks], float scale,
                                         Pair (&blocks)[kRows * E::kBlocks]) const {
    const float bias = -Widen(padding_) * scale;
#pragma unroll
    for (int i = 0; i < kRows * E::kBlocks; ++i) {
      const auto& rows = raw[i / E::kBlocks];
      const Typed<T> values(rows[0][i % E::kBlocks], rows[1][i % E::kBlocks]);
      blocks[i] = AsPair(__hfma2(values, AsTyped<T>(MakePair<T>(scale, scale)),
                                 AsTyped<T>(MakePair<T>(bias, bias))));
    }
  }

 private:
  const T* next_;
  int pitch_, stride_;
  int row_, height_;
  unsigned columns_ = 0;
  T padding_;
};

template <class T, class Down, bool kChannelsLast>
struct Writer {
  T* corner;  // Of the strip.
  int pitch, stride;
  int rows, columns;
  Lane lane;

  // `top` is the step's first row within the strip.
  __device__ __forceinline__ void Store(const Pair (&results)[Down::kResults], int top) const {
    T* first =
        corner + int64_t{top + Down::RowOf(lane, 0)} * pitch + Down::ColumnOf(lane, 0) * stride;
    const int room = columns - Down::ColumnOf(lane, 0);
    const auto each = [&](auto store) {
#pragma unroll
      for (int i = 0; i < Down::kResults; ++i) {
        const int column = Down::ColumnOf({}, i);
        const int left = Within(top + Down::RowOf(lane, i), rows) ? room : 0;
        store(first + Down::RowOf({}, i) * pitch + column * stride, results[i], column < left,
              column + 1 < left);
      }
    };
    if (!kChannelsLast && (reinterpret_cast<uintptr_t>(corner) / sizeof(T) | pitch) % 2 == 0) {
      each([](T* target, Pair pair, bool has_first, bool /*has_second*/) {
        if (has_first) *reinterpret_cast<Pair*>(target) = pair;
      });
    } else {
      each([&](T* target, Pair pair, bool has_first, bool has_second) {
        if (has_first) target[0] = AsTyped<T>(pair).x;
        if (has_second) target[stride] = AsTyped<T>(pair).y;
      });
    }
  }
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
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      if (word >= first_word && word < end_word)
        move(words + top + lane + word * pitch, word * kStepRows + lane);
    }
  }
};

template <class T, class E>
class Activator {
 public:
  static constexpr int kSharedPairs = E::kTiles * kStepRows;

  // z arrives times `scale`, and leaves without the gain.
  __device__ Activator(const Activation<float>& activation, float scale, int /*z_left*/,
                       Pair* shared)
      : slope_(MakePair<T>(activation.slope, activation.slope)),
        bound_(MakePair<T>(activation.clamp / activation.gain * scale,
                           activation.clamp / activation.gain * scale)),
        shared_(shared) {}

  __device__ void Prefetch(const SignRows& /*signs*/, int /*top*/) {}
  __device__ void Begin() { __syncwarp(); }

  __device__ __forceinline__ void Apply(ZTile& z, int tile) const {
    const auto [g, t] = Lane::Own();
    auto* bytes = reinterpret_cast<uint8_t*>(shared_ + tile * kStepRows + 2 * g) + t;
#pragma unroll
    for (int band = 0; band < 2; ++band) {
      uint32_t codes = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Pair& pair = z.at[band][i / 2][i % 2];
        const Typed<T> value = AsTyped<T>(pair);
        const Typed<T> u = __hmax2(value, __hmul2(value, AsTyped<T>(slope_)));
        // A comparison sets each half to all ones. The upper half's bits are folded down below.
        const uint32_t places = 0x40001U << (4 * i);
        codes |= __hleu2_mask(value, AsTyped<T>(0)) & (kNotPositive * places);
        codes |= __hgeu2_mask(__habs2(u), AsTyped<T>(bound_)) & (kClamped * places);
        pair = Clamp<T>(AsPair(u), bound_);
      }
      codes |= codes >> 16;
      bytes[64 * band] = static_cast<uint8_t>(codes);
      bytes[64 * band + 4] = static_cast<uint8_t>(codes >> 8);
    }
  }

  __device__ __forceinline__ void End(const SignRows& signs, int top) const {
    __syncwarp();
    signs.ForEachWord<E::kTiles>(top, [&](uint32_t* word, int index) { *word = shared_[index]; });
  }

 private:
  Pair slope_, bound_;
  Pair* shared_;
};

template <class T, class E>
class Masker {
  static constexpr int kWords = E::kTiles + 1, kBuffer = kWords * kStepRows;

 public:
  static constexpr int kSharedPairs = 2 * kBuffer;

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
      // One code to a byte; each then picks two bytes of the table {1, slope, 0, 0}.
      const uint32_t codes = bytes[i / 2 * 64 + i % 2 * 4];
      const uint32_t picks =
          ((codes * 0x1001 & 0x000f000f) * 0x41 & 0x03030303) * 0x22 + 0x10101010;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Pair& pair = z.at[i / 2][i % 2][half];
        pair = AsPair(__hmul2(AsTyped<T>(pair), AsTyped<T>(Pick(picks >> (16 * half)))));
      }
    }
  }

  __device__ void End(const SignRows& /*signs*/, int /*top*/) const {}

 private:
  // Unlike __byte_perm, this spends no instruction on masking the selector.
  __device__ Pair Pick(uint32_t selector) const {
    Pair picked = 0;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(picked) : "r"(factors_), "r"(selector));
    return picked;
  }

  Pair factors_;
  Pair* shared_;
  int own_byte_;
  int current_ = 0;
};

}  // namespace outboard::filtered_lrelu
