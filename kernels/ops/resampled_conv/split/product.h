// A correlation of halves (halves.h), as a matrix product whose operands are gathered on the way.
//
//   result      rows                columns           depth
//   an image    its pixels          its channels      taps, and the other image's channels
//   the kernel  narrow channels     wide channels     narrow pixels
#pragma once

#include "kernels/ops/resampled_conv/split/halves.h"

namespace outboard::resampled_conv::split {

inline constexpr int kTileSide = 128;
inline constexpr int kMostStride = 2;

// Along one axis, output i lies at place + i · spacing. Its tap a is number first_tap + a · spacing
// of the kernel, and meets pixel origin + i · stride + a · direction of the other image.
struct Reach {
  int outputs = 0, place = 0, taps = 0, first_tap = 0, origin = 0;
};

// The outputs that have the same taps. Only a strided correlation's wide image has several.
struct Phase {
  Reach y, x;
};

struct Work {
  bool makes_kernel = false;
  Halves left, right;
  int batch = 0;
  int height = 0, width = 0;  // Of the image that the taps meet.
  int kernel_width = 0;
  int stride = 1, direction = 1, spacing = 1;
  int phase_count = 1;
  Phase phases[kMostStride * kMostStride] = {};
  int column_rows = 0, tap_rows = 0;  // The steps between the rows of a kernel's halves.
  int columns = 0;
  // The depth is cut into slices, if the tiles alone would leave the GPU idle. Each has a result of
  // its own, with these strides along the usual four axes.
  int slices = 1;
  int result_elements = 0;
  int result_strides[4] = {};
  float* results = nullptr;

  OUTBOARD_INLINE int Pixels(const Phase& phase) const {
    return batch * phase.y.outputs * phase.x.outputs;
  }
  // A step is a line's worth of the depth.
  OUTBOARD_INLINE int Steps(const Phase& phase) const {
    return makes_kernel ? CeilDiv(Pixels(phase), kLineChannels)
                        : phase.y.taps * phase.x.taps * left.row_lines();
  }
  // The first phase has the most rows.
  int tiles() const {
    const int rows = makes_kernel ? left.channels : Pixels(phases[0]);
    return CeilDiv(rows, kTileSide) * CeilDiv(columns, kTileSide);
  }
  // Independent products: one for each tap of a kernel, or for each phase of an image.
  int products() const { return makes_kernel ? phases[0].y.taps * phases[0].x.taps : phase_count; }
};

// False if the current GPU cannot run Multiply.
bool EnableProducts();

// These only enqueue. AddSlices also moves a kernel's `taps` from before its columns to after them.
void Multiply(const Work& work, cudaStream_t stream);
void AddSlices(const Work& work, int taps, float* result, cudaStream_t stream);

}  // namespace outboard::resampled_conv::split
