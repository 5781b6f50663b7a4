#pragma once

#include <cstdint>

#include "kernels/core/numeric.h"
#include "kernels/cuda/card.h"
#include "kernels/ops/upfirdn2d/upfirdn2d.h"

namespace outboard::upfirdn2d {

// A class of problems with unrolled CUDA kernels: a square filter and the same factors on both
// axes, at most one of which exceeds 1.
struct Variant {
  int taps;
  bool separable;
  int up, down;
  int item_x, item_y;  // The outputs that a thread computes at once; multiples of `up`.
  int tile_bytes;      // The shared memory to aim for.

  constexpr Variant WithItem(int x, int y) const {
    return {taps, separable, up, down, x, y, tile_bytes};
  }

  // The input samples under `outputs` consecutive outputs, the first of which starts on a sample.
  constexpr int Window(int outputs) const { return ((outputs - 1) * down + taps - 1) / up + 1; }
  // The input samples that `outputs` outputs advance by.
  constexpr int Advance(int outputs) const { return outputs * down / up; }
  // Spare shared memory on both sides of an input tile, which masked loads may touch.
  constexpr int MarginBytes(int element) const { return RoundUp(Window(item_x) * element, 16); }
};

// Items start `shift` outputs before the image, so that their first tap falls on an input sample
// and every tap's phase is a compile-time constant.
struct ShiftedAxis {
  int in, out;
  int shift;
  int origin;  // The input sample under that first tap.

  explicit ShiftedAxis(const Axis& axis)
      : in(static_cast<int>(axis.in)),
        out(static_cast<int>(axis.out)),
        shift(static_cast<int>(Modulo(-axis.pad, axis.up))),
        origin(static_cast<int>((-shift * axis.down - axis.pad) / axis.up)) {}

  int Items(int item_size) const { return CeilDiv(out + shift, item_size); }
};

// A thread of the streamed kernel walks down a ribbon of the output.
struct Ribbon {
  int columns;
  int most_rows;
  int load_bytes;     // Of one load.
  int rows_ahead;     // Input rows that are on their way to its registers.
  int blocks_per_sm;  // Caps the registers.
};

// The ribbons in a row of the output. If rows are not aligned, the first one starts early enough
// for its pack to take the start of any row (see RowWriter).
struct RibbonsAcross {
  bool aligned;
  int lead = 0;  // In columns.
  int count;

  RibbonsAcross(const Axis& axis, int columns, bool starts_aligned) {
    const ShiftedAxis x(axis);
    aligned = starts_aligned && x.shift == 0 && x.out % columns == 0;
    if (!aligned) lead = x.shift + RoundUp(columns - 1 - x.shift, static_cast<int>(axis.up));
    count = CeilDiv(x.out + lead, columns);
  }

  // If rows are not aligned, one lane of each warp only helps its neighbour.
  int PerBlock(int threads) const { return aligned ? threads : threads - threads / 32; }
};

// A thread of the channels-last kernel walks down a ribbon too.
struct PixelRibbon {
  int columns;
  int most_rows;
  int steps_ahead;    // Those whose input is on its way to its registers.
  int blocks_per_sm;  // Caps the registers.
};

// The channels that a thread of the channels-last kernel computes at once.
inline constexpr int kLanesPerThread = 4;

// Sets the plan's variant, and its tiling or its ribbons, if an unrolled kernel suits it.
void ChooseVariant(Plan& plan, const Card& card);

}  // namespace outboard::upfirdn2d
