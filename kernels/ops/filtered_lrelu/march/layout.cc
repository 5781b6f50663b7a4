#include "kernels/ops/filtered_lrelu/march/layout.h"

#include <bit>
#include <limits>

#include "kernels/ops/filtered_lrelu/polyphase/layout.h"
#include "kernels/ops/upfirdn2d/polyphase/tile_search.h"

namespace outboard::filtered_lrelu::march {
namespace {

using upfirdn2d::Axis;

constexpr int kMostRows = 512;  // Keeps a thread's share of db a short sum.

Start StartOf(const Axis& up, const Axis& down, int phase) {
  const auto zeros = Modulo<int64_t>(phase - up.pad - down.pad, up.up);
  return {static_cast<int>(-down.pad),
          static_cast<int>((phase - zeros - up.pad - down.pad) / up.up), static_cast<int>(zeros)};
}

bool Fits(const Stage& stage, const upfirdn2d::Plan& filter, int64_t factor, int zeros_y,
          int zeros_x) {
  // The polyphase kernel is faster than multiplying by as many zeros as taps.
  return stage.factor == factor && stage.separable == filter.separable &&
         2 * std::min(filter.y.taps, filter.x.taps) > stage.taps() &&
         std::max(filter.y.taps + zeros_y, filter.x.taps + zeros_x) <= stage.taps();
}

// Eight channels fill a sector, unless the pixels straddle sectors. More leave fewer places in a
// block, and so more of them overlap.
int ChannelsPerPlace(const upfirdn2d::Plan& result, const Filters& filters) {
  const int most = result.lanes % 8 != 0 && result.lanes > 64 && filters.neighbours() < 3 ? 16 : 8;
  return std::min(static_cast<int>(std::bit_floor<uint64_t>(result.lanes)), most);
}

// Those that write signs fill whole words.
int PlacesPerPlane(const Plan& plan, const Filters& filters) {
  const int places = CeilDiv(static_cast<int>(plan.down.x.out) + kLag, filters.outputs());
  return plan.order == 0 ? RoundUp(places, kSignsPerWord / kColumns) : places;
}

// Each piece of a column starts some rows early. So columns are cut only to fill the GPU, and its
// last round of blocks.
int HeightOf(int rows, const Filters& filters, int64_t blocks, const Card& card) {
  constexpr double kStepsToStart = 2;
  constexpr double kUneven = 0.5;  // Rounds that are lost as the last blocks end one by one.
  const int finished = kRows / filters.down.factor;
  int best = 0;
  double least = std::numeric_limits<double>::infinity();
  for (int pieces = CeilDiv(rows, kMostRows); pieces <= rows; pieces += CeilDiv(pieces, 8)) {
    const int height = RoundUp(CeilDiv(rows, pieces), finished);
    const auto each = static_cast<double>(CeilDiv(blocks * CeilDiv(rows, height), card.processors));
    const double time = (each + kUneven) * (CeilDiv(height + kLag, finished) + kStepsToStart);
    if (time < least) {
      best = height;
      least = time;
    }
  }
  return best;
}

}  // namespace

Match MatchOf(const Plan& plan) {
  for (int index = 0; index < std::ssize(kFilters); ++index) {
    const Filters& filters = kFilters[index];
    const Start y = StartOf(plan.up.y, plan.down.y, filters.phase);
    const Start x = StartOf(plan.up.x, plan.down.x, filters.phase);
    if (Fits(filters.up, plan.up, plan.up.x.up, y.zeros, x.zeros) &&
        Fits(filters.down, plan.down, plan.down.x.down, 0, 0))
      return {index, y, x};
  }
  return {};
}

Row::Row(const Plan& plan, const Filters& filters, int channels_per_place)
    : places_per_plane(PlacesPerPlane(plan, filters)),
      channel_groups(CeilDiv(static_cast<int>(plan.channels), channels_per_place)),
      own_places(kThreads / channels_per_place - filters.neighbours()),
      places(plan.batch * channel_groups * places_per_plane),
      blocks(CeilDiv(places, own_places)) {}

bool Choose(Plan& plan, const Card& card) {
  // Cards that lack tensor cores for bfloat16 are seldom given any.
  if (plan.dtype == DType::kBFloat16) return false;
  const upfirdn2d::Plan result = ResultOf(plan);
  const Match match = MatchOf(plan);
  if (match.index < 0 || !HasModestSizes(plan.up) || !HasModestSizes(result)) return false;
  const Filters& filters = kFilters[match.index];
  const int channels = ChannelsPerPlace(result, filters);
  const Row row(plan, filters, channels);
  if (row.places > INT32_MAX - kThreads) return false;
  plan.kernel = CudaKernel::kMarch;
  plan.tiling = TilingOf(plan, filters.outputs(),
                         HeightOf(static_cast<int>(result.y.out), filters, row.blocks, card));
  plan.tiling.planes = channels;
  return true;
}

}  // namespace outboard::filtered_lrelu::march
