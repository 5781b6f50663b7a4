// How a thread of a pass moves through its block's piece. It keeps one pack of channels, with its
// scales and sums in registers, and takes a few pixels at each step. With four packs across:
//
//   channels    0-7   8-15  16-23  24-31
//   pixel 0   |  0  |  1  |  2  |  3  |     the thread, if all images are channels-last
//   pixel 1   |  4  |  5  |  6  |  7  |
//
// A pack of a channels-last image moves in one instruction. If any image is planar, a thread's
// pixels are neighbours instead. Those of one channel then move in one instruction, and the thread
// transposes them in its registers. Images of odd sizes move element by element.
//
// T is the images' type, kPacked says that all of them move in packs, and a step has kCount pixels.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/ops/modulated_conv2d/passes.h"
#include "kernels/ops/modulated_conv2d/tuning.h"

namespace outboard::modulated_conv {

using tuning::kThreads;

template <class T>
OUTBOARD_INLINE bool MovesInPacks(const Image& image) {
  return image.channel_stride == 1 && image.channels % Pack<T>::kSize == 0 &&
         reinterpret_cast<uintptr_t>(image.data) % kPackBytes == 0;
}

template <class T, bool kPacked, int kCount>
class Walker {
 public:
  using A = Compute<T>;
  static constexpr int kSize = Pack<T>::kSize;
  static constexpr int kPixels = kCount;
  static_assert(tuning::kPixelsInFlight % kCount == 0);

  struct Values {
    A at[kSize];
  };
  // The pixels of a step.
  struct Packs {
    Pack<T> at[kCount];
  };

  __device__ __forceinline__ explicit Walker(const Sweep& sweep)
      : sweep_(sweep),
        across_(static_cast<int>(sweep.band_channels) / kSize),
        band_(blockIdx.x % static_cast<unsigned>(sweep.bands)),
        run_(blockIdx.x / static_cast<unsigned>(sweep.bands) % static_cast<unsigned>(sweep.runs)),
        n_(blockIdx.x / static_cast<unsigned>(sweep.bands) / static_cast<unsigned>(sweep.runs)),
        channel_(band_ * sweep.band_channels + threadIdx.x % across_ * kSize) {}

  // Calls `step` with the first of its pixels, equally often in all threads. So some pixels lie
  // beyond the image.
  template <class Step>
  __device__ __forceinline__ void Walk(Step step) const {
    const int own = static_cast<int>(threadIdx.x) / across_ * (kPacked ? 1 : kCount);
    const int64_t end = min(sweep_.pixels, (run_ + 1) * sweep_.run_pixels);
    for (int64_t top = run_ * sweep_.run_pixels; top < end; top += down() * kCount) step(top + own);
  }

  // Zeros for whatever the image lacks.
  __device__ __forceinline__ Packs Load(const Image& image, int64_t first) const {
    Packs packs = {};
    Visit(
        image, first, [&](int p, const T* from) { packs.at[p] = LoadPack<Pack<T>>(from); },
        [&]<class Run>(int i, const Run* from) {
          const auto run = LoadPack<Run>(from);
#pragma unroll
          for (int p = 0; p < kCount; ++p) packs.at[p].at[i] = run.at[p];
        },
        [&](int p, int i, const T* from) { packs.at[p].at[i] = *from; });
    return packs;
  }

  __device__ __forceinline__ void Store(const Image& image, int64_t first,
                                        const Packs& packs) const {
    Visit(
        image, first, [&](int p, T* to) { StorePack(to, packs.at[p]); },
        [&]<class Run>(int i, Run* to) {
          Run run;
#pragma unroll
          for (int p = 0; p < kCount; ++p) run.at[p] = packs.at[p].at[i];
          StorePack(to, run);
        },
        [&](int p, int i, T* to) { *to = packs.at[p].at[i]; });
  }

  __device__ __forceinline__ Pack<A, kCount> Noises(const Offsets& offsets, int64_t first) const {
    Pack<A, kCount> noises = {};
    if (offsets.noise == nullptr) return noises;
#pragma unroll
    for (int p = 0; p < kCount; ++p) {
      if (Has(first, p)) noises.at[p] = offsets.Noise<A>(n_, PixelOf(first, p));
    }
    return noises;
  }

  __device__ __forceinline__ Values Scales(const void* scales) const {
    return OfChannels(scales, n_ * sweep_.channels, 1);
  }
  __device__ __forceinline__ Values Biases(const Offsets& offsets) const {
    return OfChannels(offsets.b, 0, 0);
  }

  // Adds up over the block's pixels. All threads must call it.
  __device__ __forceinline__ void StoreSums(void* sums, Values own) const {
    if (sums == nullptr) return;
    constexpr int kWarps = kThreads / kWarpSize;
    __shared__ A by_warp[kWarps][kWarpSize * kSize];
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      for (int distance = across_; distance < kWarpSize; distance *= 2) {
        own.at[i] += __shfl_xor_sync(kWholeWarp, own.at[i], distance);
      }
      if (lane < across_) by_warp[threadIdx.x / kWarpSize][lane * kSize + i] = own.at[i];
    }
    __syncthreads();
    static_assert(kThreads >= kWarpSize * kSize, "a thread for each channel of the band");
    const int64_t channel = band_ * sweep_.band_channels + threadIdx.x;
    if (threadIdx.x < sweep_.band_channels && channel < sweep_.channels) {
      A sum = 0;
#pragma unroll
      for (const auto& of_warp : by_warp) sum += of_warp[threadIdx.x];
      static_cast<A*>(sums)[(n_ * sweep_.channels + channel) * sweep_.runs + run_] = sum;
    }
    __syncthreads();  // The next call uses the same memory.
  }

  // Adds up over the band's channels. All threads must call it.
  __device__ __forceinline__ void StorePixelSums(void* sums, int64_t first,
                                                 const Pack<A, kCount>& own) const {
    if (sums == nullptr) return;
    A* of_image = static_cast<A*>(sums) + (band_ * sweep_.batch + n_) * sweep_.pixels;
#pragma unroll
    for (int p = 0; p < kCount; ++p) {
      const A sum = SumLanes(own.at[p], across_);
      if (threadIdx.x % across_ == 0 && Has(first, p)) of_image[PixelOf(first, p)] = sum;
    }
  }

 private:
  static constexpr int kRunBytes = kCount * sizeof(T);

  __device__ __forceinline__ int down() const { return kThreads / across_; }
  __device__ __forceinline__ int gap() const { return kPacked ? down() : 1; }
  __device__ __forceinline__ int64_t PixelOf(int64_t first, int p) const {
    return first + p * gap();
  }
  __device__ __forceinline__ bool Has(int64_t first, int p) const {
    return PixelOf(first, p) < sweep_.pixels;
  }

  __device__ __forceinline__ bool MovesInRuns(const Image& image) const {
    return image.pixel_stride == 1 && sweep_.pixels % kCount == 0 &&
           reinterpret_cast<uintptr_t>(image.data) % kRunBytes == 0;
  }

  // Visits what the image has of a step, in the largest pieces that can move: the pack of pixel p,
  // the run of channel i, or an element.
  template <class OfPack, class OfRun, class OfElement>
  __device__ __forceinline__ void Visit(const Image& image, int64_t first, OfPack of_pack,
                                        OfRun of_run, OfElement of_element) const {
    if (image.data == nullptr || channel_ >= image.channels || !Has(first, 0)) return;
    T* start = static_cast<T*>(image.data) + n_ * sweep_.pixels * image.channels;
    if (kPacked || MovesInPacks<T>(image)) {
      start += first * image.channels + channel_;
#pragma unroll
      for (int p = 0; p < kCount; ++p) {
        if (Has(first, p)) of_pack(p, start + p * gap() * image.channels);
      }
      return;
    }
    start += first * image.pixel_stride + channel_ * image.channel_stride;
    const auto channels = static_cast<int>(min(image.channels - channel_, int64_t{kSize}));
    if constexpr (kRunBytes == 8 || kRunBytes == kPackBytes) {
      if (MovesInRuns(image)) {
#pragma unroll
        for (int i = 0; i < kSize; ++i) {
          if (i < channels)
            of_run(i, reinterpret_cast<Pack<T, kCount>*>(start + i * image.channel_stride));
        }
        return;
      }
    }
#pragma unroll
    for (int p = 0; p < kCount; ++p) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i < channels && Has(first, p))
          of_element(p, i, start + p * image.pixel_stride + i * image.channel_stride);
      }
    }
  }

  __device__ __forceinline__ Values OfChannels(const void* data, int64_t first, A absent) const {
    Values values;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const bool exists = data != nullptr && channel_ + i < sweep_.channels;
      values.at[i] = exists ? static_cast<const A*>(data)[first + channel_ + i] : absent;
    }
    return values;
  }

  const Sweep& sweep_;
  int across_;
  int64_t band_, run_, n_, channel_;
};

}  // namespace outboard::modulated_conv
