#include <algorithm>
#include <bit>

#include "kernels/core/numeric.h"
#include "kernels/ops/resample/resample.h"
#include "kernels/ops/resample/tuning.h"

namespace outboard::resample {

Tiling ChooseTiling(const Plan& plan) {
  const Geometry<double>& geometry = plan.geometry;
  const auto channels = static_cast<int>(geometry.channels);
  const auto points = static_cast<int>(geometry.points);
  const bool forward = plan.order == 0;
  const bool innermost = geometry.x.channel == 1;
  Tiling tiling;
  if (innermost && channels >= tuning::kFewestShared) {
    tiling.lanes = static_cast<int>(std::bit_floor<unsigned>(
        std::clamp(channels / tuning::kChannelsPerLane, 2, tuning::kTileLanes)));
  }

  const int width = tuning::kTileLanes / tiling.lanes;
  const int height =
      tuning::kWarps * (forward ? tuning::kForward : tuning::kBackward)[geometry.rank - 1].rows;
  // Points that form no rows or planes worth tiling are folded into ones a tile wide or high.
  const bool has_rows = plan.row_points >= width && points / plan.row_points >= height;
  tiling.row_points = has_rows ? static_cast<int>(plan.row_points) : width;
  const int rows = CeilDiv(points, tiling.row_points);
  const bool has_planes = has_rows && plan.column_points >= height && rows > plan.column_points;
  tiling.plane_rows = has_planes ? static_cast<int>(plan.column_points) : height;
  tiling.tiles_x = CeilDiv(tiling.row_points, width);
  tiling.tiles_y = CeilDiv(tiling.plane_rows, height);
  tiling.planes = CeilDiv(rows, tiling.plane_rows);

  const int64_t tiles = geometry.batch * tiling.planes * tiling.tiles_y * tiling.tiles_x;
  const auto to_fill = static_cast<int>(
      CeilDiv<int64_t>(forward ? tuning::kFewestForward : tuning::kFewestBackward, tiles));
  const int to_cache = innermost ? 1 : CeilDiv(channels, tuning::kGroupChannels);
  tiling.group_channels = RoundUp(CeilDiv(channels, std::max(to_fill, to_cache)),
                                  tiling.lanes * tuning::kChannelsPerLane);
  tiling.groups = CeilDiv(channels, tiling.group_channels);
  return tiling;
}

}  // namespace outboard::resample
