// A row of the columns is [taps, channels] here, so each tap of each group is one matrix product.
// A thread owns what it adds to, and so the sums have the same bits on every run: it takes some
// pixels, or for dinput some channels of one image, or for dweight some channels of one tap.

#include "kernels/cpu/copy.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/ops/deform_conv2d/cpu_rows.h"
#include "kernels/ops/deform_conv2d/tuning.h"
#include "kernels/ops/resampled_conv/matrix_product.h"

namespace outboard::deform_conv {
namespace {

using resampled_conv::Accumulate;
using tuning::kCpuTile;

constexpr int64_t kLineChannels = 16;  // Threads that add to one image keep to whole cache lines.

template <class A>
void Clear(A* values, int64_t count) {
  InPieces(count, 1, [&](int64_t from, int64_t to) { std::fill(values + from, values + to, 0); });
}

template <class Visit>
void ForTiles(Slab slab, Visit visit) {
  for (int64_t i = 0; i < slab.count; i += kCpuTile)
    visit(Slab{slab.first + i, std::min(kCpuTile, slab.count - i)});
}

template <class T>
class Convolution {
 public:
  using A = Compute<T>;

  Convolution(const Plan& plan, const Buffers& buffers, ThreadPool& pool)
      : plan_(plan),
        g_(plan.geometry),
        buffers_(buffers),
        pool_(pool),
        sampler_(plan, buffers),
        row_(g_.taps() * g_.channels),
        matrix_(g_.group_inputs * g_.group_outputs) {
    if (plan.ReadsInput()) input_ = Arranged(kInput, plan.layouts[kInput], plan.input);
    if (plan.ReadsWeight()) weight_ = Arranged(kWeight, plan.grouped_weight, plan.weight);
    if (plan.is_gradient) dy_ = Arranged(kDy, plan.grouped_dy, plan.dy);
  }

  void Forward() const {
    const int64_t tile = plan_.slab_pixels;
    const auto body = [&](int64_t begin, int64_t end) {
      std::vector<A> columns = Zeros<A>(tile * row_);
      std::vector<A> sums = Zeros<A>(tile * g_.outputs());
      for (int64_t first = begin * tile; first < end * tile; first += tile) {
        const Slab slab{first, std::min(tile, g_.pixels() - first)};
        Gather(slab, columns.data());
        Clear(sums.data(), std::ssize(sums));
        ForMatrices([&](int64_t group, int64_t tap) {
          Accumulate<A>({slab.count, g_.group_outputs, g_.group_inputs,
                         columns.data() + ColumnOf(group, tap), row_, 1,
                         weight_ + (group * g_.taps() + tap) * matrix_, g_.group_outputs,
                         sums.data() + group * g_.group_outputs, g_.outputs()});
        });
        WriteResult(slab, sums.data());
      }
    };
    pool_.ParallelForInLongRanges(CeilDiv(g_.pixels(), tile), CostOf(tile), body);
  }

  void Backward() const {
    A* columns = At<A>(plan_.columns);
    if (plan_.wants[kInput]) Clear(At<A>(plan_.dinput), plan_.dinput.spec.elements());
    if (plan_.wants[kWeight]) Clear(At<double>(plan_.dweight), plan_.dweight.spec.elements());
    plan_.ForSlabs([&](Slab slab) {
      const auto in_tiles = [&](auto step) {
        pool_.ParallelFor(CeilDiv(slab.count, kCpuTile), CostOf(kCpuTile),
                          [&](int64_t begin, int64_t end) {
                            for (int64_t i = begin * kCpuTile; i < end * kCpuTile; i += kCpuTile) {
                              const Slab tile{slab.first + i, std::min(kCpuTile, slab.count - i)};
                              step(tile, columns + i * row_);
                            }
                          });
      };
      if (plan_.WantsColumnGradient()) in_tiles([&](Slab tile, A* rows) { PullBack(tile, rows); });
      if (plan_.wants[kInput]) Scatter(slab, columns);
      if (plan_.ReadsInput()) in_tiles([&](Slab tile, A* rows) { Gather(tile, rows); });
      if (plan_.wants[kWeight]) AddToWeights(slab, columns);
    });
    if (plan_.wants[kInput]) CopyOut(kInput, plan_.layouts[kInput], plan_.dinput);
    if (plan_.wants[kWeight]) CopyOut(kWeight, plan_.grouped_weight, plan_.dweight);
    if (plan_.wants[kBias]) AddUpBias();
  }

 private:
  template <class Value>
  Value* At(const Scratch& scratch) const {
    return reinterpret_cast<Value*>(scratch.In(buffers_).data);
  }

  const A* Arranged(int slot, const TensorSpec& given, const Scratch& scratch) const {
    if (given.SameLayout(scratch.spec)) return buffers_.Input<A>(slot);
    Copy({given, static_cast<std::byte*>(buffers_.inputs[slot])}, scratch.In(buffers_), pool_);
    return At<A>(scratch);
  }

  void CopyOut(int slot, const TensorSpec& wanted, const Scratch& scratch) const {
    Copy(scratch.In(buffers_), {wanted, buffers_.Output<std::byte>(slot)}, pool_);
  }

  double CostOf(int64_t pixels) const {
    return static_cast<double>(pixels * row_) * (2 + static_cast<double>(g_.group_outputs) / 8);
  }

  int64_t ColumnOf(int64_t group, int64_t tap) const {
    return tap * g_.channels + group * g_.group_inputs;
  }

  template <class Visit>
  void ForMatrices(Visit visit) const {
    for (int64_t group = 0; group < g_.groups; ++group) {
      for (int64_t tap = 0; tap < g_.taps(); ++tap) {
        Checkpoint::Pass(kCpuTile * matrix_);
        visit(group, tap);
      }
    }
  }

  std::array<Pixel, kCpuTile> PixelsOf(Slab tile) const {
    std::array<Pixel, kCpuTile> pixels = {};
    for (int64_t i = 0; i < tile.count; ++i) {
      const int64_t index = (tile.first + i) % g_.image_pixels();
      pixels[i] = {(tile.first + i) / g_.image_pixels(), index, index / g_.x.outputs,
                   index % g_.x.outputs};
    }
    return pixels;
  }

  // Visits the tile's samples that have channels in [begin, end), with the corners and the place in
  // the tile's columns of the first of those, and their count.
  template <class Value, class Visit>
  void ForSamples(Slab tile, Value* image, int64_t begin, int64_t end, Visit visit) const {
    const std::array pixels = PixelsOf(tile);
    for (int64_t channel = begin, count = 0; channel < end; channel += count) {
      const int64_t group = channel / g_.point_channels;
      count = std::min(end, (group + 1) * g_.point_channels) - channel;
      for (int64_t tap = 0; tap < g_.taps(); ++tap) {
        const int64_t point = group * g_.taps() + tap;
        const auto tap_y = static_cast<int>(tap / g_.x.taps);
        const auto tap_x = static_cast<int>(tap % g_.x.taps);
        Checkpoint::Pass(tile.count * (count + kLineChannels));
        for (int64_t i = 0; i < tile.count; ++i) {
          const auto sample = sampler_.Locate(pixels[i], point, tap_y, tap_x);
          Value* corners[4] = {};
          for (int c = 0; c < 4; ++c) {
            if (sample.Has(c)) corners[c] = image + (sample.first + sampler_.StepTo(c) + channel);
          }
          visit(pixels[i], point, sample, corners, i * row_ + tap * g_.channels + channel, count);
        }
      }
    }
  }

  // Writes the columns. If they hold their gradient, that gives doffset and dmask first.
  void Gather(Slab tile, A* columns) const {
    ForSamples(tile, input_, 0, g_.channels,
               [&](const Pixel& pixel, int64_t point, const auto& sample, const A* const* corners,
                   int64_t at, int64_t count) {
                 if (!plan_.WantsSlopes())
                   return rows_.gather(sample, corners, columns + at, count);
                 sampler_.WriteGradients(pixel, point, sample.mask,
                                         rows_.differentiate(sample, corners, columns + at, count));
               });
  }

  void WriteResult(Slab tile, const A* sums) const {
    const std::array pixels = PixelsOf(tile);
    const Strides strides = Strides::Of(plan_.layouts[kDy]);
    const Companion<T> bias = BiasAt<T>(plan_, buffers_.inputs[kBias]);
    for (int64_t output = 0; output < g_.outputs(); ++output) {
      const A shift = bias ? bias[output] : 0;
      for (int64_t i = 0; i < tile.count; ++i) {
        buffers_.Output<T>(0)[strides.At(pixels[i].image, output, pixels[i].index)] =
            static_cast<T>(sums[i * g_.outputs() + output] + shift);
      }
    }
  }

  // Writes the columns' gradient.
  void PullBack(Slab tile, A* columns) const {
    Clear(columns, tile.count * row_);
    ForMatrices([&](int64_t group, int64_t tap) {
      Accumulate<A>({tile.count, g_.group_inputs, g_.group_outputs,
                     dy_ + tile.first * g_.outputs() + group * g_.group_outputs, g_.outputs(), 1,
                     weight_ + group * g_.taps() * matrix_ + tap * g_.group_inputs,
                     plan_.column_pitch, columns + ColumnOf(group, tap), row_});
    });
  }

  void Scatter(Slab slab, const A* gradient) const {
    const int64_t pixels = g_.image_pixels();
    const int64_t last = slab.first + slab.count - 1;
    const int64_t images = last / pixels - slab.first / pixels + 1;
    const int64_t width =
        RoundUp(CeilDiv(g_.channels, CeilDiv<int64_t>(pool_.threads(), images)), kLineChannels);
    const int64_t pieces = CeilDiv(g_.channels, width);
    const auto add_piece = [&](int64_t image, int64_t channel) {
      const int64_t first = std::max(slab.first, image * pixels);
      ForTiles({first, std::min(last + 1, (image + 1) * pixels) - first}, [&](Slab tile) {
        const A* rows = gradient + (tile.first - slab.first) * row_;
        ForSamples(
            tile, At<A>(plan_.dinput), channel, std::min(channel + width, g_.channels),
            [&](const Pixel& /*pixel*/, int64_t /*point*/, const auto& sample, A* const* corners,
                int64_t at, int64_t count) { rows_.scatter(sample, corners, rows + at, count); });
      });
    };
    const double cost =
        static_cast<double>(slab.count * row_) / static_cast<double>(images * pieces);
    pool_.ParallelFor(images * pieces, 2 * cost, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item)
        add_piece(slab.first / pixels + item / pieces, item % pieces * width);
    });
  }

  // A sum over all pixels in three levels: a block of pixels, a slab, and the totals.
  void AddToWeights(Slab slab, const A* columns) const {
    const int64_t tiles = CeilDiv(g_.group_inputs, kCpuTile);
    const int64_t items = g_.groups * g_.taps() * tiles;
    const double cost = CostOf(slab.count) / static_cast<double>(items);
    pool_.ParallelFor(items, cost, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t group = item / tiles / g_.taps();
        const int64_t first = item % tiles * kCpuTile;
        const int64_t count = std::min(kCpuTile, g_.group_inputs - first);
        const A* left = columns + ColumnOf(group, item / tiles % g_.taps()) + first;
        const A* right = dy_ + slab.first * g_.outputs() + group * g_.group_outputs;
        std::vector<A> sums = Zeros<A>(count * g_.group_outputs);
        for (int64_t i = 0; i < slab.count; i += kTermsPerBlock) {
          Checkpoint::Pass(kTermsPerBlock * std::ssize(sums));
          Accumulate<A>({count, g_.group_outputs, std::min(kTermsPerBlock, slab.count - i),
                         left + i * row_, 1, row_, right + i * g_.outputs(), g_.outputs(),
                         sums.data(), g_.group_outputs});
        }
        double* total =
            At<double>(plan_.dweight) + item / tiles * matrix_ + first * g_.group_outputs;
        for (const A sum : sums) *total++ += sum;
      }
    });
  }

  void AddUpBias() const {
    const Companion<T> dbias = BiasAt<T>(plan_, buffers_.outputs[kBias]);
    const auto add_lines = [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * kLineChannels; first < end * kLineChannels;
           first += kLineChannels) {
        const int64_t count = std::min(kLineChannels, g_.outputs() - first);
        std::array<double, kLineChannels> totals = {};
        InPieces(g_.pixels(), count, [&](int64_t from, int64_t to) {
          for (int64_t pixel = from; pixel < to; ++pixel) {
            for (int64_t i = 0; i < count; ++i) totals[i] += dy_[pixel * g_.outputs() + first + i];
          }
        });
        for (int64_t i = 0; i < count; ++i) dbias.Set(first + i, static_cast<A>(totals[i]));
      }
    };
    pool_.ParallelFor(CeilDiv(g_.outputs(), kLineChannels),
                      static_cast<double>((g_.pixels() + 1) * kLineChannels), add_lines);
  }

  const Plan& plan_;
  const Geometry& g_;
  const Buffers& buffers_;
  ThreadPool& pool_;
  Sampler<T> sampler_;
  RowKernels<A> rows_ = RowKernels<A>::Best();
  int64_t row_, matrix_;  // The elements of a row of the columns, and of one tap of one group.
  const A *input_ = nullptr, *weight_ = nullptr, *dy_ = nullptr;
};

}  // namespace

void Family::RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool) {
  VisitType(plan.dtype, [&]<class T>() {
    const Convolution<T> convolution(plan, buffers, pool);
    plan.is_gradient ? convolution.Backward() : convolution.Forward();
  });
}

}  // namespace outboard::deform_conv
