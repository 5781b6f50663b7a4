// A team of neighbouring threads sums each output's window. Where the channels are innermost, a
// thread takes a pack of them; a whole plane is read in packs too.

#include "kernels/adaptive_avg_pool2d/adaptive_avg_pool2d.h"
#include "kernels/core/device.cuh"

namespace outboard::adaptive_pool {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kElementsPerThread = 8;
// Fewer threads leave the GPU waiting for memory.
constexpr int64_t kEnoughThreads = 1 << 17;

template <class Int>
struct Window {
  Int begin, size;
};

// The window of `index`, on an axis of `own`, in one of `other`.
template <class Int>
__device__ __forceinline__ Window<Int> WindowOf(Int index, const Divisor<Int>& own, Int other) {
  const Int begin = own.Divide(index * other).quotient;
  return {begin, own.Divide((index + 1) * other - 1).quotient + 1 - begin};
}

template <class Int>
struct Geometry {
  Divisor<Int> packs, in_x, in_y, out_x, out_y;  // `packs` are per pixel.
  int64_t items;                                 // Packs of the output.
  int team_shift;
};

template <class T, int N>
__device__ __forceinline__ Pack<T, N> Load(const T* address) {
  if constexpr (N == 1) {
    return {{*address}};
  } else {
    return LoadPack<Pack<T, N>>(address);
  }
}

template <class T, int N, class Int, bool kAdjoint>
__global__ void __launch_bounds__(kThreads)
    SumWindows(const __grid_constant__ Geometry<Int> geometry, const T* input, T* output) {
  using A = Compute<T>;
  const int team = kAdjoint ? 1 : 1 << geometry.team_shift;
  const int member = static_cast<int>(threadIdx.x) & (team - 1);
  const Int pitch = geometry.packs.value() * N;
  // Whole warps go round together, because teams shuffle.
  const int64_t threads = RoundUp(geometry.items * team, kWarpSize);
  for (int64_t thread = GridIndex(); thread < threads; thread += GridSize()) {
    const int64_t own = kAdjoint ? thread : thread >> geometry.team_shift;
    const auto item = static_cast<Int>(std::min(own, geometry.items - 1));
    const auto [pixel, pack] = geometry.packs.Divide(item);
    const auto [row, j] = geometry.out_x.Divide(pixel);
    const auto [image, i] = geometry.out_y.Divide(row);
    const Window<Int> down = WindowOf(i, geometry.out_y, geometry.in_y.value());
    const Window<Int> across = WindowOf(j, geometry.out_x, geometry.in_x.value());
    const T* corner =
        input +
        ((image * geometry.in_y.value() + down.begin) * geometry.in_x.value() + across.begin) *
            pitch +
        pack * N;
    A sums[N] = {};
    if constexpr (kAdjoint) {
      for (Int r = 0; r < down.size; ++r) {
        const Int height = WindowOf(down.begin + r, geometry.in_y, geometry.out_y.value()).size;
        for (Int c = 0; c < across.size; ++c) {
          const Int width = WindowOf(across.begin + c, geometry.in_x, geometry.out_x.value()).size;
          const A share = 1 / static_cast<A>(height * width);
          const auto values = Load<T, N>(corner + (r * geometry.in_x.value() + c) * pitch);
#pragma unroll
          for (int n = 0; n < N; ++n) sums[n] += share * Widen(values.at[n]);
        }
      }
    } else {
      // The team steps through the window in row-major order.
      const Int rows_per_step = team / across.size;
      const Int columns_per_step = team - rows_per_step * across.size;
      Int r = member / across.size;
      Int c = member - r * across.size;
#pragma unroll 4
      for (Int at = member; at < down.size * across.size; at += team) {
        const auto values = Load<T, N>(corner + (r * geometry.in_x.value() + c) * pitch);
#pragma unroll
        for (int n = 0; n < N; ++n) sums[n] += Widen(values.at[n]);
        c += columns_per_step;
        r += rows_per_step + (c >= across.size ? 1 : 0);
        c -= c >= across.size ? across.size : 0;
      }
      const A share = 1 / static_cast<A>(down.size * across.size);
#pragma unroll
      for (int n = 0; n < N; ++n) sums[n] = SumLanes(sums[n], team) * share;
    }
    if (member != 0 || own != item) continue;
    Pack<T, N> result;
#pragma unroll
    for (int n = 0; n < N; ++n) result.at[n] = static_cast<T>(sums[n]);
    if constexpr (N == 1) {
      output[item] = result.at[0];
    } else {
      StorePack(output + item * N, result);
    }
  }
}

// Global pooling of planes that hold whole packs. A team is part of a warp, or else the block.
template <class T>
__global__ void __launch_bounds__(kThreads)
    MeanOfPlanes(const T* input, T* output, int64_t planes, int64_t packs, int team) {
  using A = Compute<T>;
  const int64_t plane = GridIndex() / team;
  const unsigned member = threadIdx.x % team;
  A sum = 0;
#pragma unroll 4
  for (int64_t at = member; at < (plane < planes ? packs : 0); at += team) {
    const auto values = LoadPack<Pack<T>>(input + (plane * packs + at) * Pack<T>::kSize);
#pragma unroll
    for (const T value : values.at) sum += Widen(value);
  }
  sum = team == kThreads ? SumBlock<kThreads>(sum) : SumLanes(sum, team);
  if (member == 0 && plane < planes)
    output[plane] = static_cast<T>(sum / static_cast<A>(packs * Pack<T>::kSize));
}

// The power of two, up to a warp, that leaves each thread about kElementsPerThread.
int TeamFor(int64_t elements) {
  return static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(elements / kElementsPerThread, 1, kWarpSize)));
}

template <class T, int N, class Int>
void LaunchWindows(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const int64_t items = plan.images * plan.y.out * plan.x.out * (plan.lanes / N);
  int team =
      plan.adjoint ? 1 : TeamFor(CeilDiv(plan.y.in, plan.y.out) * CeilDiv(plan.x.in, plan.x.out));
  // With channels innermost, lone threads make the widest accesses.
  while (plan.lanes > 1 && team > 1 && items * team > kEnoughThreads) team /= 2;
  const auto divisor = [](int64_t value) { return Divisor<Int>(static_cast<Int>(value)); };
  const Geometry<Int> geometry{divisor(plan.lanes / N),
                               divisor(plan.x.in),
                               divisor(plan.y.in),
                               divisor(plan.x.out),
                               divisor(plan.y.out),
                               items,
                               std::countr_zero<unsigned>(team)};
  Launch(plan.adjoint ? SumWindows<T, N, Int, true> : SumWindows<T, N, Int, false>,
         {BlocksFor(items * team, kThreads), kThreads}, stream, geometry, buffers.Input<T>(0),
         buffers.Output<T>(0));
}

}  // namespace

void Family::RunCuda(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const int64_t plane = plan.y.in * plan.x.in;
  const int64_t largest =
      std::max({plan.images * plan.lanes * std::max(plane, plan.y.out * plan.x.out),
                plan.y.in * plan.y.out, plan.x.in * plan.x.out});
  const bool aligned = IsAligned(buffers.inputs[0]) && IsAligned(buffers.outputs[0]);
  VisitType(plan.dtype, [&]<class T>() {
    constexpr int kPackSize = Pack<T>::kSize;
    if (!plan.adjoint && plan.lanes * plan.y.out * plan.x.out == 1 && aligned &&
        plane % kPackSize == 0) {
      const int64_t packs = plane / kPackSize;
      const int team = packs >= 4 * kThreads ? kThreads : TeamFor(2 * packs);
      Launch(MeanOfPlanes<T>, {ExactBlocks(CeilDiv(plan.images * team, kThreads)), kThreads},
             stream, buffers.Input<T>(0), buffers.Output<T>(0), plan.images, packs, team);
    } else if (largest > INT32_MAX - kWarpSize) {
      LaunchWindows<T, 1, int64_t>(plan, buffers, stream);
    } else if (aligned && plan.lanes % kPackSize == 0) {
      LaunchWindows<T, kPackSize, int>(plan, buffers, stream);
    } else {
      LaunchWindows<T, 1, int>(plan, buffers, stream);
    }
  });
}

}  // namespace outboard::adaptive_pool
