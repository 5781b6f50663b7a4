#pragma once

#include <cstdint>

namespace outboard::resample {

struct Plan;

// How the linear kernels divide a call among blocks. They see an image's points as planes of rows.
// A block takes one tile of a plane, for one group of channels.
struct Tiling {
  int row_points = 0, plane_rows = 0;
  int tiles_x = 0, tiles_y = 0, planes = 0;
  int lanes = 1;  // Neighbouring lanes that share a point and divide its channels: a power of two.
  int group_channels = 0, groups = 1;
};

// For a plan with `linear_kernel`.
Tiling ChooseTiling(const Plan& plan);

}  // namespace outboard::resample
