#include <algorithm>

#include "kernels/core/copy.h"
#include "kernels/resample/point.h"

namespace outboard::resample {
namespace {

constexpr double kCostPerValue = 20;

template <class T, int D, int K, int kOrder>
void GatherAll(const Task<T>& task, ThreadPool& pool) {
  const int64_t points = task.geometry.points;
  const double cost = kCostPerValue * static_cast<double>(task.geometry.channels + 1);
  pool.ParallelFor(GatheredBatch(task) * points, cost, [&](int64_t begin, int64_t end) {
    int64_t batch = begin / points;
    int64_t index = begin % points;
    for (int64_t i = begin; i < end; ++i) {
      Gather<T, D, K, kOrder>(task, batch, index);
      if (++index == points) {
        index = 0;
        ++batch;
      }
    }
  });
}

// A thread owns whole channels of x and visits the points in order, so the sums need no atomics
// and have the same bits on every run.
template <class T, int D, int K>
void ScatterAll(const Task<T>& task, ThreadPool& pool) {
  const auto& geometry = task.geometry;
  const int64_t channels = geometry.channels;
  const int64_t sharing = geometry.x_batch == 1 ? geometry.batch : 1;
  const double cost = kCostPerValue * static_cast<double>(geometry.points * sharing);
  pool.ParallelFor(geometry.x_batch * channels, cost, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin / channels; image * channels < end; ++image) {
      const int64_t first = std::max<int64_t>(begin - image * channels, 0);
      const int64_t last = std::min(end - image * channels, channels);
      for (int64_t batch = image; batch < image + sharing; ++batch) {
        for (int64_t index = 0; index < geometry.points; ++index) {
          Point<T, D, K>(task, batch, index)
              .Scatter(batch, first, last,
                       [&](int64_t at, Compute<T> term) { task.sums[at] += term; });
        }
      }
    }
  });
}

}  // namespace

void Family::RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool) {
  VisitPoint(plan, [&]<class T, int D, int K>() {
    const Task<T> task(plan, buffers);
    VisitInt<0, 1, 2>(plan.order, [&]<int kOrder>() { GatherAll<T, D, K, kOrder>(task, pool); });
    if (task.for_x == nullptr) return;
    std::fill_n(task.sums, plan.x_elements, 0);
    ScatterAll<T, D, K>(task, pool);
    if (sizeof(T) == 2) {
      Copy(FlatView(DType::kFloat32, task.sums, plan.x_elements),
           FlatView(plan.dtype, task.for_x, plan.x_elements), pool);
    }
  });
}

}  // namespace outboard::resample
