// The two tables that say where the levels lie in `value`. They may hold anything, and a client may
// rewrite them during a call. So each entry is read once for a use, and checked then.
#pragma once

#include <vector>

#include "kernels/core/numeric.h"
#include "kernels/ops/ms_deform_attn/ms_deform_attn.h"

namespace outboard::ms_deform_attn {

// One that does not fit is empty.
struct Level {
  int start = 0, height = 0, width = 0;
  bool fits = false;
};

class Levels {
 public:
  Levels(const Plan& plan, const Buffers& buffers)
      : shapes_{buffers.inputs[kShapes], plan.wide_shapes},
        starts_{buffers.inputs[kStarts], plan.wide_starts},
        count_(plan.sizes.levels),
        pixels_(plan.sizes.pixels) {}

  OUTBOARD_INLINE Level operator[](int64_t level) const {
    const int64_t height = shapes_[2 * level];
    const int64_t width = shapes_[2 * level + 1];
    const int64_t start = starts_[level];
    if (!IsSize(height) || !IsSize(width) || !IsSize(start) || start + height * width > pixels_)
      return {};
    return {static_cast<int>(start), static_cast<int>(height), static_cast<int>(width), true};
  }

  // For tables in host memory. Throws an Error unless all levels fit.
  std::vector<Level> Checked() const;

 private:
  struct Table {
    const void* data;
    bool wide;

    OUTBOARD_INLINE int64_t operator[](int64_t index) const {
      return wide ? static_cast<const int64_t*>(data)[index]
                  : static_cast<const int32_t*>(data)[index];
    }
  };

  OUTBOARD_INLINE static bool IsSize(int64_t value) {
    return static_cast<uint64_t>(value) <= uint64_t{kMostPixels};
  }

  Table shapes_, starts_;
  int count_, pixels_;
};

}  // namespace outboard::ms_deform_attn
