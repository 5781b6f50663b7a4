// Measured on an H100 80GB HBM3, and for the streamed kernel on an H200.
#pragma once

#include <array>

#include "kernels/ops/upfirdn2d/variant.h"

namespace outboard::upfirdn2d::tuning {

inline constexpr int kMostThreads = 256;
// Small problems use smaller tiles until there are this many, or a tile has kFewestItems.
inline constexpr int kFewestTiles = 512;
inline constexpr int kFewestItems = 64;

inline constexpr int kStreamedThreads = 128;
// Output rows of this many columns are streamed. The ends of a row that is not aligned cost extra
// stores, which the tiled kernel avoids.
inline constexpr int kStreamFrom = 120;
// So shorter rows are streamed too if they are aligned, and there are enough outputs to pay for the
// slower start. Only with 16-bit data is the tiled kernel slow on the shortest.
constexpr int StreamAlignedFrom(int element) { return element == 2 ? 16 : 48; }
inline constexpr int kManyOutputs = 1 << 20;
// Starting a ribbon takes as long as this many input rows.
inline constexpr int kStartInRows = 3;
inline constexpr int kFewestRibbonRows = 4;
inline constexpr int kMostUnalignedRowsPerTap = 6;
// Shorter input rows share their cache lines, and gain nothing from it.
inline constexpr int kPrefetchedRows = 3, kPrefetchFromBytes = 256;

// A ribbon spans 16 bytes of the wider of the two images. Its height balances the input rows that
// it shares with its neighbours against the time that the last blocks run alone.
constexpr Ribbon RibbonFor(const Variant& variant, int element) {
  Ribbon ribbon = {.columns = 16 / element / variant.down,
                   .most_rows = 64,
                   .load_bytes = variant.down > 1 ? 8 : 4,
                   .rows_ahead = variant.Window(variant.up),
                   .blocks_per_sm = 4};
  if (variant.taps > 4) {  // The window takes most of the registers.
    ribbon.rows_ahead = variant.down;
    if (variant.down > 1) ribbon.blocks_per_sm = 3;
  } else if (variant.up > 1) {
    ribbon.most_rows = 16;
    ribbon.blocks_per_sm = 6;
  } else if (variant.down == 1) {  // The most arithmetic for a byte, so more warps pay.
    ribbon.rows_ahead = variant.taps % 2 == 0 ? 2 : variant.taps;
    ribbon.blocks_per_sm = 5;
  }
  return ribbon;
}

inline constexpr int kChannelsLastThreads = 128;

// Short filters gain more from many warps and short ribbons than they lose on the shared rows.
constexpr PixelRibbon PixelRibbonFor(const Variant& variant, int element) {
  const bool is_narrow = element == 2;
  if (variant.taps > 4) return {variant.down > 1 ? 1 : 2, 32, 1, is_narrow ? 3 : 2};
  if (variant.down > 1) return is_narrow ? PixelRibbon{2, 4, 1, 5} : PixelRibbon{1, 4, 2, 4};
  if (variant.up > 1) return is_narrow ? PixelRibbon{2, 8, 2, 6} : PixelRibbon{2, 4, 2, 5};
  return is_narrow ? PixelRibbon{2, 8, 1, 6} : PixelRibbon{2, 8, 2, 4};
}

// clang-format off
inline constexpr auto kVariants = std::to_array<Variant>({
    // taps, separable, up, down; for the tiled kernel, item_x, item_y, tile_bytes
    {4,  false, 1, 1, 2, 11, 46000},
    {4,  false, 2, 1, 2, 8,  46000},
    {4,  false, 1, 2, 1, 8,  26000},
    {3,  false, 1, 1, 2, 8,  46000},
    {3,  false, 2, 1, 2, 8,  46000},
    {3,  false, 1, 2, 1, 8,  46000},
    {2,  false, 2, 1, 2, 8,  46000},
    {2,  false, 1, 2, 1, 8,  46000},
    {4,  true,  1, 1, 2, 8,  46000},
    {4,  true,  2, 1, 2, 8,  46000},
    {4,  true,  1, 2, 1, 8,  46000},
    {8,  true,  2, 1, 2, 16, 26000},
    {8,  true,  1, 2, 3, 8,  36000},
    {12, true,  2, 1, 2, 16, 26000},
    {12, true,  1, 2, 3, 8,  36000},
});
// clang-format on

}  // namespace outboard::upfirdn2d::tuning
