#include <algorithm>
#include <cmath>

#include "kernels/cpu/checkpoint.h"
#include "kernels/ops/ms_deform_attn/levels.h"

namespace outboard::ms_deform_attn {
namespace {

// One of the two pixels that an axis interpolates between.
struct Neighbour {
  double index, share, slope;
};

std::array<Neighbour, 2> NeighboursOf(double location, int size) {
  // Far outside, all is zero.
  const double position =
      std::clamp(std::clamp(location, -4.0, 4.0) * size - 0.5, -2.0, size + 0.0);
  const double first = std::floor(position);
  return {{{first, first + 1 - position, -1.0 * size}, {first + 1, position - first, 1.0 * size}}};
}

}  // namespace

void Family::RunReference(const Plan& plan, const Buffers& buffers) {
  const std::vector<Level> levels = Levels(plan, buffers).Checked();
  const Sizes& sizes = plan.sizes;
  const int64_t samples = int64_t{sizes.levels} * sizes.points;
  const auto* value = buffers.Input<double>(kValue);
  const auto* locations = buffers.Input<double>(kLocations);
  auto* y = plan.gradient ? nullptr : buffers.Output<double>(0);
  auto* for_value = plan.gradient ? buffers.Output<double>(kForValue) : nullptr;
  auto* for_locations = buffers.Output<double>(kForLocations);
  auto* for_weights = buffers.Output<double>(kForWeights);
  if (y != nullptr) std::fill_n(y, plan.rows() * sizes.channels, 0);
  if (for_value != nullptr) std::fill_n(for_value, plan.ValueAs(plan.dtype).elements(), 0);

  for (int64_t i = 0; i < plan.rows() * samples; ++i) {
    Checkpoint::Pass(int64_t{16} * (sizes.channels + 1));
    const int64_t row = i / samples;
    const int64_t batch = row / sizes.heads / sizes.queries;
    const Level& level = levels[i % samples / sizes.points];
    const double weight = buffers.Input<double>(kWeights)[i];
    const double nothing =
        std::isnan(locations[2 * i]) || std::isnan(locations[2 * i + 1]) ? NAN : 0;
    double by_weight = nothing;
    double by_u = nothing;
    double by_v = nothing;
    for (const Neighbour& down : NeighboursOf(locations[2 * i + 1], level.height)) {
      for (const Neighbour& across : NeighboursOf(locations[2 * i], level.width)) {
        const bool inside = down.index >= 0 && down.index < level.height && across.index >= 0 &&
                            across.index < level.width;
        const int64_t pixel =
            inside ? level.start + std::llround(down.index * level.width + across.index) : 0;
        const int64_t first =
            ((batch * sizes.pixels + pixel) * sizes.heads + row % sizes.heads) * sizes.channels;
        const double share = down.share * across.share;
        for (int64_t c = 0; c < sizes.channels; ++c) {
          const double tap = inside && value != nullptr ? value[first + c] : 0;
          if (y != nullptr) {
            y[row * sizes.channels + c] += weight * share * tap;
            continue;
          }
          const double dy = buffers.Input<double>(kDy)[row * sizes.channels + c];
          if (inside && for_value != nullptr) for_value[first + c] += weight * share * dy;
          by_weight += share * tap * dy;
          by_u += down.share * across.slope * tap * dy;
          by_v += down.slope * across.share * tap * dy;
        }
      }
    }
    if (for_weights != nullptr) for_weights[i] = by_weight;
    if (for_locations != nullptr) {
      for_locations[2 * i] = weight * by_u;
      for_locations[2 * i + 1] = weight * by_v;
    }
  }
}

}  // namespace outboard::ms_deform_attn
