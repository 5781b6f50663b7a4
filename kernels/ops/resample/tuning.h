// For the linear kernels. Measured on an H100 and an H200, which have the same multiprocessors.
#pragma once

#include <array>

namespace outboard::resample::tuning {

struct Shape {
  int rows = 1;           // The points that a thread takes.
  int anywhere = 1;       // Those that it takes together when they are not interior.
  int paired = 1;         // Those that it takes together when lanes work in pairs.
  int blocks_per_sm = 1;  // Caps the registers.
  int box_cells = 0;      // The cells of x that a warp adds up in shared memory.
};

inline constexpr int kWarps = 4;
inline constexpr int kTileLanes = 32;

// By the number of axes, from 1.
inline constexpr auto kForward = std::to_array<Shape>({{4, 4, 4, 8}, {4, 2, 4, 8}, {4, 1, 2, 6}});
inline constexpr auto kBackward =
    std::to_array<Shape>({{4, 2, 2, 8, 640}, {4, 2, 2, 5, 1024}, {2, 1, 1, 6, 640}});

// In rows of x crossed from one point to the next. Above these slopes, warps stand upright. That
// pays later forward, where it also splits each store into four.
inline constexpr float kSteepForward = 0.6F;
inline constexpr float kSteepBackward = 0.25F;
// Above this one, neighbouring points share no sectors.
inline constexpr float kScattered = 4;

// With innermost channels, lanes share a point as long as each keeps this many.
inline constexpr int kChannelsPerLane = 4;
// Two lanes share a point from this many channels on, although each then keeps fewer.
inline constexpr int kFewestShared = 4;

// The channels of a planar x that a block takes at most. Blocks drift apart as they go through
// their channels, and on a rough grid each of the planes between them must stay in L2.
inline constexpr int kGroupChannels = 16;
// Below this many blocks, channels are divided among more.
inline constexpr int kFewestForward = 1024;
inline constexpr int kFewestBackward = 2048;

}  // namespace outboard::resample::tuning
