// The sizes of correlation's tiles. The GPU's are reasoned, not found by a search.
#pragma once

#include <cstdint>

namespace outboard::correlation::tuning {

inline constexpr int kThreads = 256;

// A thread's tile of products. It takes the height of 5, 7 or 9 shifts that wastes the least.
inline constexpr int kProductRows = 6;
inline constexpr int kChannelsInFlight = 2;

// A thread's tile of a gradient. More rows share more loads, but idle at the ends of the patch.
inline constexpr int kGradientRows = 4, kGradientChannels = 8;
inline constexpr int kShiftsInFlight = 3;

// A call with fewer warps than this divides each sum among several, but leaves each some steps.
inline constexpr int kWarpsPerProcessor = 16;
inline constexpr int kFewestChannelsPerSlice = 4, kFewestRowsPerSlice = 1;

// A GPU adds more terms than this in float64, one result a thread.
inline constexpr int64_t kLongestTiledSum = 4096;

// The sums over windows: a thread works out one window, and uses it on this many planes.
inline constexpr int kPlanesPerThread = 4;

// On the CPU: a cache line of each plane of results.
inline constexpr int kColumnsPerBlock = 16, kChannelsPerBlock = 256;

}  // namespace outboard::correlation::tuning
