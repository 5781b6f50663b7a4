// Measured on an H100 80GB HBM3.
#pragma once

#include <array>

#include "kernels/upfirdn2d/variant.h"

namespace outboard::upfirdn2d::tuning {

inline constexpr int kMostThreads = 256;
// A tile spans the image's width if it can still be this many items tall.
inline constexpr int kFewestItemsY = 2;
// Small problems use smaller tiles until there are this many, or a tile has kFewestItems.
inline constexpr int kFewestTiles = 512;
inline constexpr int kFewestItems = 64;

inline constexpr int kChannelsLastThreads = 128;

// Four channels a thread leave registers for fewer rows.
constexpr Variant ForChannelsLast(Variant variant) {
  variant.item_y = 4;
  return variant;
}

// clang-format off
inline constexpr auto kVariants = std::to_array<Variant>({
    // taps, separable, up, down, item_x, item_y, tile_bytes
    {4,  false, 1, 1, 2, 8,  36000},
    {4,  false, 2, 1, 2, 8,  24000},
    {4,  false, 1, 2, 1, 8,  24000},
    {3,  false, 1, 1, 2, 8,  36000},
    {3,  false, 2, 1, 2, 8,  24000},
    {3,  false, 1, 2, 1, 8,  24000},
    {2,  false, 2, 1, 2, 8,  24000},
    {2,  false, 1, 2, 1, 8,  24000},
    {4,  true,  1, 1, 2, 8,  36000},
    {4,  true,  2, 1, 2, 8,  24000},
    {4,  true,  1, 2, 1, 8,  24000},
    {8,  true,  2, 1, 2, 16, 24000},
    {8,  true,  1, 2, 1, 8,  36000},
    {12, true,  2, 1, 2, 16, 24000},
    {12, true,  1, 2, 1, 8,  36000},
});
// clang-format on

}  // namespace outboard::upfirdn2d::tuning
