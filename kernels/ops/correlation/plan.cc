#include <algorithm>
#include <numeric>

#include "kernels/core/planner.h"
#include "kernels/cuda/card.h"
#include "kernels/ops/correlation/correlation.h"
#include "kernels/ops/correlation/tuning.h"

namespace outboard::correlation {
namespace {

// Within these, every position in a plane fits 32 bits.
constexpr int64_t kLargestArgument = 4096;
constexpr int64_t kLargestPlane = 1 << 30;

// `axis` is 0 for the height.
int ReadArgument(const Planner& planner, std::string_view name, int axis) {
  const bool is_padding = name == "padding";
  const int64_t least = is_padding ? -kLargestArgument : 1;
  const Dims values = planner.Ints(name, {is_padding ? 0 : 1});
  const auto is_valid = [&](int64_t value) { return value >= least && value <= kLargestArgument; };
  if (values.empty() || values.size() > 2 || !std::ranges::all_of(values, is_valid)) {
    throw InvalidArgument(name, "is ", Printable(ToString(values)), "; give an integer from ",
                          least, " to ", kLargestArgument, ", or [height, width]");
  }
  return static_cast<int>(axis == 0 ? values.front() : values.back());
}

Axis ReadAxis(const Planner& planner, int index) {
  const auto read = [&](std::string_view name) { return ReadArgument(planner, name, index); };
  return {.window = read("kernel_size"),
          .stride = read("stride"),
          .padding = read("padding"),
          .dilation = read("dilation"),
          .patch = read("patch_size"),
          .patch_step = read("dilation_patch")};
}

void PlacePoints(Axis& axis, bool has_windows) {
  const int span = (axis.window - 1) * axis.dilation + 1;
  const int padded = axis.size + 2 * axis.padding;
  if (padded < span) {
    throw InvalidArgument("padding", "is ", axis.padding, ", which leaves ", padded,
                          " pixels for a window that spans ", span,
                          "; add padding, or lower kernel_size or dilation");
  }
  axis.outputs = (padded - span) / axis.stride + 1;
  axis.pitch = axis.window > 1 ? std::gcd(axis.stride, axis.dilation) : axis.stride;
  axis.period = std::lcm(axis.pitch, axis.patch_step);
  axis.first = -axis.padding;
  int last = axis.first + (axis.outputs - 1) * axis.stride + span - 1;
  if (has_windows) {
    if (axis.first < 0) axis.first = Modulo(axis.first, axis.pitch);
    last = std::min(last, axis.size - 1);
  }
  axis.points = last < axis.first ? 0 : (last - axis.first) / axis.pitch + 1;
}

Plan PlanShape(const Planner& planner) {
  const TensorSpec& a = planner.Input(kA);
  if (a.rank() != 4) {
    throw InvalidArgument("a", "has shape ", ToString(a.shape),
                          "; pass [batch, channels, height, width]");
  }
  planner.InputLike(kB, a);
  Plan plan;
  plan.dtype = a.dtype;
  plan.images = a.shape[0];
  plan.channels = a.shape[1];
  plan.down = ReadAxis(planner, 0);
  plan.across = ReadAxis(planner, 1);
  const Dims padded = {a.shape[2] + int64_t{2} * std::max(plan.down.padding, 0),
                       a.shape[3] + int64_t{2} * std::max(plan.across.padding, 0)};
  if (StepsThrough(padded) > kLargestPlane) {
    throw InvalidArgument("a", "has shape ", ToString(a.shape),
                          "; with its padding, an image can have up to 2^30 pixels");
  }
  plan.down.size = static_cast<int>(a.shape[2]);
  plan.across.size = static_cast<int>(a.shape[3]);
  for (Axis* axis : {&plan.down, &plan.across}) PlacePoints(*axis, plan.has_windows());
  return plan;
}

// `rows` and `columns` are those of each of its planes.
TensorSpec ByShift(const Plan& plan, DType dtype, int rows, int columns) {
  const Dims shape = {plan.images, plan.down.patch, plan.across.patch, rows, columns};
  ValidateShape("patch_size", shape);
  return TensorSpec::Contiguous(dtype, shape);
}

void PlanWork(Planner& planner, Plan& plan, const TensorSpec& y) {
  const auto products =
      ByShift(plan, ComputeType(plan.dtype), plan.down.points, plan.across.points);
  const double windows = StepsThrough({plan.down.window, plan.across.window});
  const double channels = StepsThrough({plan.channels});
  // The reference visits every tap of every window, and a gradient every pixel.
  const double terms = planner.backend() == Backend::kReference
                           ? StepsThrough(y.shape) * windows * channels
                           : StepsThrough(products.shape) * channels;
  const double searches = StepsThrough({plan.images, plan.down.size, plan.across.size}) *
                          (plan.down.patch + plan.across.patch);
  const int widest = std::max(plan.across.points, plan.across.outputs);
  planner.AddCost({.operations = (plan.is_gradient ? 2 * terms + searches : terms) +
                                 StepsThrough(y.shape) * windows,
                   .scratch_bytes = plan.has_windows() ? 20.0 * widest : 0});
  if (plan.has_windows()) planner.ReserveWorkspace(products.extent_bytes());
  if (planner.backend() != Backend::kCuda) return;
  plan.processors = CurrentCard().processors;
  const int64_t longest = plan.is_gradient ? plan.shifts() : plan.channels;
  planner.NameKernel(longest > tuning::kLongestTiledSum ? "long_sums" : "tiled");
}

Plan PlanFor(Planner& planner, bool is_gradient) {
  Plan plan = PlanShape(planner);
  plan.is_gradient = is_gradient;
  const TensorSpec y = ByShift(plan, plan.dtype, plan.down.outputs, plan.across.outputs);
  const auto planes = TensorSpec::Contiguous(plan.dtype, planner.Input(kA).shape);
  // The CPU's vectors run along the channels, and a GPU's warps along the rows.
  const bool on_cpu = planner.backend() == Backend::kCpu;
  const DType read_as = on_cpu ? ComputeType(plan.dtype) : plan.dtype;
  for (const int slot : {kA, kB}) {
    planner.Read(slot, on_cpu ? TensorSpec::WithInnermost(read_as, planes.shape, 1) : planes,
                 Access::kByBatch);
    if (is_gradient && planner.Wants(slot)) planner.Write(slot, planes, Access::kByBatch);
  }
  if (is_gradient) {
    planner.InputLike(kDy, y);
    planner.Read(kDy, y.As(read_as), Access::kByBatch);
  } else {
    planner.Write(kY, y, Access::kByBatch);
  }
  PlanWork(planner, plan, y);
  return plan;
}

}  // namespace
}  // namespace outboard::correlation

namespace outboard {

correlation::Plan SpatialCorrelation::MakePlan(Planner& planner) {
  return correlation::PlanFor(planner, false);
}

correlation::Plan SpatialCorrelationGrad::MakePlan(Planner& planner) {
  return correlation::PlanFor(planner, true);
}

}  // namespace outboard
