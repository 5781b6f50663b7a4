#include "kernels/core/device.cuh"
#include "kernels/deformable_psroi_pooling/bins.h"

namespace outboard::psroi {
namespace {

constexpr int kThreads = 128;
constexpr int kRun = 4;  // A thread's channels.

struct AddAtomically {
  template <class A>
  OUTBOARD_INLINE void operator()([[maybe_unused]] A* sum, [[maybe_unused]] A term) const {
#ifdef __CUDA_ARCH__
    if (term != 0) atomicAdd(sum, term);
#endif
  }
};

// Boxes go before channels, so that the planes in use stay in the cache.
template <class T, int kOrder>
__global__ void __launch_bounds__(kThreads)
    PoolBins(const __grid_constant__ Bins<T> bins, Divisor<int64_t> side, Divisor<int64_t> boxes,
             Divisor<int64_t> runs_per_class, int64_t class_size, int64_t count) {
  for (int64_t index = GridIndex(); index < count; index += GridSize()) {
    const auto [row, j] = side.Divide(index);
    const auto [plane, i] = side.Divide(row);
    const auto [run, box] = boxes.Divide(plane);
    const auto [kind, within] = runs_per_class.Divide(run);
    const auto length = static_cast<int>(std::min(class_size - within * kRun, int64_t{kRun}));
    bins.template Pool<kOrder, kRun>(box, kind * class_size + within * kRun, length,
                                     static_cast<int>(i), static_cast<int>(j), AddAtomically());
  }
}

void Clear(void* memory, int64_t bytes, cudaStream_t stream) {
  if (memory != nullptr)
    CheckCuda(cudaMemsetAsync(memory, 0, bytes, stream), "clearing a gradient");
}

template <class T>
void PoolAll(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const Bins<T> bins(plan, buffers);
  Clear(bins.x_sums, plan.x_elements() * SizeOf(ComputeType(plan.dtype)), stream);
  Clear(bins.trans_sums, plan.trans_elements() * SizeOf(ComputeType(plan.dtype)), stream);
  const int64_t class_size = plan.channels / std::max<int64_t>(plan.classes, 1);
  const int64_t runs = CeilDiv(class_size, kRun);
  if (const int64_t count = plan.y_elements() / class_size * runs; count > 0) {
    const std::array kernels = {PoolBins<T, 0>, PoolBins<T, 1>, PoolBins<T, 2>};
    Launch(kernels[plan.order], {BlocksFor(count, kThreads), kThreads}, stream, bins,
           Divisor(plan.bins), Divisor(plan.boxes), Divisor(runs), class_size, count);
  }
  bins.RoundSums(buffers, stream);
}

}  // namespace

void Family::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  if (plan.order == 1) Clear(buffers.outputs[kForRois], plan.rois_bytes, stream);
  VisitType(plan.dtype, [&]<class T>() { PoolAll<T>(plan, buffers, stream); });
}

}  // namespace outboard::psroi
