#include <algorithm>

#include "kernels/cpu/checkpoint.h"
#include "kernels/ops/correlation/correlation.h"

namespace outboard::correlation {
namespace {

// Calls `visit(pixel of a, pixel of b)` for the taps of one output and shift that are in the image.
template <class Visit>
void ForEachTap(const Axis& axis, int64_t output, int64_t shift, Visit visit) {
  Checkpoint::Pass(axis.window);
  for (int64_t tap = 0; tap < axis.window; ++tap) {
    const int64_t in_a = output * axis.stride - axis.padding + tap * axis.dilation;
    const int64_t in_b = in_a + (shift - (axis.patch - 1) / 2) * axis.patch_step;
    if (std::min(in_a, in_b) >= 0 && std::max(in_a, in_b) < axis.size) visit(in_a, in_b);
  }
}

// Calls `visit(index in a, index in b)` for each term of y[index].
template <class Visit>
void ForEachTerm(const Plan& plan, int64_t index, Visit visit) {
  const Axis& down = plan.down;
  const Axis& across = plan.across;
  const int64_t output = index % plan.outputs();
  const int64_t shift = index / plan.outputs() % plan.shifts();
  const int64_t image = index / plan.outputs() / plan.shifts();
  ForEachTap(down, output / across.outputs, shift / across.patch, [&](int64_t ra, int64_t rb) {
    ForEachTap(across, output % across.outputs, shift % across.patch, [&](int64_t ca, int64_t cb) {
      InPieces(plan.channels, 1, [&](int64_t begin, int64_t end) {
        for (int64_t channel = begin; channel < end; ++channel) {
          const int64_t plane = (image * plan.channels + channel) * plan.pixels();
          visit(plane + ra * across.size + ca, plane + rb * across.size + cb);
        }
      });
      Checkpoint::Pass(plan.channels);
    });
  });
}

}  // namespace

void Family::RunReference(const Plan& plan, const Buffers& buffers) {
  const auto* a = buffers.Input<double>(kA);
  const auto* b = buffers.Input<double>(kB);
  const int64_t outputs = plan.images * plan.shifts() * plan.outputs();
  if (!plan.is_gradient) {
    for (int64_t index = 0; index < outputs; ++index) {
      double sum = 0;
      ForEachTerm(plan, index, [&](int64_t in_a, int64_t in_b) { sum += a[in_a] * b[in_b]; });
      buffers.Output<double>(kY)[index] = sum;
    }
    return;
  }
  auto* da = buffers.Output<double>(kA);
  auto* db = buffers.Output<double>(kB);
  for (double* gradient : {da, db}) {
    if (gradient != nullptr) std::fill_n(gradient, plan.images * plan.channels * plan.pixels(), 0);
  }
  for (int64_t index = 0; index < outputs; ++index) {
    const double dy = buffers.Input<double>(kDy)[index];
    ForEachTerm(plan, index, [&](int64_t in_a, int64_t in_b) {
      if (da != nullptr) da[in_a] += dy * b[in_b];
      if (db != nullptr) db[in_b] += dy * a[in_a];
    });
  }
}

}  // namespace outboard::correlation
