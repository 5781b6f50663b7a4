// The gradients for a and b, in one launch. Each is a sum of pixels of the other input, weighted by
// the products' gradient. A thread keeps kRows rows by kChannels channels of one column in
// registers. Its rows are a period apart, so they have the same sources, one step later each:
//
//   source row   0   1   2   3   4   5
//   row 0        t0  t1  t2  t3               t: the terms of a row
//   row 1            t0  t1  t2  t3
//   row 2                t0  t1  t2  t3
//
// It walks down the source rows, and along each. A pixel that it loads serves all its rows, and a
// weight all its channels. The first-level cache bounds the kernel, as it does the products'.
#pragma once

#include "kernels/cuda/address.cuh"
#include "kernels/ops/correlation/work.cuh"

namespace outboard::correlation {

// Weight is the type of the products' gradient.
template <class T, class Weight>
struct GradientsJob {
  Shape shape;
  Work work;       // Its parts are the groups of channels.
  int first_slot;  // The grid's second axis counts from it.
  const T *a, *b;
  T *da, *db;
  const Weight* weights;
};

// Where the terms of one source row are.
template <class T, class Weight, int kChannels>
struct SourceRow {
  int count;
  const T* planes[kChannels];
  Sequence pixels;        // In each plane.
  const Weight* weights;  // The first term's, for the thread's first row.
  int64_t to_next_term, to_next_row;
  Range rows;  // Those of the thread that have these terms.
};

template <class T, class Weight, class Sum, int kRows, int kChannels>
__device__ __forceinline__ void AddSourceRow(const SourceRow<T, Weight, kChannels>& row,
                                             Sum (&sums)[kRows][kChannels]) {
  const Weight* weight = row.weights;
  OUTBOARD_UNROLL_BY(tuning::kShiftsInFlight)
  for (int term = 0; term < row.count; ++term, weight += row.to_next_term) {
    Sum weights[kRows];
    Sum sources[kChannels];
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      weights[i] = Widen(row.rows.Has(i) ? __ldg(weight + i * row.to_next_row) : Weight{});
#pragma unroll
    for (int c = 0; c < kChannels; ++c)
      sources[c] = Widen(__ldg(At(row.planes[c], row.pixels[term])));
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        if (row.rows.Has(i)) sums[i][c] += weights[i] * sources[c];  // A zero would spread a NaN.
      }
    }
  }
}

template <class T, class Weight, class Sum, int kRows, int kChannels>
__device__ __forceinline__ void AddTerms(const GradientsJob<T, Weight>& job, const Assignment& own,
                                         bool of_b, Sum (&sums)[kRows][kChannels]) {
  const Shape& shape = job.shape;
  const Axis& down = shape.down;
  const Terms columns = shape.across.TermsInImage(of_b, own.column);
  if (columns.count == 0) return;
  SourceRow<T, Weight, kChannels> row;
  row.count = columns.count;
  row.to_next_term = int64_t{columns.shift.step} * shape.points() + columns.point.step;
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    const int64_t channel = min(own.part * kChannels + c, shape.channels - 1);
    row.planes[c] =
        (of_b ? job.a : job.b) + (own.image * shape.channels + channel) * shape.pixels();
  }
  const Range rows = (of_b ? down.image() : down.covered()).Select(own.row, down.period, kRows);
  const int64_t per_shift = int64_t{shape.across.patch} * shape.points();
  const int64_t first_weight = own.image * down.patch * per_shift +
                               int64_t{columns.shift.start} * shape.points() + columns.point.start;
  // Only shifts that are a period apart share their sources. For db, no others meet a point.
  const int shift_step = down.shifts_per_period();
  for (int phase = 0; phase < (of_b ? 1 : min(shift_step, down.patch)); ++phase) {
    const Terms terms = of_b ? down.TermsOfB(own.row) : down.TermsOfA(own.row, phase, shift_step);
    if (terms.count == 0) return;
    const Range sources = (of_b ? down.covered() : down.image())
                              .Select(terms.source.start, down.period, terms.count + kRows - 1);
    // The next row is a period of points further, and has this source as an earlier term.
    row.to_next_row = int64_t{down.points_per_period() - terms.point.step} * shape.across.points -
                      terms.shift.step * per_shift;
    for (int i = sources.begin + own.slice; i < sources.end; i += job.work.slices()) {
      row.rows = {max(rows.begin, i - terms.count + 1), min(rows.end, i + 1)};
      row.pixels = {terms.source[i] * shape.across.size + columns.source.start,
                    columns.source.step};
      row.weights = job.weights + (first_weight + terms.shift[i] * per_shift +
                                   int64_t{terms.point[i]} * shape.across.points);
      AddSourceRow(row, sums);
    }
  }
}

template <class T, class Weight, class Sum, int kRows, int kChannels>
__global__ void __launch_bounds__(tuning::kThreads, sizeof(Sum) == 4 ? 2 : 1)
    GatherTiles(const __grid_constant__ GradientsJob<T, Weight> job) {
  const Shape& shape = job.shape;
  const Assignment own = job.work.OfThisThread();
  const bool of_b = job.first_slot + blockIdx.y == kB;
  Sum sums[kRows][kChannels] = {};
  if (own.exists) AddTerms(job, own, of_b, sums);

  const int64_t channel = own.part * kChannels;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    job.work.AddSlices(sums[i]);
    const int row = own.row + i * shape.down.period;
    if (!own.exists || own.slice != 0 || row >= shape.down.size) continue;
    T* first = (of_b ? job.db : job.da) + (own.image * shape.channels + channel) * shape.pixels() +
               row * shape.across.size + own.column;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      if (channel + c < shape.channels)
        first[int64_t{c} * shape.pixels()] = Convert<T>(static_cast<Compute<T>>(sums[i][c]));
    }
  }
}

template <class T, class Weight, class Sum, int kRows, int kChannels>
void LaunchGradients(const Plan& plan, const Buffers& buffers, const Weight* weights,
                     cudaStream_t stream) {
  const Axis& down = plan.down;
  const int source_rows = CeilDiv(down.patch, down.shifts_per_period()) + kRows - 1;
  const Work work(plan, Hands(down.size, kRows, down.period), plan.across.size,
                  CeilDiv(plan.channels, kChannels), source_rows / tuning::kFewestRowsPerSlice);
  T* da = buffers.Output<T>(kA);
  T* db = buffers.Output<T>(kB);
  const dim3 blocks(work.blocks(), da != nullptr && db != nullptr ? 2 : 1);
  Launch(GatherTiles<T, Weight, Sum, kRows, kChannels>, {blocks, tuning::kThreads}, stream,
         {plan, work, da != nullptr ? kA : kB, buffers.Input<T>(kA), buffers.Input<T>(kB), da, db,
          weights});
}

template <class T, class Weight>
void Gather(const Plan& plan, const Buffers& buffers, const Weight* weights, cudaStream_t stream) {
  if (plan.shifts() > tuning::kLongestTiledSum)
    return LaunchGradients<T, Weight, double, 1, 1>(plan, buffers, weights, stream);
  LaunchGradients<T, Weight, Compute<T>, tuning::kGradientRows, tuning::kGradientChannels>(
      plan, buffers, weights, stream);
}

}  // namespace outboard::correlation
