// The products. A thread keeps kRows rows by kShifts vertical shifts in registers, for one column
// and one horizontal shift. Its rows are a period apart, and so are its shifts, so each diagonal of
// the tile reads one pixel of b:
//
//              shift 0   1    2
//   a's row 0       b0   b1   b2
//           1       b1   b2   b3          6 rows by 9 shifts take 20 loads for 54 products
//           2       b2   b3   b4
//
// A pixel outside the image is outside it in every channel. So the loop over the channels tests
// nothing: it reads the nearest pixel inside, and those sums are dropped at the end.
//
// The first-level cache bounds the kernel, since a shifted row straddles two of its lines.
#pragma once

#include "kernels/cuda/address.cuh"
#include "kernels/ops/correlation/work.cuh"

namespace outboard::correlation {

template <class T>
struct ProductsJob {
  Shape shape;
  Work work;  // Its parts are the hands of vertical shifts, each with every horizontal shift.
  Hands shifts;
  const T *a, *b;
  Companion<T> products;
};

// The offsets in a plane of some rows, a period apart. Those outside take the nearest inside.
template <int kCount>
__device__ __forceinline__ void FindRows(const Shape& shape, int row, int column,
                                         int (&offsets)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int inside = min(max(row + i * shape.down.period, 0), shape.down.size - 1);
    offsets[i] = inside * shape.across.size + column;
  }
}

template <class T, class Sum, int kRows, int kShifts>
__global__ void __launch_bounds__(tuning::kThreads, sizeof(Sum) == 4 ? 2 : 1)
    MultiplyTiles(const __grid_constant__ ProductsJob<T> job) {
  constexpr int kDiagonals = kRows + kShifts - 1;
  const Shape& shape = job.shape;
  const Axis& down = shape.down;
  const Axis& across = shape.across;
  const Assignment own = job.work.OfThisThread();
  const int first_shift = job.shifts.FirstOf(static_cast<int>(own.part) / across.patch);
  const int sideways = static_cast<int>(own.part) % across.patch;
  const int a_row = down.PixelOf(own.row);
  const int b_row = a_row + down.OffsetOf(first_shift);
  const int a_column = across.PixelOf(own.column);
  const int b_column = a_column + across.OffsetOf(sideways);
  const Range a_rows = down.image().Select(a_row, down.period, kRows);
  const Range b_rows = down.image().Select(b_row, down.period, kDiagonals);

  Sum sums[kRows][kShifts] = {};
  if (own.exists && a_rows.count() > 0 && b_rows.count() > 0 && Within(a_column, across.size) &&
      Within(b_column, across.size)) {
    int in_a[kRows];
    int in_b[kDiagonals];
    FindRows(shape, a_row, a_column, in_a);
    FindRows(shape, b_row, b_column, in_b);
    const int64_t step = int64_t{job.work.slices()} * shape.pixels();
    const int64_t end = (own.image + 1) * shape.channels * shape.pixels();
    OUTBOARD_UNROLL_BY(tuning::kChannelsInFlight)
    for (int64_t plane = (own.image * shape.channels + own.slice) * shape.pixels(); plane < end;
         plane += step) {
      Sum a[kRows];
      Sum b[kDiagonals];
#pragma unroll
      for (int i = 0; i < kRows; ++i) a[i] = Widen(*At(job.a + plane, in_a[i]));
#pragma unroll
      for (int i = 0; i < kDiagonals; ++i) b[i] = Widen(*At(job.b + plane, in_b[i]));
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
#pragma unroll
        for (int shift = 0; shift < kShifts; ++shift) sums[row][shift] += a[row] * b[row + shift];
      }
    }
  }

  const int point_step = down.points_per_period();
  const int shift_step = down.shifts_per_period();
  const int shifts = CeilDiv(max(down.patch - first_shift, 0), shift_step);
  const int64_t plane = (own.image * down.patch + first_shift) * across.patch + sideways;
  const int64_t between_shifts = int64_t{shift_step} * across.patch * shape.points();
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    job.work.AddSlices(sums[row]);
    const int point = own.row + row * point_step;
    if (!own.exists || own.slice != 0 || point >= down.points) continue;
    const int64_t first = plane * shape.points() + point * across.points + own.column;
#pragma unroll
    for (int shift = 0; shift < kShifts; ++shift) {
      const Sum sum = a_rows.Has(row) && b_rows.Has(row + shift) ? sums[row][shift] : 0;
      if (shift < shifts)
        job.products.Set(first + shift * between_shifts, static_cast<Compute<T>>(sum));
    }
  }
}

template <class T, class Sum, int kRows, int kShifts>
void LaunchProducts(const Plan& plan, const Buffers& buffers, Companion<T> products,
                    cudaStream_t stream) {
  const Axis& down = plan.down;
  const Hands shifts(down.patch, kShifts, down.shifts_per_period());
  const Work work(plan, Hands(down.points, kRows, down.points_per_period()), plan.across.points,
                  int64_t{shifts.count()} * plan.across.patch,
                  plan.channels / tuning::kFewestChannelsPerSlice);
  Launch(MultiplyTiles<T, Sum, kRows, kShifts>, {work.blocks(), tuning::kThreads}, stream,
         {plan, work, shifts, buffers.Input<T>(kA), buffers.Input<T>(kB), products});
}

template <class T>
void Multiply(const Plan& plan, const Buffers& buffers, Companion<T> products,
              cudaStream_t stream) {
  constexpr int kRows = tuning::kProductRows;
  if (plan.points() == 0) return;
  if (plan.channels > tuning::kLongestTiledSum)
    return LaunchProducts<T, double, 1, 1>(plan, buffers, products, stream);
  if constexpr (sizeof(T) == sizeof(double)) {
    LaunchProducts<T, T, kRows, 5>(plan, buffers, products, stream);
  } else {
    const int shifts = CeilDiv(plan.down.patch, plan.down.shifts_per_period());
    const auto loads = [&](int height) { return CeilDiv(shifts, height) * (2 * kRows + height); };
    const int best = std::min({5, 7, 9}, [&](int x, int y) { return loads(x) < loads(y); });
    VisitInt<5, 7, 9>(best, [&]<int kShifts>() {
      LaunchProducts<T, float, kRows, kShifts>(plan, buffers, products, stream);
    });
  }
}

}  // namespace outboard::correlation
