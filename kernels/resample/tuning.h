// For the linear kernels. Measured on an H100 80GB HBM3.
#pragma once

#include <array>

namespace outboard::resample::tuning {

struct Shape {
  int rows;           // Points, one below the other, that a thread takes.
  int channels;       // Channels whose loads a thread issues together.
  int blocks_per_sm;  // Caps the registers.
};

inline constexpr int kWarps = 4;

// By the number of axes, from 1.
inline constexpr auto kForward = std::to_array<Shape>({{4, 1, 8}, {4, 1, 8}, {1, 2, 10}});
inline constexpr auto kBackward = std::to_array<Shape>({{2, 1, 8}, {2, 1, 8}, {1, 1, 8}});

// With innermost channels, lanes share a point as long as each keeps this many.
inline constexpr int kChannelsPerLane = 4;
// Below this many blocks, channels are divided among more.
inline constexpr int kFewestBlocks = 1024;

}  // namespace outboard::resample::tuning
