// How a thread of the streamed kernel reads and writes a few columns of row after row, at any width
// and alignment. It moves aligned words, and shifts the elements into place in its registers.
#pragma once

#include "kernels/cuda/address.cuh"
#include "kernels/cuda/tensor_core.cuh"
#include "kernels/ops/upfirdn2d/item.cuh"

namespace outboard::upfirdn2d {

// Where a ribbon starts in its plane, which may be outside. It touches no row from `end_row` on.
struct RibbonPlace {
  int top, left;
  int end_row, width;
};

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;

// Moves the elements `bytes % kLimit` bytes towards the front, without a branch.
template <class T, int kLimit, int N>
__device__ __forceinline__ void ShiftDown(uint32_t (&words)[N], unsigned bytes) {
  if constexpr (kLimit > 4) {
    constexpr int kStep = kLimit / 8;
#pragma unroll
    for (int i = 0; i + kStep < N; ++i) {
      // The compiler would turn a plain selection into an index, and so move the words to memory.
      asm("{.reg .pred p; setp.ne.u32 p, %2, 0; selp.b32 %0, %1, %0, p;}"
          : "+r"(words[i])
          : "r"(words[i + kStep]), "r"(bytes & kLimit / 2));
    }
    ShiftDown<T, kLimit / 2>(words, bytes);
  } else if constexpr (sizeof(T) == 2) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      words[i] = __funnelshift_r(words[i], words[min(i + 1, N - 1)], 8 * bytes);
  }
}

template <class T>
__device__ __forceinline__ float ElementOf(const uint32_t* words, int index) {
  if constexpr (std::is_same_v<T, float>) {
    return __uint_as_float(words[index]);
  } else if constexpr (std::is_same_v<T, Half>) {
    const auto pair = reinterpret_cast<const __half2&>(words[index / 2]);
    return index % 2 == 0 ? __low2float(pair) : __high2float(pair);
  } else {
    return __uint_as_float(index % 2 == 0 ? words[index / 2] << 16 : words[index / 2] & 0xffff0000);
  }
}

template <class T>
__device__ __forceinline__ uint32_t WordOf(const Pixel<1>* values, int word) {
  if constexpr (std::is_same_v<T, float>) {
    return __float_as_uint(values[word].at[0]);
  } else {
    return MakePair<T>(values[2 * word].at[0], values[2 * word + 1].at[0]);
  }
}

// The compiler would merge parts of a plain store with those by the element, and so split it.
template <int kBytes>
__device__ __forceinline__ void StoreWords(void* target, const uint32_t* words) {
  if constexpr (kBytes == 16) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3]));
  } else {
    static_assert(kBytes == 8);
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(target), "r"(words[0]), "r"(words[1]));
  }
}

// Loads the aligned units of kLoadBytes under kColumns samples, kAhead rows before they are needed,
// and can have the L2 cache fetch further rows. The units also hold samples of other rows, which
// masks turn into the padding's zeros. Addresses are integers, since they stray outside the tensor.
// NOLINTBEGIN(performance-no-int-to-ptr)
template <class T, int kColumns, int kLoadBytes, int kAhead>
class RowReader {
  static constexpr int kSize = sizeof(T), kPerWord = 4 / kSize;
  static constexpr int kLoads = CeilDiv((kColumns - 1) * kSize + kLoadBytes, kLoadBytes);
  static constexpr int kWords = kLoads * kLoadBytes / 4, kUsedWords = CeilDiv(kColumns, kPerWord);

 public:
  // Reads nothing outside [begin, end). The plane starts `offset` elements after `begin`.
  __device__ __forceinline__ RowReader(const T* begin, const T* end, int64_t offset,
                                       const RibbonPlace& place, int prefetched)
      : begin_(reinterpret_cast<uintptr_t>(begin)),
        end_(reinterpret_cast<uintptr_t>(end)),
        next_(begin_ + (offset + int64_t{place.top} * place.width + place.left) * kSize),
        pitch_(place.width * kSize),
        prefetched_(prefetched),
        row_(place.top),
        end_row_(place.left > -kColumns && place.left < place.width ? max(place.end_row, 0) : 0) {
#pragma unroll
    for (int i = 0; i < kUsedWords; ++i) {
      masks_[i] = Within(place.left + i * kPerWord, place.width) ? BitsOf<T>(~0U) : 0;
      if (kPerWord == 2 && Within(place.left + 2 * i + 1, place.width)) masks_[i] |= 0xffff0000;
      asm("" : "+r"(masks_[i]));  // Or the compiler repeats the comparisons for every row.
    }
#pragma unroll
    for (auto& words : raw_) Load(words);
    for (int rows = 0; rows < prefetched; ++rows) Prefetch(rows);
  }

  __device__ __forceinline__ void Next(Pixel<1> (&samples)[kColumns]) {
    ShiftDown<T, kLoadBytes>(raw_[0], static_cast<unsigned>(next_) - kAhead * pitch_);
#pragma unroll
    for (int i = 0; i < kUsedWords; ++i) raw_[0][i] &= masks_[i];
#pragma unroll
    for (int i = 0; i < kColumns; ++i) samples[i] = {ElementOf<T>(raw_[0], i)};
#pragma unroll
    for (int i = 0; i < (kAhead - 1) * kWords; ++i)
      raw_[i / kWords][i % kWords] = raw_[i / kWords + 1][i % kWords];
    if (prefetched_ > 0) Prefetch(prefetched_);
    Load(raw_[kAhead - 1]);
  }

 private:
  __device__ __forceinline__ void Prefetch(int rows) const {
    if (Within(row_ + rows, end_row_))
      asm volatile("prefetch.global.L2 [%0];" ::"l"(next_ + rows * pitch_));
  }

  __device__ __forceinline__ void Load(uint32_t (&words)[kWords]) {
    const uintptr_t address = next_ & ~uintptr_t{kLoadBytes - 1};
    const bool present = Within(row_, end_row_);
    if (present && address >= begin_ && address <= end_ - 4 * kWords) {
      using Unit =
          std::conditional_t<kLoadBytes == 4, uint32_t, PackBits<Pack<T, kLoadBytes / kSize>>>;
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const Unit unit = __ldg(reinterpret_cast<const Unit*>(address) + i);
        memcpy(words + i * kLoadBytes / 4, &unit, kLoadBytes);
      }
    } else {
#pragma unroll
      for (uint32_t& word : words) word = 0;
      if (present) LoadAtEdge(words, address);
    }
    next_ += pitch_;
    ++row_;
  }

  // For the two ends of the tensor. The elements enter at the back, so that the loop needs no
  // index.
  __device__ __forceinline__ void LoadAtEdge(uint32_t (&words)[kWords], uintptr_t address) const {
#pragma unroll 1
    for (uintptr_t at = address; at != address + 4 * kWords; at += kSize) {
      const uint32_t element =
          at >= begin_ && at < end_ ? __ldg(reinterpret_cast<const BitsOf<T>*>(at)) : 0;
#pragma unroll
      for (int i = 0; i < kWords; ++i)
        words[i] = __funnelshift_rc(words[i], i + 1 < kWords ? words[i + 1] : element, 8 * kSize);
    }
  }

  uintptr_t begin_, end_, next_;
  unsigned pitch_;
  int prefetched_;
  int row_, end_row_;
  uint32_t masks_[kUsedWords];
  uint32_t raw_[kAhead][kWords];
};
// NOLINTEND(performance-no-int-to-ptr)

// Stores kColumns outputs at once. If rows are not aligned, a lane stores the aligned pack that
// starts among its own outputs, and takes the rest of it from the next lane:
//
//   computed by   |   lane 0    |   lane 1    |   lane 2    |
//   stored by         |   lane 0    |   lane 1    |
//
// Then the whole warp must call Next. The two ends of a row are stored by the element.
template <class T, int kColumns>
class RowWriter {
  static constexpr int kSize = sizeof(T), kBytes = kColumns * kSize, kWords = kBytes / 4;

 public:
  __device__ __forceinline__ RowWriter(T* plane, const RibbonPlace& place, bool aligned)
      : next_(plane + int64_t{place.top} * place.width + place.left),
        place_(place),
        aligned_(aligned),
        inside_(((1U << min(max(place.width - place.left, 0), 2 * kColumns)) - 1) &
                ~0U << max(-place.left, 0)) {}

  __device__ __forceinline__ void Next(const Pixel<1> (&values)[kColumns]) {
    uint32_t words[2 * kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = WordOf<T>(values, i);
    const bool present = Within(place_.top, place_.end_row);
    if (aligned_) {
      if (present) StoreWords<kBytes>(next_, words);
    } else {
#pragma unroll
      for (int i = 0; i < kWords; ++i)
        words[kWords + i] = __shfl_down_sync(kWholeWarp, words[i], 1);
      const unsigned bytes = -static_cast<unsigned>(reinterpret_cast<uintptr_t>(next_)) % kBytes;
      ShiftDown<T, kBytes>(words, bytes);
      T* target = At(next_, static_cast<int>(bytes / kSize));
      constexpr unsigned kAll = (1 << kColumns) - 1;
      const unsigned inside = present ? inside_ >> bytes / kSize & kAll : 0;
      if (inside == kAll) {
        StoreWords<kBytes>(target, words);
      } else if (inside != 0) {
#pragma unroll
        for (int i = 0; i < kColumns; ++i) {
          const auto element = static_cast<BitsOf<T>>(words[i * kSize / 4] >> i * kSize % 4 * 8);
          if ((inside >> i & 1) != 0) reinterpret_cast<BitsOf<T>*>(target)[i] = element;
        }
      }
    }
    next_ += place_.width;
    ++place_.top;
  }

 private:
  T* next_;
  RibbonPlace place_;
  bool aligned_;
  unsigned inside_;  // A bit for each column of this lane and the next that lies in the image.
};

}  // namespace outboard::upfirdn2d
