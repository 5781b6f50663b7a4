// The classes of problems that the tensor-core kernel is unrolled for, and the choice of a kernel.
#pragma once

#include "kernels/core/numeric.h"
#include "kernels/ops/filtered_lrelu/filtered_lrelu.h"

namespace outboard::filtered_lrelu {

// A filter may have this many taps per unit of its factor. Shorter ones are padded with zeros.
inline constexpr int kTapsPerPhase = 6;

struct Stage {
  int factor;
  bool separable;

  constexpr int taps() const { return kTapsPerPhase * factor; }
};

// A warp of the tensor-core kernel walks down a strip of the result.
struct Strip {
  int width;         // A multiple of 8.
  int steady_tiles;  // Tiles of z that it computes without asking whether they are needed.
};

struct Variant {
  Stage up, down;
  Strip planar, channels_last;
};

// The tensor-core kernel takes 32 rows of z a step, and finishes rows up to this many later.
inline constexpr int kStepRows = 32, kLongestLag = 8;

// The walking warps in a block of the tensor-core kernel. With channels last, each has one channel.
inline constexpr int kPlanarWarps = 4, kChannelsLastWarps = 8;

// A forward call on tensor cores leaves this many int flags in the workspace (see trial.cuh).
inline constexpr int kTrials = 2;

// Sets the plan's kernel, variant and tilings.
void ChooseKernel(Planner& planner, Plan& plan);

Tiling TilingOf(const Plan& plan, int width, int height);

// Cuts the result into strips. Their height and the longest lag make whole steps.
Tiling StripsFor(const Plan& plan, int down, const Strip& strip);

// Partial sums per channel.
inline int64_t PartialsOf(const Plan& plan, const Tiling& tiling) {
  return plan.batch * tiling.tiles_y * tiling.tiles_x;
}

}  // namespace outboard::filtered_lrelu
