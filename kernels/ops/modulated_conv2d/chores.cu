// The chores on the GPU. A block has one team or several, and each team does one row.

#include "kernels/cuda/device.cuh"
#include "kernels/ops/modulated_conv2d/chores.h"

namespace outboard::modulated_conv {
namespace {

static_assert(kWarp == kWarpSize);

// All members must call Sum and Max, and all get the result.
template <int kSize>
struct GpuTeam {
  template <class Visit>
  __device__ __forceinline__ static void For(int64_t count, const Visit& visit) {
    for (int64_t index = threadIdx.x % kSize; index < count; index += kSize) visit(index);
  }
  __device__ __forceinline__ static bool leads() { return threadIdx.x % kSize == 0; }
  __device__ __forceinline__ static double Sum(double own) {
    return Combine(own, [](double a, double b) { return a + b; });
  }
  __device__ __forceinline__ static double Max(double own) {
    return Combine(own, [](double a, double b) { return std::fmax(a, b); });
  }

  template <class Join>
  __device__ __forceinline__ static double Combine(double own, Join join) {
    if constexpr (kSize >= kWarp) {
      for (int distance = kWarp / 2; distance > 0; distance /= 2) {
        own = join(own, __shfl_xor_sync(kWholeWarp, own, distance));
      }
    }
    if constexpr (kSize > kWarp) {
      __shared__ double by_warp[kSize / kWarp];
      if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = own;
      __syncthreads();
      own = by_warp[0];
      for (int warp = 1; warp < kSize / kWarp; ++warp) own = join(own, by_warp[warp]);
      __syncthreads();  // The next call uses the same memory.
    }
    return own;
  }
};

template <class Work, int kParts>
__global__ void __launch_bounds__(kBlock) DoRows(const __grid_constant__ Work work) {
  const int64_t row = GridIndex() / Work::kTeam;
  if (row < work.rows()) work.template Do<kParts>(GpuTeam<Work::kTeam>(), row);
}

template <class Work>
void LaunchRows(const Work& work, bool with_tangents, cudaStream_t stream) {
  if (work.rows() == 0) return;
  Launch(with_tangents ? DoRows<Work, kMostParts> : DoRows<Work, 1>,
         {ExactBlocks(CeilDiv(work.rows(), kBlock / Work::kTeam)), kBlock}, stream, work);
}

}  // namespace

void Run(const Chore& chore, bool with_tangents, cudaStream_t stream) {
  std::visit([&](const auto& work) { LaunchRows(work, with_tangents, stream); }, chore);
}

}  // namespace outboard::modulated_conv
