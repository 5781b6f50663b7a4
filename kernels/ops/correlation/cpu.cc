// The inputs come channels-last, so strides and dilations change only addresses. The results are
// planes, so a few pixels of a row are finished together, and then written a cache line at a time.

#include <algorithm>
#include <vector>

#include "kernels/cpu/rows.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/ops/correlation/correlation.h"
#include "kernels/ops/correlation/cpu_channels.h"
#include "kernels/ops/correlation/tuning.h"

namespace outboard::correlation {
namespace {

using tuning::kChannelsPerBlock;
using tuning::kColumnsPerBlock;

// Some neighbours in a row, of pixels or of points.
struct Block {
  int64_t image;
  int row, column, columns;
};

// Calls `visit(block, scratch)` all over planes of that size. `cost` is that of one column.
template <class A, class Visit>
void ForEachBlock(ThreadPool& pool, int64_t images, int rows, int columns, double cost,
                  int scratch_per_column, Visit visit) {
  const int per_row = CeilDiv(columns, kColumnsPerBlock);
  const int widest = std::min(columns, kColumnsPerBlock);
  pool.ParallelFor(images * rows * per_row, cost * widest, [&](int64_t begin, int64_t end) {
    std::vector<A> scratch(static_cast<size_t>(widest) * scratch_per_column);
    for (int64_t index = begin; index < end; ++index) {
      const auto column = static_cast<int>(index % per_row * kColumnsPerBlock);
      visit(Block{index / per_row / rows, static_cast<int>(index / per_row % rows), column,
                  std::min(kColumnsPerBlock, columns - column)},
            scratch.data());
    }
  });
}

// Writes from[column, plane] into the planes.
template <class To, class A>
void WritePlanes(const A* from, int columns, int planes, To* to, int64_t plane_size) {
  for (int plane = 0; plane < planes; ++plane) {
    A line[kColumnsPerBlock];
    for (int i = 0; i < columns; ++i) line[i] = from[i * planes + plane];
    if constexpr (sizeof(To) == 2) {
      NarrowRow(line, to + plane * plane_size, columns);
    } else {
      std::copy_n(line, columns, to + plane * plane_size);
    }
  }
}

template <class A>
const A* PixelAt(const Shape& shape, const A* tensor, int64_t image, int64_t row, int column) {
  return tensor + (image * shape.pixels() + row * shape.across.size + column) * shape.channels;
}

template <class To, class A>
void MultiplyBlock(const Shape& shape, const A* a, const A* b, const Block& block, A* scratch,
                   To* products) {
  const Axis& across = shape.across;
  const int row = shape.down.PixelOf(block.row);
  Range shifts[kColumnsPerBlock] = {};
  for (int i = 0; i < block.columns; ++i) {
    const int column = across.PixelOf(block.column + i);
    if (shape.down.image().Has(row) && across.image().Has(column))
      shifts[i] =
          across.image().Select(column + across.OffsetOf(0), across.patch_step, across.patch);
  }
  for (int shift = 0; shift < shape.down.patch; ++shift) {
    Checkpoint::Pass((shape.channels + 1) * block.columns * across.patch);
    std::fill_n(scratch, block.columns * across.patch, 0);
    const int other_row = row + shape.down.OffsetOf(shift);
    for (int i = 0; i < block.columns && shape.down.image().Has(other_row); ++i) {
      if (shifts[i].count() == 0) continue;
      const int column = across.PixelOf(block.column + i);
      const A* first =
          PixelAt(shape, b, block.image, other_row, column + across.OffsetOf(shifts[i].begin));
      MultiplyPixels(PixelAt(shape, a, block.image, row, column),
                     {first, across.patch_step * shape.channels, shifts[i].count()}, shape.channels,
                     scratch + int64_t{i} * across.patch + shifts[i].begin);
    }
    const int64_t plane = (block.image * shape.down.patch + shift) * across.patch;
    WritePlanes(
        scratch, block.columns, across.patch,
        products + plane * shape.points() + int64_t{block.row} * across.points + block.column,
        shape.points());
  }
}

template <class To, class A>
void Multiply(const Shape& shape, const A* a, const A* b, To* products, ThreadPool& pool) {
  const double cost =
      static_cast<double>(shape.shifts()) * (static_cast<double>(shape.channels) / 8 + 4);
  ForEachBlock<A>(pool, shape.images, shape.down.points, shape.across.points, cost,
                  shape.across.patch, [&](const Block& block, A* scratch) {
                    MultiplyBlock(shape, a, b, block, scratch, products);
                  });
}

// `slot` names the input whose gradient it is.
template <class T, class A>
void GatherBlock(const Shape& shape, int slot, const A* other, const A* weights, const Block& block,
                 A* scratch, T* gradient) {
  const Axis& across = shape.across;
  const Terms rows = shape.down.TermsInImage(slot == kB, block.row);
  Terms columns[kColumnsPerBlock];
  for (int i = 0; i < block.columns; ++i)
    columns[i] = across.TermsInImage(slot == kB, block.column + i);
  const int64_t points = shape.points();
  for (int64_t channel = 0; channel < shape.channels; channel += kChannelsPerBlock) {
    const auto count =
        static_cast<int>(std::min<int64_t>(kChannelsPerBlock, shape.channels - channel));
    Checkpoint::Pass(int64_t{count} * block.columns);
    std::fill_n(scratch, block.columns * count, 0);
    for (int term = 0; term < rows.count; ++term) {
      Checkpoint::Pass(int64_t{count} * block.columns * across.patch);
      const int64_t plane = (block.image * shape.down.patch + rows.shift[term]) * across.patch;
      const A* of_row = weights + plane * points + int64_t{rows.point[term]} * across.points;
      for (int i = 0; i < block.columns; ++i) {
        const auto& [terms, source, shift, point] = columns[i];
        if (terms == 0) continue;
        const A* first = PixelAt(shape, other, block.image, rows.source[term], source.start);
        AddWeightedPixels(of_row + shift.start * points + point.start,
                          shift.step * points + point.step,
                          {first + channel, source.step * shape.channels, terms}, count,
                          scratch + int64_t{i} * count);
      }
    }
    WritePlanes(scratch, block.columns, count,
                gradient + (block.image * shape.channels + channel) * shape.pixels() +
                    int64_t{block.row} * across.size + block.column,
                shape.pixels());
  }
}

// Makes y of the products, or their gradient of dy: first down the rows, and then along one.
template <class To, class A>
void SumWindows(const Plan& plan, const A* from, To* to, ThreadPool& pool) {
  const WindowedAxis down{plan.down, plan.is_gradient};
  const WindowedAxis across{plan.across, plan.is_gradient};
  std::vector<Window> windows = Zeros<Window>(across.results());
  InPieces(across.results(), plan.across.window, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) windows[i] = across.WindowOf(static_cast<int>(i));
  });
  const int64_t rows = plan.images * plan.shifts() * down.results();
  const double cost = (1.0 + across.sources()) * plan.down.window +
                      static_cast<double>(across.results()) * plan.across.window;
  pool.ParallelForInLongRanges(rows, cost, [&](int64_t begin, int64_t end) {
    std::vector<A> line = Zeros<A>(across.sources());
    for (int64_t row = begin; row < end; ++row) {
      const Window window = down.WindowOf(static_cast<int>(row % down.results()));
      const A* plane = from + row / down.results() * down.sources() * across.sources();
      Checkpoint::Pass(static_cast<int64_t>(cost));
      InPieces(across.sources(), plan.down.window, [&](int64_t first, int64_t last) {
        std::fill(line.begin() + first, line.begin() + last, 0);
        for (int k = 0; k < window.count; ++k) {
          const A* added = plane + int64_t{window.indices[k]} * across.sources();
          for (int64_t i = first; i < last; ++i) line[i] += added[i];
        }
      });
      InPieces(across.results(), plan.across.window, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) {
          A sum = 0;
          for (int k = 0; k < windows[i].count; ++k) sum += line[windows[i].indices[k]];
          to[row * across.results() + i] = static_cast<To>(sum);
        }
      });
    }
  });
}

}  // namespace

void Family::RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool) {
  VisitType(plan.dtype, [&]<class T>() {
    using A = Compute<T>;
    const A* a = buffers.Input<A>(kA);
    const A* b = buffers.Input<A>(kB);
    A* products = reinterpret_cast<A*>(buffers.workspace);
    if (!plan.is_gradient) {
      if (!plan.has_windows()) return Multiply(plan, a, b, buffers.Output<T>(kY), pool);
      Multiply(plan, a, b, products, pool);
      return SumWindows(plan, products, buffers.Output<T>(kY), pool);
    }
    if (plan.has_windows()) SumWindows(plan, buffers.Input<A>(kDy), products, pool);
    const A* weights = plan.has_windows() ? products : buffers.Input<A>(kDy);
    const double cost =
        static_cast<double>(plan.channels) * (static_cast<double>(plan.shifts()) / 8 + 1);
    const auto channels = static_cast<int>(std::min<int64_t>(plan.channels, kChannelsPerBlock));
    for (const int slot : {kA, kB}) {
      T* gradient = buffers.Output<T>(slot);
      if (gradient == nullptr) continue;
      ForEachBlock<A>(pool, plan.images, plan.down.size, plan.across.size, cost, channels,
                      [&](const Block& block, A* scratch) {
                        GatherBlock(plan, slot, slot == kA ? b : a, weights, block, scratch,
                                    gradient);
                      });
    }
  });
}

}  // namespace outboard::correlation
