#include "kernels/ops/correlation/gradients.cuh"
#include "kernels/ops/correlation/products.cuh"

namespace outboard::correlation {
namespace {

using tuning::kPlanesPerThread;

struct WindowsJob {
  WindowedAxis down, across;
  int64_t planes, threads;
  Divisor<int64_t> results;  // Of a plane.
};

// Makes y of the products, or their gradient of dy. A thread takes one place in a few planes.
template <class From, class To>
__global__ void __launch_bounds__(tuning::kThreads)
    SumWindows(const __grid_constant__ WindowsJob job, const From* from, To* to) {
  using A = Compute<To>;
  const int64_t sources = job.down.sources() * job.across.sources();
  for (int64_t index = GridIndex(); index < job.threads; index += GridSize()) {
    const auto [group, place] = job.results.Divide(index);
    const int64_t first = group * kPlanesPerThread;
    const int planes = static_cast<int>(min(job.planes - first, int64_t{kPlanesPerThread}));
    const Window rows = job.down.WindowOf(static_cast<int>(place) / job.across.results());
    const Window columns = job.across.WindowOf(static_cast<int>(place) % job.across.results());
    A sums[kPlanesPerThread] = {};
    OUTBOARD_UNROLL_BY(1)
    for (int row = 0; row < rows.count; ++row) {
      const From* line = from + first * sources + rows.indices[row] * job.across.sources();
      A of_row[kPlanesPerThread] = {};
      OUTBOARD_UNROLL_BY(1)
      for (int column = 0; column < columns.count; ++column) {
#pragma unroll
        for (int i = 0; i < kPlanesPerThread; ++i)
          of_row[i] += Widen(line[min(i, planes - 1) * sources + columns.indices[column]]);
      }
#pragma unroll
      for (int i = 0; i < kPlanesPerThread; ++i) sums[i] += of_row[i];
    }
#pragma unroll
    for (int i = 0; i < kPlanesPerThread; ++i) {
      if (i < planes) to[(first + i) * job.results.value() + place] = static_cast<To>(sums[i]);
    }
  }
}

template <class From, class To>
void LaunchWindows(const Plan& plan, const From* from, To* to, cudaStream_t stream) {
  const int results = plan.is_gradient ? plan.points() : plan.outputs();
  if (results == 0) return;
  const int64_t planes = plan.images * plan.shifts();
  const WindowsJob job = {{plan.down, plan.is_gradient},
                          {plan.across, plan.is_gradient},
                          planes,
                          CeilDiv(planes, kPlanesPerThread) * results,
                          Divisor<int64_t>(results)};
  Launch(SumWindows<From, To>, {BlocksFor(job.threads, tuning::kThreads), tuning::kThreads}, stream,
         job, from, to);
}

}  // namespace

void Family::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  VisitType(plan.dtype, [&]<class T>() {
    auto* scratch = reinterpret_cast<Compute<T>*>(buffers.workspace);
    const T* dy = buffers.Input<T>(kDy);
    T* y = buffers.Output<T>(kY);
    if (!plan.has_windows()) {
      if (plan.is_gradient) return Gather<T>(plan, buffers, dy, stream);
      Multiply<T>(plan, buffers, {y}, stream);
    } else if (plan.is_gradient) {
      LaunchWindows(plan, dy, scratch, stream);
      Gather<T>(plan, buffers, scratch, stream);
    } else {
      Multiply<T>(plan, buffers, {scratch, true}, stream);
      LaunchWindows(plan, scratch, y, stream);
    }
  });
}

}  // namespace outboard::correlation
