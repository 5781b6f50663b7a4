// The general kernel for the gradient for x: one thread per point.

#include "kernels/cuda/exact_sums.cuh"
#include "kernels/ops/resample/launch.h"
#include "kernels/ops/resample/point.h"

namespace outboard::resample {
namespace {

constexpr int kThreads = 128;

enum class Pass : uint8_t { kAdd, kFindLargest, kAddExactly };

template <class T, int D, int K>
__global__ void __launch_bounds__(kThreads)
    ScatterAll(const __grid_constant__ Task<T> task, Pass pass, ExactSums exact,
               Divisor<int64_t> points, int64_t count) {
  const double coarse_offset = pass == Pass::kAddExactly ? exact.Offset(1) : 0;
  const double fine_offset = pass == Pass::kAddExactly ? exact.Offset(2) : 0;
  Compute<T> largest = 0;
  for (int64_t i = GridIndex(); i < count; i += GridSize()) {
    const auto [batch, index] = points.Divide(i);
    const Point<T, D, K> point(task, batch, index);
    point.Scatter(batch, 0, task.geometry.channels, [&](int64_t at, Compute<T> term) {
      if (pass == Pass::kAdd) {
        atomicAdd(task.sums + at, term);
      } else if (pass == Pass::kFindLargest) {
        if (std::isfinite(term)) largest = std::fmax(largest, std::abs(term));
      } else {
        exact.Add(at, term, coarse_offset, fine_offset);
      }
    });
  }
  if (pass == Pass::kFindLargest) exact.Note(largest);
}

template <class T>
__global__ void FindLargest(const T* values, int64_t count, ExactSums exact) {
  constexpr int kTogether = 8;
  Compute<T> largest = 0;
  for (int64_t first = GridIndex(); first < count; first += kTogether * GridSize()) {
    T loaded[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) loaded[i] = values[min(first + i * GridSize(), count - 1)];
#pragma unroll
    for (const T value : loaded) {
      if (std::isfinite(Widen(value))) largest = std::fmax(largest, std::abs(Widen(value)));
    }
  }
  exact.Note(largest);
}

void LaunchPass(const Plan& plan, const Buffers& buffers, Pass pass, const ExactSums& exact,
                cudaStream_t stream) {
  const int64_t count = plan.geometry.batch * plan.geometry.points;
  if (count == 0) return;
  VisitPoint(plan, [&]<class T, int D, int K>() {
    Launch(ScatterAll<T, D, K>, {BlocksFor(count, kThreads), kThreads}, stream,
           Task<T>(plan, buffers), pass, exact, Divisor(plan.geometry.points), count);
  });
}

}  // namespace

void LaunchScatter(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  LaunchPass(plan, buffers, Pass::kAdd, {}, stream);
}

void LaunchExactScatter(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const ExactSums exact(ExactLayoutOf(plan), buffers.workspace);
  CheckCuda(cudaMemsetAsync(exact.coarse, 0, ExactLayoutOf(plan).bytes(), stream),
            "clearing a gradient");
  VisitType(plan.dtype, [&]<class T>() {
    if (plan.linear_kernel) {  // A point's weights add up to 1.
      const int64_t count = plan.geometry.batch * plan.geometry.points * plan.geometry.channels;
      Launch(FindLargest<T>, {BlocksFor(count, int64_t{kThreads} * 64), kThreads}, stream,
             buffers.Input<T>(kDy), count, exact);
      LaunchLinear(plan, buffers, stream);
    } else {
      LaunchPass(plan, buffers, Pass::kFindLargest, exact, stream);
      LaunchPass(plan, buffers, Pass::kAddExactly, exact, stream);
    }
    RoundExactSums(exact, buffers.Output<T>(kForX), plan.x_elements, stream);
  });
}

}  // namespace outboard::resample
