#include "kernels/ops/upfirdn2d/variant.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "kernels/ops/upfirdn2d/tuning.h"

namespace outboard::upfirdn2d {
namespace {

constexpr int kPackBytes = 16;
constexpr int kSharedBytesLimit = 47 * 1024;  // What every GPU gives a block unasked.

bool Matches(const Variant& variant, const Axis& axis) {
  constexpr int64_t kLargest = 1 << 22;  // Keeps the kernels' 32-bit arithmetic exact.
  return axis.taps == variant.taps && axis.up == variant.up && axis.down == variant.down &&
         axis.in > 0 && std::max({axis.in, axis.out, std::abs(axis.pad)}) < kLargest;
}

bool IsBarelyCropped(const Variant& variant, const Axis& axis) {
  return axis.in <= variant.Window(static_cast<int>(axis.out)) + 8;
}

Tiling TileOf(const Plan& plan, const Variant& variant, int items) {
  const ShiftedAxis x(plan.x);
  const ShiftedAxis y(plan.y);
  const int element = static_cast<int>(SizeOf(plan.dtype));
  const int all_x = x.Items(variant.item_x);
  const int all_y = y.Items(variant.item_y);

  Tiling tiling{
      .items_x = all_x, .items_y = EvenPart(all_y, std::max(items / all_x, 1)), .planes = 1};
  tiling.tiles_y = CeilDiv(all_y, tiling.items_y);
  if (tiling.tiles_y == 1 && IsBarelyCropped(variant, plan.y)) {
    tiling.planes = std::max(items / (all_x * all_y), 1);
  }

  const int out_rows = tiling.items_y * variant.item_y;
  const int in_rows = tiling.planes > 1 ? y.in : std::min(variant.Window(out_rows), y.in);
  const auto bytes = [&](int rows, int width) {
    return RoundUp(tiling.planes * rows * width * element, kPackBytes) + 2 * kPackBytes;
  };
  tiling.in_bytes = bytes(in_rows, x.in) + 2 * variant.MarginBytes(element);
  tiling.out_bytes = bytes(std::min(out_rows, y.out), x.out);
  tiling.threads =
      RoundUp(EvenPart(tiling.items_x * tiling.items_y * tiling.planes, tuning::kMostThreads), 32);
  return tiling;
}

// The rows must be short, so that one row of items fits.
Tiling TilingFor(const Plan& plan, const Variant& variant) {
  const int item_elements = variant.item_x * variant.item_y +
                            variant.Advance(variant.item_x) * variant.Advance(variant.item_y);
  const int64_t all_items = plan.images * ShiftedAxis(plan.x).Items(variant.item_x) *
                            ShiftedAxis(plan.y).Items(variant.item_y);
  auto items = static_cast<int>(
      std::min(variant.tile_bytes / (item_elements * SizeOf(plan.dtype)),
               std::max<int64_t>(all_items / tuning::kFewestTiles, tuning::kFewestItems)));
  for (;; items -= CeilDiv(items, 8)) {
    const Tiling tiling = TileOf(plan, variant, items);
    if (tiling.in_bytes + tiling.out_bytes <= kSharedBytesLimit) return tiling;
  }
}

// Tall ribbons waste little on starting, but may leave much of the GPU idle in the last wave of
// blocks. Returns 0 if there would be too many ribbons to count in 32 bits.
int RibbonRowsFor(const Plan& plan, const Variant& variant, const Ribbon& ribbon,
                  const Card& card) {
  const ShiftedAxis y(plan.y);
  const RibbonsAcross across(plan.x, ribbon.columns, true);
  const int64_t wave =
      int64_t{card.processors} * ribbon.blocks_per_sm * across.PerBlock(tuning::kStreamedThreads);
  int best = 0;
  double least = std::numeric_limits<double>::infinity();
  const int tallest =
      across.aligned ? ribbon.most_rows
                     : std::min(ribbon.most_rows, tuning::kMostUnalignedRowsPerTap * variant.taps);
  for (int most = tallest; most >= tuning::kFewestRibbonRows; --most) {
    const int rows = RoundUp(EvenPart(y.out + y.shift, most), variant.up);
    const int64_t ribbons = plan.images * y.Items(rows) * across.count;
    // A wave that is nearly empty still takes half the time of a full one.
    const double waves = (static_cast<double>(ribbons) / static_cast<double>(wave) +
                          static_cast<double>(CeilDiv(ribbons, wave))) /
                         2;
    const double time = waves * (variant.Window(rows) + tuning::kStartInRows);
    if (time < least && ribbons < INT32_MAX / 4) std::tie(best, least) = std::pair(rows, time);
  }
  return best;
}

// Ribbons are shortened until they fill half of the GPU.
int PixelRibbonRowsFor(const Plan& plan, const Variant& variant, const Card& card) {
  const PixelRibbon ribbon = tuning::PixelRibbonFor(variant, static_cast<int>(SizeOf(plan.dtype)));
  const ShiftedAxis y(plan.y);
  const int64_t across =
      plan.images * (plan.lanes / kLanesPerThread) * ShiftedAxis(plan.x).Items(ribbon.columns);
  const int64_t wave =
      int64_t{card.processors} * ribbon.blocks_per_sm * tuning::kChannelsLastThreads;
  for (int most = ribbon.most_rows;; most /= 2) {
    // One more row suits the usual sizes of 2^n + 1.
    const int rows = RoundUp(EvenPart(y.out + y.shift, most + 1), variant.up);
    if (most <= tuning::kFewestRibbonRows || 2 * across * y.Items(rows) >= wave) return rows;
  }
}

// False if neither planar kernel suits it.
bool ChoosePlanarKernel(Plan& plan, const Variant& variant, const Card& card) {
  const auto element = static_cast<int>(SizeOf(plan.dtype));
  const Ribbon ribbon = tuning::RibbonFor(variant, element);
  const bool many_aligned = RibbonsAcross(plan.x, ribbon.columns, true).aligned &&
                            plan.images * plan.y.out * plan.x.out >= tuning::kManyOutputs;
  if (plan.x.out >= (many_aligned ? tuning::StreamAlignedFrom(element) : tuning::kStreamFrom)) {
    plan.ribbon_rows = RibbonRowsFor(plan, variant, ribbon, card);
    return plan.ribbon_rows > 0;
  }
  if (!IsBarelyCropped(variant, plan.x)) return false;
  plan.tiling = TilingFor(plan, variant);
  return true;
}

}  // namespace

void ChooseVariant(Plan& plan, const Card& card) {
  if (plan.dtype == DType::kFloat64 || plan.images * plan.lanes == 0) return;
  if (plan.lanes > 1 && plan.lanes % kLanesPerThread != 0) return;
  const auto* const found = std::ranges::find_if(tuning::kVariants, [&](const Variant& variant) {
    return variant.separable == plan.separable && Matches(variant, plan.x) &&
           Matches(variant, plan.y);
  });
  if (found == tuning::kVariants.end()) return;
  if (plan.lanes > 1) plan.ribbon_rows = PixelRibbonRowsFor(plan, *found, card);
  if (plan.lanes > 1 || ChoosePlanarKernel(plan, *found, card))
    plan.variant = static_cast<int>(found - tuning::kVariants.begin());
}

}  // namespace outboard::upfirdn2d
