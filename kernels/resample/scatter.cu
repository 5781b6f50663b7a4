// The general kernel for the gradient for x: one thread per point.
//
// For repeatable results, a first pass finds the largest term. That bounds every sum, and the
// second pass rounds each term to a multiple of 2^-52 of the bound. Such doubles add without
// rounding, so the order of the atomics no longer matters.

#include <cfloat>

#include "kernels/core/device.cuh"
#include "kernels/resample/launch.h"
#include "kernels/resample/point.h"

namespace outboard::resample {
namespace {

constexpr int kThreads = 128;

enum class Pass : uint8_t { kAdd, kFindLargest, kAddExactly };

struct ExactSums {
  unsigned long long* largest = nullptr;  // A double's bits, which order as it does.
  double* coarse = nullptr;
  double* fine = nullptr;  // Optional.
  int headroom = 0;        // No sum has more than 2^headroom terms.
};

// Adding and subtracting 1.5·2^(exponent + 52) rounds to a multiple of 2^exponent.
__device__ double RoundingOffset(int exponent) { return ldexp(1.5, min(exponent + 52, 1022)); }

__device__ double Quantize(double value, double offset) {
  return __dadd_rn(__dadd_rn(value, offset), -offset);
}

template <class T, int D, int K>
__global__ void __launch_bounds__(kThreads)
    ScatterAll(const __grid_constant__ Task<T> task, Pass pass, ExactSums exact,
               Divisor<int64_t> points, int64_t count) {
  double coarse_offset = 0;
  double fine_offset = 0;
  if (pass == Pass::kAddExactly) {
    int magnitude = 0;
    frexp(__longlong_as_double(static_cast<long long>(*exact.largest)), &magnitude);
    const int exponent = magnitude + exact.headroom - 52;
    coarse_offset = RoundingOffset(exponent);
    fine_offset = RoundingOffset(exponent + exact.headroom - 52);
  }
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
        const double rounded = Quantize(term, coarse_offset);
        atomicAdd(exact.coarse + at, rounded);
        if (exact.fine != nullptr && std::isfinite(term)) {
          atomicAdd(exact.fine + at, Quantize(term - rounded, fine_offset));
        }
      }
    });
  }
  if (pass == Pass::kFindLargest) {
    const auto bits = static_cast<unsigned long long>(__double_as_longlong(largest));
    // A stale read only costs a needless atomic.
    if (bits > __ldcg(exact.largest)) atomicMax(exact.largest, bits);
  }
}

template <class T>
__global__ void RoundSums(ExactSums exact, T* result, int64_t count) {
  for (int64_t i = GridIndex(); i < count; i += GridSize()) {
    result[i] = static_cast<T>(exact.coarse[i] + (exact.fine != nullptr ? exact.fine[i] : 0));
  }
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
  const Geometry<double>& geometry = plan.geometry;
  const bool twice = plan.summation == Summation::kExactTwice;
  const auto points =
      static_cast<uint64_t>(geometry.points * (geometry.x_batch == 1 ? geometry.batch : 1));
  const int tap_bits = geometry.rank * (geometry.interp == Interp::kCubic ? 2 : 1);
  auto* words = reinterpret_cast<double*>(buffers.workspace);
  const ExactSums exact{
      .largest = reinterpret_cast<unsigned long long*>(words),
      .coarse = words + 1,
      .fine = twice ? words + 1 + plan.x_elements : nullptr,
      .headroom = static_cast<int>(std::bit_width(points)) + tap_bits,
  };
  const int64_t word_count = 1 + plan.x_elements * (twice ? 2 : 1);
  CheckCuda(cudaMemsetAsync(words, 0, word_count * sizeof(double), stream), "clearing a gradient");
  LaunchPass(plan, buffers, Pass::kFindLargest, exact, stream);
  LaunchPass(plan, buffers, Pass::kAddExactly, exact, stream);
  VisitType(plan.dtype, [&]<class T>() {
    Launch(RoundSums<T>, {BlocksFor(plan.x_elements, kThreads), kThreads}, stream, exact,
           buffers.Output<T>(kForX), plan.x_elements);
  });
}

}  // namespace outboard::resample
