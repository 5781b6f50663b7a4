// The passes on the GPU. A thread keeps one pack of channels, with its scales and sums in
// registers, and walks down the pixels of its block's piece. With four packs across:
//
//   channels    0-7   8-15  16-23  24-31
//   pixel 0   |  0  |  1  |  2  |  3  |     the thread
//   pixel 1   |  4  |  5  |  6  |  7  |
//
// A pack of a channels-last image moves in one instruction. That of any other moves element by
// element; few packs are then across, so that a warp still takes a run of each plane. Memory bounds
// both passes. T is the images' type, and kPacked says that all of them move in packs.

#include "kernels/cuda/device.cuh"
#include "kernels/ops/modulated_conv2d/passes.h"
#include "kernels/ops/modulated_conv2d/tuning.h"

namespace outboard::modulated_conv {
namespace {

using tuning::kPixelsInFlight;
using tuning::kThreads;

template <class T>
OUTBOARD_INLINE bool MovesInPacks(const Image& image) {
  return image.channel_stride == 1 && image.channels % Pack<T>::kSize == 0 &&
         reinterpret_cast<uintptr_t>(image.data) % kPackBytes == 0;
}

// A thread's place in the sweep, and its access to the tensors.
template <class T, bool kPacked>
class Walker {
 public:
  using A = Compute<T>;
  static constexpr int kSize = Pack<T>::kSize;
  struct Values {
    A at[kSize];
  };

  __device__ __forceinline__ explicit Walker(const Sweep& sweep)
      : sweep_(sweep),
        across_(static_cast<int>(sweep.band_channels) / kSize),
        band_(blockIdx.x % static_cast<unsigned>(sweep.bands)),
        run_(blockIdx.x / static_cast<unsigned>(sweep.bands) % static_cast<unsigned>(sweep.runs)),
        n_(blockIdx.x / static_cast<unsigned>(sweep.bands) / static_cast<unsigned>(sweep.runs)),
        channel_(band_ * sweep.band_channels + threadIdx.x % across_ * kSize) {}

  __device__ __forceinline__ int64_t image() const { return n_; }
  __device__ __forceinline__ bool Has(int64_t pixel) const { return pixel < sweep_.pixels; }

  // Calls `step` with kPixelsInFlight pixels at a time, and equally often in all threads. So some
  // pixels lie beyond the image.
  template <class Step>
  __device__ __forceinline__ void Walk(Step step) const {
    const int down = kThreads / across_;
    const int64_t end = min(sweep_.pixels, (run_ + 1) * sweep_.run_pixels);
    for (int64_t top = run_ * sweep_.run_pixels; top < end; top += down * kPixelsInFlight) {
      int64_t pixels[kPixelsInFlight];
#pragma unroll
      for (int i = 0; i < kPixelsInFlight; ++i) pixels[i] = top + i * down + threadIdx.x / across_;
      step(pixels);
    }
  }

  // Zeros for whatever the image lacks.
  __device__ __forceinline__ Pack<T> Load(const Image& image, int64_t pixel) const {
    Pack<T> pack = {};
    if (!Reaches(image, pixel)) return pack;
    const T* from = Address(image, pixel);
    if (kPacked || MovesInPacks<T>(image)) {
      pack = LoadPack<Pack<T>>(from);
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (channel_ + i < image.channels) pack.at[i] = from[i * image.channel_stride];
      }
    }
    return pack;
  }

  __device__ __forceinline__ void Store(const Image& image, int64_t pixel,
                                        const Values& values) const {
    if (!Reaches(image, pixel)) return;
    Pack<T> pack;
#pragma unroll
    for (int i = 0; i < kSize; ++i) pack.at[i] = static_cast<T>(values.at[i]);
    T* to = Address(image, pixel);
    if (kPacked || MovesInPacks<T>(image)) {
      StorePack(to, pack);
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (channel_ + i < image.channels) to[i * image.channel_stride] = pack.at[i];
      }
    }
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
  __device__ __forceinline__ void StorePixelSum(void* sums, int64_t pixel, A own) const {
    if (sums == nullptr) return;
    const A sum = SumLanes(own, across_);
    if (threadIdx.x % across_ == 0 && Has(pixel)) {
      static_cast<A*>(sums)[(band_ * sweep_.batch + n_) * sweep_.pixels + pixel] = sum;
    }
  }

 private:
  __device__ __forceinline__ bool Reaches(const Image& image, int64_t pixel) const {
    return image.data != nullptr && channel_ < image.channels && Has(pixel);
  }

  __device__ __forceinline__ T* Address(const Image& image, int64_t pixel) const {
    T* data = static_cast<T*>(image.data);
    if (kPacked) return data + (n_ * sweep_.pixels + pixel) * image.channels + channel_;
    return data + n_ * sweep_.pixels * image.channels + channel_ * image.channel_stride +
           pixel * image.pixel_stride;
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

// kPlain says that there is neither a second term nor a y, as in all but the second derivatives.
template <class T, bool kPacked, bool kPlain>
__global__ void __launch_bounds__(kThreads) BlendPiece(const __grid_constant__ Blend blend) {
  using A = Compute<T>;
  using Values = typename Walker<T, kPacked>::Values;
  const Walker<T, kPacked> walker(blend.sweep);
  const auto activation = blend.activation.As<A>();
  const Values first_scale = walker.Scales(blend.first_scale);
  const Values second_scale = kPlain ? Values{} : walker.Scales(blend.second_scale);
  const Values b = walker.Biases(blend.offsets);
  walker.Walk([&](const int64_t(&pixels)[kPixelsInFlight]) {
    Pack<T> first[kPixelsInFlight];
    Pack<T> second[kPixelsInFlight];
    Pack<T> y[kPixelsInFlight];
    A noise[kPixelsInFlight];
#pragma unroll
    for (int p = 0; p < kPixelsInFlight; ++p) {
      first[p] = walker.Load(blend.first, pixels[p]);
      if constexpr (!kPlain) {
        second[p] = walker.Load(blend.second, pixels[p]);
        y[p] = walker.Load(blend.y, pixels[p]);
      }
      noise[p] = walker.Has(pixels[p]) ? blend.offsets.Noise<A>(walker.image(), pixels[p]) : 0;
    }
#pragma unroll
    for (int p = 0; p < kPixelsInFlight; ++p) {
      Values result;
#pragma unroll
      for (int i = 0; i < Pack<T>::kSize; ++i) {
        A z = Widen(first[p].at[i]) * first_scale.at[i];
        if constexpr (!kPlain) z += Widen(second[p].at[i]) * second_scale.at[i];
        z = z + noise[p] + b.at[i];
        result.at[i] = kPlain ? Blend::Activated(activation, z)
                              : blend.Result(activation, z, Widen(y[p].at[i]));
      }
      walker.Store(blend.result, pixels[p], result);
    }
  });
}

template <class T, bool kPacked>
__global__ void __launch_bounds__(kThreads, tuning::kFewestBlocks)
    SpreadPiece(const __grid_constant__ Spread spread) {
  using A = Compute<T>;
  using Values = typename Walker<T, kPacked>::Values;
  const Walker<T, kPacked> walker(spread.sweep);
  const auto activation = spread.activation.As<A>();
  const Values scale = walker.Scales(spread.scale);
  const Values b = walker.Biases(spread.offsets);
  Values totals = {};
  Values products = {};
  walker.Walk([&](const int64_t(&pixels)[kPixelsInFlight]) {
    Pack<T> gradient[kPixelsInFlight];
    Pack<T> y[kPixelsInFlight];
    Pack<T> other[kPixelsInFlight];
    A noise[kPixelsInFlight];
#pragma unroll
    for (int p = 0; p < kPixelsInFlight; ++p) {
      gradient[p] = walker.Load(spread.gradient, pixels[p]);
      y[p] = walker.Load(spread.y, pixels[p]);
      other[p] = walker.Load(spread.other, pixels[p]);
      noise[p] = walker.Has(pixels[p]) ? spread.offsets.Noise<A>(walker.image(), pixels[p]) : 0;
    }
#pragma unroll
    for (int p = 0; p < kPixelsInFlight; ++p) {
      Values result;
      Values echo;
      A pixel_total = 0;
#pragma unroll
      for (int i = 0; i < Pack<T>::kSize; ++i) {
        const A dy = Widen(gradient[p].at[i]);
        const A dz = Spread::Dz(activation, dy, Widen(y[p].at[i]));
        result.at[i] = dz * scale.at[i];
        echo.at[i] = Widen(other[p].at[i]) * scale.at[i];
        pixel_total += dz;
        totals.at[i] += dz;
        products.at[i] +=
            spread.Product(dy, dz, Widen(y[p].at[i]), Widen(other[p].at[i]), noise[p] + b.at[i]);
      }
      walker.Store(spread.result, pixels[p], result);
      walker.Store(spread.echo, pixels[p], echo);
      walker.StorePixelSum(spread.pixel_totals, pixels[p], pixel_total);
    }
  });
  walker.StoreSums(spread.totals, totals);
  walker.StoreSums(spread.products, products);
}

template <class T>
bool AllMoveInPacks(std::initializer_list<Image> images) {
  return std::ranges::all_of(
      images, [](const Image& image) { return image.data == nullptr || MovesInPacks<T>(image); });
}

}  // namespace

void Run(const Blend& blend, cudaStream_t stream) {
  if (blend.sweep.pieces() == 0) return;
  VisitType(blend.sweep.dtype, [&]<class T>() {
    const bool is_packed = AllMoveInPacks<T>({blend.result, blend.first, blend.second, blend.y});
    const bool is_plain = blend.second.data == nullptr && blend.y.data == nullptr;
    const auto plain = is_packed ? BlendPiece<T, true, true> : BlendPiece<T, false, true>;
    const auto full = is_packed ? BlendPiece<T, true, false> : BlendPiece<T, false, false>;
    Launch(is_plain ? plain : full, {ExactBlocks(blend.sweep.pieces()), kThreads}, stream, blend);
  });
}

void Run(const Spread& spread, cudaStream_t stream) {
  if (spread.sweep.pieces() == 0) return;
  VisitType(spread.sweep.dtype, [&]<class T>() {
    const bool is_packed =
        AllMoveInPacks<T>({spread.result, spread.echo, spread.gradient, spread.y, spread.other});
    Launch(is_packed ? SpreadPiece<T, true> : SpreadPiece<T, false>,
           {ExactBlocks(spread.sweep.pieces()), kThreads}, stream, spread);
  });
}

}  // namespace outboard::modulated_conv
