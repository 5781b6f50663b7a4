#include "kernels/ops/upfirdn2d/polyphase/tile_search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/core/numeric.h"

namespace outboard::upfirdn2d {
namespace {

constexpr int kMostPlanes = 256, kMostRows = 512, kMostColumns = 8192;
constexpr double kCostPerThread = 150;  // Of finding its tile, and filling the tables of taps.
constexpr int kBytesPerBlock = 1024;    // What the system keeps of shared memory.
constexpr double kAlone = 0.3;  // How much longer a block takes if no other hides its waits.

// Rising sizes, each of which cuts `total` into nearly equal parts.
std::vector<int> PartsOf(int64_t total, int grain, int least, int most) {
  std::vector<int> parts;
  for (int limit = least; limit <= most; limit += std::max(limit / 4 / least, 1) * least) {
    const int64_t part = std::min(RoundUp(CeilDiv(total, CeilDiv(total, limit)), grain), total);
    if (parts.empty() || part > parts.back()) parts.push_back(static_cast<int>(part));
  }
  return parts;
}

// Blocks hide each other's waits for memory and at barriers. So the fewer there are at a time, for
// want of room or of work, the more slowly each instruction is issued.
double TimeOf(const TileSearch& search, const Card& card, const TileShape& shape,
              const Estimate& estimate) {
  const auto each = static_cast<double>(CeilDiv(CountTiles(search.plan, shape), card.processors));
  const int64_t room = card.processor_bytes / (estimate.bytes + kBytesPerBlock);
  const int64_t most =
      std::max(std::min<int64_t>(room, search.most_threads / estimate.threads), int64_t{1});
  const double blocks = std::min(each, static_cast<double>(most));
  return each * (estimate.cost + kCostPerThread * estimate.threads) *
         std::sqrt(search.most_threads / (blocks * estimate.threads)) * (1 + kAlone / blocks);
}

}  // namespace

FoundTile FindTile(const TileSearch& search, const Card& card) {
  const Plan& plan = search.plan;
  const std::vector<int> widths = PartsOf(plan.x.out, search.grain_x, 8, kMostColumns);
  std::vector<int> heights = PartsOf(plan.y.out, search.grain_y, 4, kMostRows);
  if (search.grain_y == 1 && heights.front() > 1) heights.insert(heights.begin(), 1);
  FoundTile best{.time = std::numeric_limits<double>::infinity()};
  const int64_t all_planes = plan.lanes > 1 ? plan.lanes : plan.images;
  for (int most = 1; most <= kMostPlanes && most < 2 * all_planes; most *= 2) {
    const auto planes = static_cast<int>(CeilDiv(all_planes, CeilDiv(all_planes, most)));
    for (const int width : widths) {
      for (const int height : heights) {
        // Planar images share a tile only if it holds their whole width or height.
        if (planes > 1 && plan.lanes == 1 && width < plan.x.out && height < plan.y.out) continue;
        const TileShape shape{planes, height, width};
        const Estimate estimate = search.estimate(shape);
        if (estimate.bytes > card.block_bytes) break;
        const double time = TimeOf(search, card, shape, estimate);
        if (time < best.time && CountTiles(plan, shape) <= INT32_MAX) best = {shape, time};
      }
    }
  }
  return best;
}

int64_t CountTiles(const Plan& plan, const TileShape& shape) {
  const int64_t groups = plan.lanes > 1 ? plan.images * CeilDiv(plan.lanes, shape.planes)
                                        : CeilDiv(plan.images, shape.planes);
  return groups * CeilDiv(plan.y.out, shape.height) * CeilDiv(plan.x.out, shape.width);
}

bool HasModestSizes(const Plan& plan) {
  constexpr int64_t kLargestFactor = 512;
  constexpr int64_t kMostTaps = 1 << 16;
  constexpr int64_t kLongest = 1 << 29;
  const auto is_modest = [](const Axis& axis) {
    return std::max(axis.up, axis.down) <= kLargestFactor && axis.taps <= kMostTaps &&
           std::max({axis.in, axis.out, std::abs(axis.pad)}) < kLongest &&
           axis.out * axis.down / axis.up < kLongest;
  };
  return is_modest(plan.x) && is_modest(plan.y) && plan.images * plan.lanes < kLongest;
}

}  // namespace outboard::upfirdn2d
