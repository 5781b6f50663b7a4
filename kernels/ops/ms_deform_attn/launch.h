// How the CUDA kernels divide a call.
#pragma once

#include "kernels/core/numeric.h"
#include "kernels/ops/ms_deform_attn/ms_deform_attn.h"
#include "kernels/ops/ms_deform_attn/tuning.h"

namespace outboard::ms_deform_attn {

// Eight lanes with four channels each read a usual head's pixel, 128 bytes, in one go.
inline constexpr int kLanesPerRow = 8;
inline constexpr int kPackedChannels = 4;
inline constexpr int kTileChannels = kLanesPerRow * kPackedChannels;

// In an encoder, query i is pixel i, and samples the levels around its own place.
OUTBOARD_INLINE bool QueriesMayBePixels(const Sizes& sizes) {
  return sizes.queries == sizes.pixels;
}

inline int GatheringThreads(const Sizes& sizes) {
  return QueriesMayBePixels(sizes) ? tuning::kThreadsOnPixels : tuning::kThreadsElsewhere;
}

constexpr int TileQueries(int64_t element_bytes) {
  return tuning::kTileQueries / (element_bytes == 8 ? 2 : 1);
}

// The grids' axes. Blocks that run together read the same sectors, since the last is the fastest.

inline Dims GatheringBlocks(const Plan& plan) {
  const Sizes& sizes = plan.sizes;
  const int64_t tiles = CeilDiv(sizes.queries, GatheringThreads(sizes) / kLanesPerRow);
  // Few rows of many channels would leave the GPU idle. A gradient needs its row's whole sum.
  const int64_t room = tuning::kFewBlocks / std::max<int64_t>(sizes.batch * tiles * sizes.heads, 1);
  const int64_t parts = std::min<int64_t>(room, CeilDiv(sizes.channels, kTileChannels));
  return {sizes.batch, tiles, sizes.heads, plan.gradient ? 1 : std::max<int64_t>(parts, 1)};
}

inline Dims ScatteringBlocks(const Plan& plan) {
  const Sizes& sizes = plan.sizes;
  return {sizes.batch,  CeilDiv(sizes.queries, TileQueries(SizeOf(plan.dtype))),
          sizes.heads,  CeilDiv(sizes.channels, kTileChannels),
          sizes.levels, CeilDiv(sizes.points, tuning::kTilePoints)};
}

// Writes y, or the gradients for the locations and the weights.
void LaunchGather(const Plan& plan, const Buffers& buffers, cudaStream_t stream);
// Writes the gradient for value.
void LaunchScatter(const Plan& plan, const Buffers& buffers, cudaStream_t stream);

}  // namespace outboard::ms_deform_attn
