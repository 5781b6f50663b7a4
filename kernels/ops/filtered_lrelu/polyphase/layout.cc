#include "kernels/ops/filtered_lrelu/polyphase/layout.h"

#include <numeric>

#include "kernels/ops/filtered_lrelu/variant.h"
#include "kernels/ops/upfirdn2d/polyphase/tile_search.h"

namespace outboard::filtered_lrelu {
namespace {

using upfirdn2d::Axis;
using upfirdn2d::kLoadItem;
using upfirdn2d::kLongestPiece;
using upfirdn2d::Phases;

// A pitch at which lanes that read 16 bytes from consecutive rows meet in no bank.
int OddPacks(int floats) { return (CeilDiv(floats, 4) | 1) * 4; }

// Without its padding, which only says where z starts.
Phases FromZ(const Axis& axis) { return Phases({.taps = axis.taps, .down = axis.down}); }

// Every element of z needs its signs, also one that falls between two outputs' taps.
int ZUnder(const Axis& down, int outputs) {
  const int64_t last = outputs < down.out ? std::max(down.taps, down.down) : down.taps;
  return static_cast<int>((outputs - 1) * down.down + last);
}

Walk WalkOf(const Plan& plan, const Phases& up, int width) {
  const Phases down = FromZ(plan.down.x);
  const auto last_width = static_cast<int>((plan.down.x.out - 1) % width + 1);
  Walk walk{.steps = CeilDiv(ZUnder(plan.down.x, width), kSignsPerWord),
            .last_steps = CeilDiv(ZUnder(plan.down.x, last_width), kSignsPerWord),
            .one_row = plan.up.separable && up.taps > up.up,
            .up = up.up,
            .unrolled = up.up == 1 || up.up == 2 || up.up == 4,
            .lead = up.up - 1 - up.first_tap,
            .down = down.down};
  walk.up_reach = CeilDiv(walk.lead + up.taps, up.up);
  const int margin = walk.unrolled ? 0 : kSignsPerWord;
  walk.lead += margin;
  walk.taps_pitch = OddPacks(walk.up_reach * up.up + 2 * margin);
  if (const int reach = CeilDiv(down.taps, down.down);
      plan.down.separable && (down.down == 2 || down.down == 4) && reach <= kLongestLowering) {
    walk.down_reach = reach;
  }
  return walk;
}

}  // namespace

PolyphaseLayout::PolyphaseLayout(const Plan& plan, const upfirdn2d::TileShape& tile)
    : tile(tile),
      up_y(plan.up.y, -plan.down.y.pad),
      up_x(plan.up.x, -plan.down.x.pad),
      walk(WalkOf(plan, up_x, tile.width)),
      columns((walk.steps * kSignsPerWord - 1) / walk.up + walk.up_reach) {
  const int z_rows = ZUnder(plan.down.y, tile.height);
  const int written = kSignsPerWord / (walk.down_reach > 0 ? walk.down : 1);  // By a step.
  input = {up_y.Window(z_rows), OddPacks(columns)};
  bands = CeilDiv(input.rows, kLoadItem);
  int length = walk.steps * written;
  if (walk.one_row) {
    const int before_last = walk.steps - 1;
    raised_at =
        RoundUp(std::max(before_last * written - before_last * kSignsPerWord / walk.up, 0), 4);
    length = std::max(length, raised_at + columns);
    bands = CeilDiv(z_rows + up_y.up - 1 - up_y.first_tap, kLoadItem * up_y.up);
    // Loading a few rows too many takes fewer instructions than testing each.
    input.rows = bands * kLoadItem + RoundUp(CeilDiv(up_y.taps, up_y.up), kLongestPiece);
  }
  lines = {z_rows, OddPacks(length)};
  const bool apart = walk.down_reach == 0 && plan.down.separable && plan.down.x.taps > 2;
  lower = {walk.down_reach > 0 ? Phases() : FromZ(plan.down.x),
           FromZ(plan.down.y),
           {tile, apart, kItem},
           lines};
}

int64_t PolyphaseLayout::FirstAreaSize() const {
  const int64_t loaded = walk.one_row ? 0 : int64_t{tile.planes} * input.rows * input.pitch;
  // With a partial sum of db for each item of the last pass.
  return std::max(loaded, lower.MiddleSize() + RoundUp(lower.ColumnItems(), 4));
}

int64_t PolyphaseLayout::Bytes() const {
  const int64_t taps = RaiseTapsSize() + UpTapsSize() + DownTapsSize() + lower.TapsSize();
  return (taps + FirstAreaSize() + lower.InputSize()) * static_cast<int64_t>(sizeof(float));
}

int PolyphaseLayout::Threads() const {
  return std::max(RoundUp(EvenPart(tile.planes * lines.rows, kMostThreads), 32), kFewestThreads);
}

double PolyphaseLayout::Cost() const {
  constexpr double kPerLine = 110;
  constexpr double kPerStep = 140;
  constexpr double kPerRowOfTaps = 35;
  constexpr double kPerColumn = 190;
  constexpr double kPerPhase = 65;
  const double rows = walk.one_row ? 1 : static_cast<double>(up_y.taps) / up_y.up;
  const int samples = walk.unrolled ? walk.up_reach : 2 * (walk.up_reach + kSignsPerWord / walk.up);
  const double step =
      kPerStep + rows * (kPerRowOfTaps + kSignsPerWord * samples) + kSignsPerWord * walk.down_reach;
  // The walk is long, so a warp that has no line in its last round is missed.
  const int count = tile.planes * lines.rows;
  const int lanes = (count + RoundUp(count, Threads())) / 2;
  const int pieces = CeilDiv(up_y.taps, up_y.up * kLongestPiece);
  const double raising = pieces * (kPerColumn + up_y.up * kPerPhase) + kLoadItem * up_y.taps;
  return (walk.one_row ? upfirdn2d::InWholeWarps(int64_t{tile.planes} * bands * columns, raising)
                       : upfirdn2d::LoadCost(tile.planes, input.rows, columns)) +
         upfirdn2d::InWholeWarps(lanes, kPerLine + walk.steps * step) + lower.Cost();
}

upfirdn2d::Plan ResultOf(const Plan& plan) {
  upfirdn2d::Plan result = plan.down;
  result.lanes = plan.channels_last ? plan.channels : 1;
  result.images = plan.batch * (plan.channels_last ? 1 : plan.channels);
  return result;
}

bool ChoosePolyphase(Plan& plan, const Card& card) {
  const upfirdn2d::Plan result = ResultOf(plan);
  upfirdn2d::Plan up = plan.up;
  up.lanes = result.lanes;
  if (!HasModestSizes(up) || !HasModestSizes(result) || HasLongSums(up, up.separable) ||
      HasLongSums(result, result.separable))
    return false;

  // A tile's z starts at the same phase as any other's, and on a word of signs.
  const auto factor = static_cast<int>(up.x.up);
  const auto down = static_cast<int>(result.x.down);
  const int across = std::lcm(factor, kSignsPerWord);
  const auto estimate = [&](const upfirdn2d::TileShape& tile) -> upfirdn2d::Estimate {
    const PolyphaseLayout layout(plan, tile);
    if (layout.Bytes() > card.block_bytes) return {.bytes = layout.Bytes()};
    return {layout.Bytes(),
            layout.Cost() + AccessCost(result, tile, layout.input.rows, layout.columns),
            layout.Threads()};
  };
  const upfirdn2d::TileShape tile =
      upfirdn2d::FindTile({result, across / std::gcd(across, down), factor / std::gcd(factor, down),
                           kThreadsPerProcessor, estimate},
                          card)
          .shape;
  if (tile.planes == 0) return false;
  plan.kernel = CudaKernel::kPolyphase;
  plan.tiling = TilingOf(plan, tile.width, tile.height);
  plan.tiling.planes = tile.planes;
  return true;
}

}  // namespace outboard::filtered_lrelu
