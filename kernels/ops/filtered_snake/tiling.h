// How the CUDA kernel cuts the rows of x into tiles. cuda.cu has the drawing.
#pragma once

#include "kernels/ops/filtered_snake/filters.h"
#include "kernels/ops/filtered_snake/tuning.h"

namespace outboard::snake {

inline constexpr int kQuad = 4;
inline constexpr int kTileQuads = tuning::kThreads * tuning::kQuadsPerThread;

// The quads that a filter reaches to either side.
OUTBOARD_INLINE constexpr int MarginOf(int taps) {
  return ReachOf(taps) > kQuad ? CeilDiv(ReachOf(taps), kQuad) : 1;
}

// Those that a tile has results for. Each of the two filters takes a margin at either end.
OUTBOARD_INLINE constexpr int InnerQuadsOf(int taps) { return kTileQuads - 4 * MarginOf(taps); }

static_assert(InnerQuadsOf(kMostTaps) > 0);

// With its margins. A row that starts between two aligned addresses is moved by up to three places.
inline int QuadsPerRow(const Plan& plan) {
  const int moved = plan.length % kQuad == 0 ? 0 : kQuad - 1;
  return CeilDiv(plan.length + moved, kQuad) + 2 * MarginOf(plan.taps);
}

// The most that a row can touch.
inline int TilesPerRow(const Plan& plan) {
  return plan.length == 0 ? 0 : CeilDiv(QuadsPerRow(plan) - 1, InnerQuadsOf(plan.taps)) + 1;
}

}  // namespace outboard::snake
