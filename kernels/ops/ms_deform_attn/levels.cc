#include "kernels/ops/ms_deform_attn/levels.h"

#include "kernels/core/error.h"
#include "kernels/cpu/checkpoint.h"

namespace outboard::ms_deform_attn {

std::vector<Level> Levels::Checked() const {
  std::vector<Level> levels;
  for (int64_t l = 0; l < count_; ++l) {
    Checkpoint::Pass(16);
    if (levels.emplace_back((*this)[l]).fits) continue;
    const bool starts_inside = starts_[l] >= 0 && starts_[l] <= pixels_;
    throw InvalidArgument(starts_inside ? "spatial_shapes" : "level_start_index", "level ", l,
                          " has the shape ", ToString({shapes_[2 * l], shapes_[2 * l + 1]}),
                          " and starts at ", starts_[l], "; it must lie within value's ", pixels_,
                          " pixels");
  }
  return levels;
}

}  // namespace outboard::ms_deform_attn
