// Reasoned from an H100's sizes. None of these has been measured.
#pragma once

#include <cstdint>

namespace outboard::modulated_conv::tuning {

inline constexpr int kThreads = 256;
// On a multiprocessor. It limits the registers of the pass that goes back.
inline constexpr int kFewestBlocks = 2;
// The pixels that a thread loads before it uses the first.
inline constexpr int kPixelsInFlight = 2;
// Threads side by side on one pixel, if an image is planar. Two make a whole sector of 32 bytes.
inline constexpr int kAcrossWithPlanes = 2;
// A thread takes more pixels, up to this many, as long as each multiprocessor gets enough blocks.
inline constexpr int64_t kMostPixels = 32, kEnoughBlocks = 16;

}  // namespace outboard::modulated_conv::tuning
