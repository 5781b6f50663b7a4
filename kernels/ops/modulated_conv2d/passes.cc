// The passes on the host, where images are float32 or float64 and have no channels of zeros.

#include "kernels/ops/modulated_conv2d/passes.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/thread_pool.h"
#include "kernels/cuda/card.h"
#include "kernels/ops/modulated_conv2d/tuning.h"

namespace outboard::modulated_conv {
namespace {

constexpr int64_t kHostRunPixels = 256, kHostBandChannels = 256;

// One piece of a sweep, and its access to the tensors.
template <class A>
struct Piece {
  Piece(const Sweep& sweep, int64_t index)
      : sweep(sweep),
        band(index % sweep.bands),
        run(index / sweep.bands % sweep.runs),
        n(index / sweep.bands / sweep.runs),
        first_pixel(run * sweep.run_pixels),
        end_pixel(std::min(first_pixel + sweep.run_pixels, sweep.pixels)),
        first_channel(band * sweep.band_channels),
        end_channel(std::min(first_channel + sweep.band_channels, sweep.channels)) {}

  A& At(const Image& image, int64_t c, int64_t pixel) const {
    return static_cast<A*>(image.data)[n * image.channels * sweep.pixels +
                                       c * image.channel_stride + pixel * image.pixel_stride];
  }
  A Load(const Image& image, int64_t c, int64_t pixel) const {
    return image.data != nullptr ? At(image, c, pixel) : 0;
  }
  void Store(const Image& image, int64_t c, int64_t pixel, A value) const {
    if (image.data != nullptr) At(image, c, pixel) = value;
  }
  A Scale(const void* scales, int64_t c) const {
    return scales != nullptr ? static_cast<const A*>(scales)[n * sweep.channels + c] : 1;
  }
  static A Bias(const Offsets& offsets, int64_t c) {
    return offsets.b != nullptr ? static_cast<const A*>(offsets.b)[c] : 0;
  }
  void StoreSum(void* sums, int64_t c, double sum) const {
    if (sums != nullptr)
      static_cast<A*>(sums)[(n * sweep.channels + c) * sweep.runs + run] = static_cast<A>(sum);
  }

  const Sweep& sweep;
  int64_t band, run, n;
  int64_t first_pixel, end_pixel, first_channel, end_channel;
};

template <class A>
void RunPiece(const Blend& blend, const Piece<A>& piece) {
  const auto activation = blend.activation.As<A>();
  for (int64_t p = piece.first_pixel; p < piece.end_pixel; ++p) {
    const A noise = blend.offsets.Noise<A>(piece.n, p);
    for (int64_t c = piece.first_channel; c < piece.end_channel; ++c) {
      const A z = piece.Load(blend.first, c, p) * piece.Scale(blend.first_scale, c) +
                  piece.Load(blend.second, c, p) * piece.Scale(blend.second_scale, c) + noise +
                  piece.Bias(blend.offsets, c);
      piece.Store(blend.result, c, p, blend.Result(activation, z, piece.Load(blend.y, c, p)));
    }
  }
}

template <class A>
void RunPiece(const Spread& spread, const Piece<A>& piece) {
  const auto activation = spread.activation.As<A>();
  const Sweep& sweep = spread.sweep;
  std::array<double, kHostBandChannels> totals = {};
  std::array<double, kHostBandChannels> products = {};
  for (int64_t p = piece.first_pixel; p < piece.end_pixel; ++p) {
    const A noise = spread.offsets.Noise<A>(piece.n, p);
    double pixel_total = 0;
    for (int64_t c = piece.first_channel; c < piece.end_channel; ++c) {
      const A dy = piece.Load(spread.gradient, c, p);
      const A y = piece.Load(spread.y, c, p);
      const A other = piece.Load(spread.other, c, p);
      const A dz = Spread::Dz(activation, dy, y);
      piece.Store(spread.result, c, p, dz * piece.Scale(spread.scale, c));
      piece.Store(spread.echo, c, p, other * piece.Scale(spread.scale, c));
      pixel_total += dz;
      totals[c - piece.first_channel] += dz;
      products[c - piece.first_channel] += Spread::Product(
          spread.other.data != nullptr, dy, dz, y, other, noise + piece.Bias(spread.offsets, c));
    }
    if (spread.pixel_totals != nullptr) {
      static_cast<A*>(
          spread.pixel_totals)[(piece.band * sweep.batch + piece.n) * sweep.pixels + p] =
          static_cast<A>(pixel_total);
    }
  }
  for (int64_t c = piece.first_channel; c < piece.end_channel; ++c) {
    piece.StoreSum(spread.totals, c, totals[c - piece.first_channel]);
    piece.StoreSum(spread.products, c, products[c - piece.first_channel]);
  }
}

template <class Pass>
void RunPieces(const Pass& pass, ThreadPool& pool) {
  const Sweep& sweep = pass.sweep;
  const auto cost = static_cast<double>(8 * std::min(sweep.run_pixels, sweep.pixels) *
                                        std::min(sweep.band_channels, sweep.channels));
  pool.ParallelFor(sweep.pieces(), cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      sweep.dtype == DType::kFloat64 ? RunPiece(pass, Piece<double>(sweep, index))
                                     : RunPiece(pass, Piece<float>(sweep, index));
    }
  });
}

// See walker.cuh for what a block does with its piece.
void CutForBlocks(Sweep& sweep, int64_t widest, bool any_planar) {
  const auto power_of_two = [](int64_t least) {
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
  };
  const int64_t pack = 16 / SizeOf(sweep.dtype);
  const int64_t most_across = std::min<int64_t>(power_of_two(CeilDiv(widest, pack)), 32);
  // A small image would leave threads without a pixel.
  const int64_t with_planes = std::max<int64_t>(
      tuning::kAcrossWithPlanes,
      tuning::kThreads / power_of_two(CeilDiv<int64_t>(sweep.pixels, tuning::kPixelsInFlight)));
  const int64_t across = any_planar ? std::min(with_planes, most_across) : most_across;
  sweep.band_channels = across * pack;
  sweep.bands = CeilDiv(widest, sweep.band_channels);
  const int64_t step_pixels = tuning::kThreads / across * tuning::kPixelsInFlight;
  const int64_t all_steps = sweep.batch * sweep.bands * CeilDiv(sweep.pixels, step_pixels);
  const int64_t enough = tuning::kEnoughBlocks * CurrentCard().processors;
  sweep.run_pixels =
      step_pixels *
      std::clamp<int64_t>(all_steps / enough, 1, tuning::kMostPixels / tuning::kPixelsInFlight);
}

}  // namespace

Sweep SweepOf(bool on_gpu, DType dtype, const Dims& shape, int64_t widest, bool any_planar) {
  Sweep sweep{.dtype = dtype,
              .batch = shape[0],
              .pixels = shape[2] * shape[3],
              .channels = shape[1],
              .run_pixels = kHostRunPixels,
              .band_channels = kHostBandChannels,
              .bands = CeilDiv(shape[1], kHostBandChannels)};
  if (on_gpu) CutForBlocks(sweep, widest, any_planar);
  sweep.runs = CeilDiv(sweep.pixels, sweep.run_pixels);
  return sweep;
}

void Run(const Blend& blend, ThreadPool& pool) { RunPieces(blend, pool); }

void Run(const Spread& spread, ThreadPool& pool) { RunPieces(spread, pool); }

}  // namespace outboard::modulated_conv
