#include "kernels/ops/resample/launch.h"
#include "kernels/ops/resample/linear.cuh"

namespace outboard::resample {
namespace {

// nvcc takes no struct value as a kernel's template argument, so a type carries it.
template <int D, bool kBackward>
struct TableRow {
  static constexpr tuning::Shape kShape = (kBackward ? tuning::kBackward : tuning::kForward)[D - 1];
};

// Adds up the channel groups' parts[batch, groups, count] of dcoords, in a fixed order.
template <class T>
__global__ void SumParts(const float* parts, int groups, Divisor<int64_t> count, int64_t total,
                         Companion<T> sums) {
  for (int64_t i = GridIndex(); i < total; i += GridSize()) {
    const auto [image, index] = count.Divide(i);
    const float* part = parts + image * groups * count.value() + index;
    float sum = 0;
#pragma unroll 4
    for (int group = 0; group < groups; ++group) sum += __ldg(part + group * count.value());
    sums.Set(i, sum);
  }
}

template <class T>
void LaunchLinearKernel(void (*kernel)(LinearWork<T>), const Plan& plan, const Buffers& buffers,
                        cudaStream_t stream) {
  const Geometry<double>& geometry = plan.geometry;
  const Tiling& tiling = plan.tiling;
  LinearWork<T> work{
      .task = Task<T>(plan, buffers),
      .exact = plan.summation == Summation::kExact
                   ? ExactSums(ExactLayoutOf(plan), buffers.workspace)
                   : ExactSums(),
      .row_points = tiling.row_points,
      .plane_rows = tiling.plane_rows,
      .lane_bits = std::countr_zero<unsigned>(tiling.lanes),
      .group_channels = tiling.group_channels,
      .planar = tiling.lanes == 1 && geometry.axes[geometry.rank - 1].stride == 1,
      .tiles_x = Divisor(tiling.tiles_x),
      .tiles_y = Divisor(tiling.tiles_y),
      .planes = Divisor(tiling.planes),
      .groups = Divisor(tiling.groups),
  };
  const Companion<T> for_coords = work.task.for_coords;
  const bool in_parts = for_coords && tiling.groups > 1;
  if (in_parts) work.task.for_coords = {buffers.workspace + plan.parts_offset, true};
  const int64_t blocks =
      geometry.batch * tiling.groups * tiling.planes * tiling.tiles_y * tiling.tiles_x;
  Launch(kernel, {ExactBlocks(blocks), dim3(kWarpSize, tuning::kWarps)}, stream, work);
  if (!in_parts) return;
  constexpr int kThreads = 256;
  const int64_t count = geometry.points * geometry.rank;
  Launch(SumParts<T>, {BlocksFor(geometry.batch * count, kThreads), kThreads}, stream,
         static_cast<const float*>(work.task.for_coords.data), tiling.groups, Divisor(count),
         geometry.batch * count, for_coords);
}

}  // namespace

void LaunchLinear(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  VisitType(plan.dtype, [&]<class T>() {
    if constexpr (!std::is_same_v<T, double>) {
      VisitInt<1, 2, 3>(plan.geometry.rank, [&]<int D>() {
        using Forward = TableRow<D, false>;
        using Backward = TableRow<D, true>;
        if (plan.order == 0) {
          LaunchLinearKernel(LinearForward<T, D, Forward>, plan, buffers, stream);
        } else {
          const bool exact = plan.summation == Summation::kExact;
          LaunchLinearKernel(
              exact ? LinearBackward<T, D, Backward, true> : LinearBackward<T, D, Backward, false>,
              plan, buffers, stream);
        }
      });
    }
  });
}

}  // namespace outboard::resample
