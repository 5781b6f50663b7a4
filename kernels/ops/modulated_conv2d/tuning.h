// For an H100's sizes.
#pragma once

#include <cstdint>

namespace outboard::modulated_conv::tuning {

inline constexpr int kThreads = 256;
// On a multiprocessor. They limit the registers.
inline constexpr int kBlendingBlocks = 3, kSpreadingBlocks = 2;
// The pixels that a thread loads before it uses the first.
inline constexpr int kPixelsInFlight = 4;
// Threads side by side on one pixel, if an image is planar. A warp then takes 64 bytes or more in
// a row from either layout.
inline constexpr int kAcrossWithPlanes = 4;
// A thread takes more pixels, up to this many, as long as each multiprocessor gets enough blocks.
inline constexpr int64_t kMostPixels = 32, kEnoughBlocks = 16;

}  // namespace outboard::modulated_conv::tuning
