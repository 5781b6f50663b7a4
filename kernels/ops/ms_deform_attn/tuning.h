// For the CUDA kernels. These follow from an H100's sizes, and were not found by a search.
#pragma once

namespace outboard::ms_deform_attn::tuning {

// The rows of the image that a patch of queries spans.
inline constexpr int kPatchHeight = 8;

// A gathering block's threads: a patch of 8 × 8 queries if they are pixels, and else few, so that
// a small call still spreads over the GPU.
inline constexpr int kThreadsOnPixels = 512;
inline constexpr int kThreadsElsewhere = 128;
inline constexpr int kFewBlocks = 512;           // Below this, they share out the channels too.
inline constexpr int kGatheringBlocksPerSm = 2;  // Caps the registers.
inline constexpr int kSamplesTogether = 2;       // Whose taps are loaded before any is used.

inline constexpr int kScatteringThreads = 256;
inline constexpr int kScatteringBlocksPerSm = 4;
inline constexpr int kTileQueries = 128;  // Half as many in float64.
inline constexpr int kTilePoints = 4;
inline constexpr int kTermsTogether = 4;
// The pixels of a window this wide, and kBins / kWindowWidth high, have a bin each.
inline constexpr int kBins = 2048;
inline constexpr int kWindowWidth = 53;

}  // namespace outboard::ms_deform_attn::tuning
