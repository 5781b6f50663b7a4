#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/checkpoint.h"
#include "kernels/ops/deform_conv2d/deform_conv2d.h"

namespace outboard::deform_conv {
namespace {

// A pixel of the input next to a sample. The slopes are the weight's, by y and by x.
struct Corner {
  int64_t pixel;
  double weight, slopes[2];
};

std::vector<Corner> CornersAround(const Geometry& g, double y, double x) {
  std::vector<Corner> corners;
  if (g.edge == Edge::kOpen && (y == -1 || x == -1)) return corners;
  const auto inside = [](double at, const Axis& axis) {
    return at >= 0 && at < static_cast<double>(axis.size);
  };
  for (const int below : {0, 1}) {
    for (const int right : {0, 1}) {
      const double row = std::floor(y) + below;
      const double column = std::floor(x) + right;
      if (!inside(row, g.y) || !inside(column, g.x)) continue;
      const double along_y = 1 - std::abs(y - row);
      const double along_x = 1 - std::abs(x - column);
      corners.push_back({static_cast<int64_t>(row) * g.x.size + static_cast<int64_t>(column),
                         along_y * along_x,
                         {(2 * below - 1) * along_x, (2 * right - 1) * along_y}});
    }
  }
  return corners;
}

class Reference {
 public:
  Reference(const Plan& plan, const Buffers& buffers)
      : plan_(plan), g_(plan.geometry), buffers_(buffers) {}

  void Run() const {
    for (int slot = 0; slot < kDy; ++slot) {
      if (plan_.wants[slot]) std::fill_n(Out(slot), plan_.layouts[slot].elements(), 0.0);
    }
    const int64_t pixels = g_.image_pixels();
    for (int64_t at = 0; at < plan_.layouts[kDy].elements(); ++at) {
      const int64_t output = at / pixels % g_.outputs();
      if (!plan_.is_gradient) Out(0)[at] = plan_.has_bias ? In(kBias)[output] : 0;
      if (plan_.wants[kBias]) Out(kBias)[output] += In(kDy)[at];
      Checkpoint::Pass(1);
    }
    for (int64_t at = 0; at < g_.pixels() * g_.points(); ++at)
      Sample(at / pixels / g_.points(), at / pixels % g_.points(), at % pixels);
  }

 private:
  const double* In(int slot) const { return buffers_.Input<double>(slot); }
  double* Out(int slot) const { return buffers_.Output<double>(slot); }

  void Sample(int64_t n, int64_t point, int64_t pixel) const {
    const int64_t pixels = g_.image_pixels();
    const int64_t tap = point % g_.taps();
    const int64_t in_mask = (n * g_.points() + point) * pixels + pixel;
    const int64_t in_offset = 2 * (in_mask - pixel) + pixel;
    const auto usual = [](const Axis& axis, int64_t output, int64_t step) {
      return static_cast<double>(output * axis.stride - axis.padding + step * axis.dilation);
    };
    const double y = usual(g_.y, pixel / g_.x.outputs, tap / g_.x.taps) + In(kOffset)[in_offset];
    const double x =
        usual(g_.x, pixel % g_.x.outputs, tap % g_.x.taps) + In(kOffset)[in_offset + pixels];
    const double start = std::isnan(y) || std::isnan(x) ? NAN : 0;
    const double mask = plan_.has_mask ? In(kMask)[in_mask] : 1;
    const std::vector<Corner> corners = CornersAround(g_, y, x);

    const int64_t first = point / g_.taps() * g_.point_channels;
    for (int64_t channel = first; channel < first + g_.point_channels; ++channel) {
      const int64_t plane = (n * g_.channels + channel) * g_.y.size * g_.x.size;
      double value = start;
      double slopes[2] = {start, start};
      for (const Corner& corner : corners) {
        value += corner.weight * In(kInput)[plane + corner.pixel];
        for (const int d : {0, 1}) slopes[d] += corner.slopes[d] * In(kInput)[plane + corner.pixel];
      }
      const double gradient = Convolve(n, channel, tap, pixel, mask * value);
      if (plan_.wants[kMask]) Out(kMask)[in_mask] += gradient * value;
      for (int d = 0; d < 2 && plan_.wants[kOffset]; ++d)
        Out(kOffset)[in_offset + d * pixels] += gradient * mask * slopes[d];
      for (const Corner& corner : corners) {
        if (plan_.wants[kInput])
          Out(kInput)[plane + corner.pixel] += gradient * mask * corner.weight;
      }
    }
  }

  // Adds an element of the columns to y or to dweight, and returns its gradient.
  double Convolve(int64_t n, int64_t channel, int64_t tap, int64_t pixel, double column) const {
    const int64_t first = channel / g_.group_inputs * g_.group_outputs;
    double gradient = 0;
    for (int64_t output = first; output < first + g_.group_outputs; ++output) {
      const int64_t in_y = (n * g_.outputs() + output) * g_.image_pixels() + pixel;
      const int64_t in_weight =
          (output * g_.group_inputs + channel % g_.group_inputs) * g_.taps() + tap;
      if (plan_.is_gradient) {
        gradient += In(kDy)[in_y] * In(kWeight)[in_weight];
        if (plan_.wants[kWeight]) Out(kWeight)[in_weight] += In(kDy)[in_y] * column;
      } else {
        Out(0)[in_y] += In(kWeight)[in_weight] * column;
      }
    }
    Checkpoint::Pass(g_.group_outputs);
    return gradient;
  }

  const Plan& plan_;
  const Geometry& g_;
  const Buffers& buffers_;
};

}  // namespace

void Family::RunReference(const Plan& plan, const Buffers& buffers) {
  Reference(plan, buffers).Run();
}

}  // namespace outboard::deform_conv
