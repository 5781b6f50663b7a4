// Finishes the sums that blocks have shared, in a fixed order and in float64.

#include "kernels/cuda/sum_partials.h"
#include "kernels/ops/deform_conv2d/result.cuh"
#include "kernels/ops/deform_conv2d/tuning.h"

namespace outboard::deform_conv {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadedTogether = 8;

// [parts, groups, rows, columns], of which a thread takes one element of each part.
template <class A>
struct Partials {
  struct Sum {
    int64_t group, row, column;
    double value;
  };

  const A* values;
  int parts;
  int64_t count;
  Divisor<int64_t> rows, columns;

  Partials(const Job& job, int part_count, int64_t row_count)
      : values(job.At<A>(job.plan.partials)),
        parts(part_count),
        count(row_count * job.plan.geometry.outputs()),
        rows(row_count),
        columns(job.plan.geometry.group_outputs) {}

  __device__ __forceinline__ Sum At(int64_t index) const {
    const auto [line, column] = columns.Divide(index);
    const auto [group, row] = rows.Divide(line);
    double value = 0;
#pragma unroll kLoadedTogether
    for (int part = 0; part < parts; ++part) value += __ldg(values + part * count + index);
    return {group, row, column, value};
  }
};

template <class T>
__global__ void FinishResult(Partials<Compute<T>> partials, Result<T> result) {
  for (int64_t i = GridIndex(); i < partials.count; i += GridSize()) {
    const auto [group, row, column, value] = partials.At(i);
    const int64_t channel = group * partials.columns.value() + column;
    result.At(row)[channel * result.strides.channel] =
        static_cast<T>(static_cast<Compute<T>>(value) + result.BiasOf(channel));
  }
}

// Without `dweight`, more slabs follow.
template <class T>
__global__ void FinishWeights(Partials<Compute<T>> partials, double* totals, bool is_first,
                              Image<T> dweight, Divisor<int64_t> group_inputs) {
  for (int64_t i = GridIndex(); i < partials.count; i += GridSize()) {
    const auto [group, row, column, value] = partials.At(i);
    const double total = is_first ? value : totals[i] + value;
    if (dweight.values) {
      const auto [tap, channel] = group_inputs.Divide(row);
      dweight.values.Set(
          dweight.strides.At(group * partials.columns.value() + column, channel, tap),
          static_cast<Compute<T>>(total));
    } else {
      totals[i] = total;
    }
  }
}

// A block takes 32 channels of kBiasPixels pixels, and its warps every eighth of those.
template <class T>
__global__ void __launch_bounds__(kThreads)
    SumPixels(const T* dy, int64_t pixels, int outputs, Divisor<int> group_outputs, int group_pitch,
              int64_t pitch, Divisor<int> strips, Compute<T>* partials) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ Compute<T> warp_sums[kWarps][kWarpSize];
  const auto [part, strip] = strips.Divide(static_cast<int>(blockIdx.x));
  const auto channel = static_cast<int>(strip * kWarpSize + threadIdx.x);
  const auto [group, in_group] = group_outputs.Divide(channel);
  const int64_t first = part * tuning::kBiasPixels;
  const int64_t end = channel < outputs ? min(first + tuning::kBiasPixels, pixels) : 0;
  Compute<T> sum = 0;
#pragma unroll kLoadedTogether
  for (int64_t pixel = first + threadIdx.y; pixel < end; pixel += kWarps)
    sum += Widen(__ldg(dy + pixel * pitch + group * group_pitch + in_group));
  warp_sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || channel >= outputs) return;
  for (int warp = 1; warp < kWarps; ++warp) sum += warp_sums[warp][threadIdx.x];
  partials[channel * CeilDiv(pixels, tuning::kBiasPixels) + part] = sum;
}

}  // namespace

void AddUpResult(const Job& job, Slab slab, int parts) {
  VisitType(job.plan.dtype, [&]<class T>() {
    const Partials<Compute<T>> partials(job, parts, slab.count);
    Launch(FinishResult<T>, {BlocksFor(partials.count, kThreads), kThreads}, job.stream, partials,
           Result<T>(job, slab));
  });
}

void AddUpWeights(const Job& job, Slab slab, int parts) {
  const Geometry& g = job.plan.geometry;
  const bool is_last = slab.first + slab.count == g.pixels();
  VisitType(job.plan.dtype, [&]<class T>() {
    const Partials<Compute<T>> partials(job, parts, g.taps() * g.group_inputs);
    Launch(FinishWeights<T>, {BlocksFor(partials.count, kThreads), kThreads}, job.stream, partials,
           job.At<double>(job.plan.dweight), slab.first == 0,
           Image<T>(job.plan, kWeight, is_last ? job.buffers.outputs[kWeight] : nullptr),
           Divisor(g.group_inputs));
  });
}

void AddUpBias(const Job& job) {
  const Plan& plan = job.plan;
  const Geometry& g = plan.geometry;
  const int64_t parts = plan.bias_partials.spec.shape[1];
  const auto outputs = static_cast<int>(g.outputs());
  const int strips = CeilDiv(outputs, kWarpSize);
  VisitType(plan.dtype, [&]<class T>() {
    auto* partials = job.At<Compute<T>>(plan.bias_partials);
    Launch(SumPixels<T>, {ExactBlocks(parts * strips), dim3(kWarpSize, kThreads / kWarpSize)},
           job.stream, reinterpret_cast<const T*>(job.dy), g.pixels(), outputs,
           Divisor(static_cast<int>(g.group_outputs)), static_cast<int>(plan.output_pitch),
           g.groups * plan.output_pitch, Divisor(strips), partials);
    SumPartials(partials, outputs, parts, BiasAt<T>(plan, job.buffers.outputs[kBias]), job.stream);
  });
}

}  // namespace outboard::deform_conv
