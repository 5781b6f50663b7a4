// The passes on the GPU. Memory bounds both, if enough bytes are on their way. So each has forms
// that leave out the images which only second derivatives need, and take more pixels at a step.

#include "kernels/ops/modulated_conv2d/walker.cuh"

namespace outboard::modulated_conv {
namespace {

template <class T, bool kPacked, bool kIsLean>
using WalkerFor = Walker<T, kPacked, tuning::kPixelsInFlight / (kIsLean && sizeof(T) < 8 ? 1 : 2)>;

// kPlain says that there is neither a second term nor a y.
template <class T, bool kPacked, bool kPlain>
__global__ void __launch_bounds__(kThreads, kPlain ? tuning::kBlendingBlocks : 1)
    BlendPiece(const __grid_constant__ Blend blend) {
  using A = Compute<T>;
  using Own = WalkerFor<T, kPacked, kPlain>;
  using Values = typename Own::Values;
  using Packs = typename Own::Packs;
  const Own walker(blend.sweep);
  const auto activation = blend.activation.As<A>();
  const Values first_scale = walker.Scales(blend.first_scale);
  const Values second_scale = kPlain ? Values{} : walker.Scales(blend.second_scale);
  const Values b = walker.Biases(blend.offsets);
  walker.Walk([&](int64_t pixel) {
    const Packs first = walker.Load(blend.first, pixel);
    const Packs second = kPlain ? Packs{} : walker.Load(blend.second, pixel);
    const Packs y = kPlain ? Packs{} : walker.Load(blend.y, pixel);
    const auto noise = walker.Noises(blend.offsets, pixel);
    Packs result;
#pragma unroll
    for (int p = 0; p < Own::kPixels; ++p) {
#pragma unroll
      for (int i = 0; i < Own::kSize; ++i) {
        A z = Widen(first.at[p].at[i]) * first_scale.at[i];
        if constexpr (!kPlain) z += Widen(second.at[p].at[i]) * second_scale.at[i];
        z = z + noise.at[p] + b.at[i];
        result.at[p].at[i] =
            static_cast<T>(kPlain ? Blend::Activated(activation, z)
                                  : blend.Result(activation, z, Widen(y.at[p].at[i])));
      }
    }
    walker.Store(blend.result, pixel, result);
  });
}

// Without kHasY there is no y, and without kHasOther there is neither `other` nor an echo.
template <class T, bool kPacked, bool kHasY, bool kHasOther>
__global__ void __launch_bounds__(kThreads, tuning::kSpreadingBlocks)
    SpreadPiece(const __grid_constant__ Spread spread) {
  using A = Compute<T>;
  using Own = WalkerFor<T, kPacked, !(kHasY && kHasOther)>;
  using Values = typename Own::Values;
  using Packs = typename Own::Packs;
  const Own walker(spread.sweep);
  const auto activation = spread.activation.As<A>();
  const Values scale = walker.Scales(spread.scale);
  const Values b = kHasY ? walker.Biases(spread.offsets) : Values{};
  Values totals = {};
  Values products = {};
  walker.Walk([&](int64_t pixel) {
    Packs gradient = walker.Load(spread.gradient, pixel);
    const Packs y = kHasY ? walker.Load(spread.y, pixel) : Packs{};
    Packs other = kHasOther ? walker.Load(spread.other, pixel) : Packs{};
    const auto noise = walker.Noises(kHasY ? spread.offsets : Offsets{}, pixel);
    Pack<A, Own::kPixels> pixel_totals = {};
#pragma unroll
    for (int p = 0; p < Own::kPixels; ++p) {
#pragma unroll
      for (int i = 0; i < Own::kSize; ++i) {
        const A dy = Widen(gradient.at[p].at[i]);
        const A y_value = Widen(y.at[p].at[i]);
        const A other_value = Widen(other.at[p].at[i]);
        const A dz = Spread::Dz(activation, dy, y_value);
        gradient.at[p].at[i] = static_cast<T>(dz * scale.at[i]);
        other.at[p].at[i] = static_cast<T>(other_value * scale.at[i]);
        pixel_totals.at[p] += dz;
        totals.at[i] += dz;
        products.at[i] +=
            Spread::Product(kHasOther, dy, dz, y_value, other_value, noise.at[p] + b.at[i]);
      }
    }
    walker.Store(spread.result, pixel, gradient);
    if constexpr (kHasOther) walker.Store(spread.echo, pixel, other);
    walker.StorePixelSums(spread.pixel_totals, pixel, pixel_totals);
  });
  walker.StoreSums(spread.totals, totals);
  walker.StoreSums(spread.products, products);
}

template <class T, bool kPacked>
auto KernelFor(const Spread& spread) {
  if (spread.other.data == nullptr) return SpreadPiece<T, kPacked, true, false>;
  return spread.y.data == nullptr ? SpreadPiece<T, kPacked, false, true>
                                  : SpreadPiece<T, kPacked, true, true>;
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
    Launch(is_packed ? KernelFor<T, true>(spread) : KernelFor<T, false>(spread),
           {ExactBlocks(spread.sweep.pieces()), kThreads}, stream, spread);
  });
}

}  // namespace outboard::modulated_conv
