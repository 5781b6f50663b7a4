// The GPU's choices are for an H100's sizes.
#pragma once

#include <cstdint>

#include "kernels/core/long_sums.h"

namespace outboard::deform_conv::tuning {

// Columns hold each channel once for each tap, so this bounds the workspace. Smaller slabs would
// leave multiprocessors without tiles.
inline constexpr int64_t kSlabBytesPerProcessor = 2 << 20;

// Sampling. A block's warps take the same patch of pixels, each for a point of its own.
inline constexpr int kMostPoints = 9;
inline constexpr int kSamplingBlocks = 3;  // On a multiprocessor. It limits the registers.
inline constexpr int kPatchWidth = 8;
inline constexpr int kTeamBytes = 128;  // What the lanes of one sample read side by side.
// A warp takes fewer pixels while a multiprocessor would get fewer warps than this.
inline constexpr int kEnoughWarps = 32;

// Scattering in order. A tile is so many pixels wide, and the window of its sort so many cells.
inline constexpr int kScatteringWidth = 16, kWindowSide = 32;
inline constexpr int kScatteringThreads = 256;
inline constexpr int kScatteringBlocks = 3;  // On a multiprocessor.
inline constexpr int kSamplesInFlight = 4;
// With fewer elements in the columns, the atomics take less time than another launch.
inline constexpr int64_t kFewestSortedPerProcessor = 24 << 10;

// Products. The three stages of a tile fit the 48 KiB that every card gives a block.
inline constexpr int kTileRows = 128, kTileColumns = 64;
inline constexpr int kStageBytes = 64, kStages = 3;  // The bytes are a row's, along the sum.
inline constexpr int kProductBlocks = 3;             // On a multiprocessor.
// A stage adds up 16 float32 terms by itself, so a part's sum has few enough steps.
inline constexpr int64_t kShortestPart = 256, kLongestPart = 16 * kLongestFloatSum;

inline constexpr int64_t kBiasPixels = 512;  // For one block.

// On tensor cores, float32 takes three products of tf32. That pays only on the large chips of each
// generation.
constexpr bool SplitsFloat32(int capability) {
  return capability == 80 || capability == 90 || capability / 10 == 10;
}

// The CPU. A thread takes a tile of pixels, or of channels for the weights' gradient.
inline constexpr int64_t kCpuTile = 32, kCpuTileBytes = 1 << 20;
inline constexpr int64_t kCpuSlabBytes = 8 << 20, kCpuSlabPixels = kTermsPerBlock * kTermsPerBlock;

}  // namespace outboard::deform_conv::tuning
