#include <algorithm>
#include <bit>

#include "kernels/core/planner.h"
#include "kernels/ops/resample/curvature.h"
#include "kernels/ops/resample/long_sums.h"

namespace outboard::resample {
namespace {

enum class Units : uint8_t { kIndex, kCorners, kEdges };

constexpr auto kBoundaryNames =
    NameList("constant", "replicate", "circular", "symmetric", "reflect");

void ReadModes(const Planner& planner, Geometry<double>& geometry) {
  geometry.interp = planner.Choice<Interp>("interp", NameList("linear", "nearest", "cubic"));
  geometry.edge = planner.Choice<Edge>("edge", NameList("taps", "fold", "cut", "open"));
  geometry.rounding = planner.Choice<Rounding>("rounding", NameList("half_even", "half_up"));
  geometry.cval = planner.Number("cval").value_or(0);
  if (geometry.edge == Edge::kOpen && geometry.cval != 0) {
    throw InvalidArgument("cval", "is ", geometry.cval, " but edge is 'open'; use 0, or 'cut'");
  }

  const Names modes = planner.Strings("boundary", {"constant"});
  const auto count = std::ssize(modes);
  const int sides = 2 * geometry.rank;
  if (count != 1 && count != geometry.rank && count != sides) {
    throw InvalidArgument("boundary", "has ", count, " modes for ", geometry.rank,
                          " axes; give one, one per axis, or a (lower, upper) pair per axis");
  }
  const auto side = [&](int index) {
    return static_cast<Boundary>(IndexOf("boundary", modes[index * count / sides], kBoundaryNames));
  };
  for (int d = 0; d < geometry.rank; ++d) {
    Axis<double>& axis = geometry.axes[d];
    axis.lower = side(2 * d);
    axis.upper = side(2 * d + 1);
    if (geometry.edge == Edge::kFold && axis.lower != axis.upper) {
      throw InvalidArgument("boundary", "[", Printable(Join(modes)),
                            "] differs between the sides of axis ", d,
                            "; edge 'fold' needs one mode on both");
    }
  }
}

// The two layouts in which the point axes merge into one: `axis` innermost, or in planes.
TensorSpec Arranged(const TensorSpec& like, int axis, bool innermost) {
  return innermost ? TensorSpec::WithInnermost(like.dtype, like.shape, axis)
                   : TensorSpec::WithPlanes(like.dtype, like.shape, axis);
}

// Whether to keep `axis` innermost: as the tensor has it, else as row-major order does.
bool KeepsInnermost(const Planner& planner, const TensorSpec& spec, int axis) {
  const bool row_major = axis == spec.rank() - 1;
  if (planner.backend() == Backend::kReference) return row_major;
  const bool other_order = !spec.SameLayout(Arranged(spec, axis, row_major)) &&
                           spec.SameLayout(Arranged(spec, axis, !row_major));
  return row_major != other_order;
}

Strides StridesOf(const TensorSpec& layout, int axis, bool innermost) {
  return {.batch = layout.shape[0] == 1 ? 0 : layout.strides[0],
          .point = innermost ? layout.shape[axis] : 1,
          .channel = layout.strides[axis]};
}

struct Layouts {
  TensorSpec x, coords, y;
};

// Returns the point axes.
Dims ReadPoints(Planner& planner, Plan& plan, Layouts& layouts) {
  Geometry<double>& geometry = plan.geometry;
  const TensorSpec& coords = planner.CompanionOf(kCoords, plan.dtype);
  const int64_t coords_axis = planner.Int("coords_axis", -1);
  if (coords_axis != -1 && coords_axis != 1) {
    throw InvalidArgument("coords_axis", "is ", coords_axis, "; use -1 or 1");
  }
  const int axis = coords_axis == 1 ? 1 : coords.rank() - 1;
  if (coords.rank() < 2 || coords.shape[axis] != geometry.rank) {
    throw InvalidArgument("coords", "has shape ", ToString(coords.shape), " but x has ",
                          geometry.rank, " spatial axes; pass a batch axis first and ",
                          geometry.rank, " components along axis ", coords_axis);
  }
  geometry.coords_batch = coords.shape[0];
  if (geometry.x_batch != geometry.coords_batch && geometry.x_batch != 1 &&
      geometry.coords_batch != 1) {
    throw InvalidArgument("coords", "has batch ", geometry.coords_batch, " but x has batch ",
                          geometry.x_batch, "; make them equal, or one of them 1");
  }
  geometry.batch = geometry.x_batch == 1 ? geometry.coords_batch : geometry.x_batch;
  const bool innermost = KeepsInnermost(planner, coords, axis);
  layouts.coords = Arranged(coords, axis, innermost);
  geometry.coords = StridesOf(layouts.coords, axis, innermost);
  plan.wide_coords = coords.dtype != plan.dtype;

  Dims points = coords.shape;
  points.erase(points.begin() + axis);
  points.erase(points.begin());
  geometry.points = TensorSpec{.shape = points, .strides = {}}.elements();
  plan.row_points = points.empty() ? 1 : points.back();
  plan.column_points = points.size() < 2 ? 1 : points.end()[-2];
  return points;
}

void PlaceAxes(const Planner& planner, const TensorSpec& x, int first_axis,
               Geometry<double>& geometry) {
  const auto units = planner.Choice<Units>("units", NameList("index", "corners", "edges"));
  const bool reversed = planner.Choice<bool>("order", NameList("axes", "reversed"));
  for (int d = 0; d < geometry.rank; ++d) {
    Axis<double>& axis = geometry.axes[d];
    axis.size = x.shape[first_axis + d];
    axis.stride = x.strides[first_axis + d];
    axis.component = (reversed ? geometry.rank - 1 - d : d) * geometry.coords.channel;
    axis.last = static_cast<double>(axis.size - 1);
    if (units != Units::kIndex) {
      axis.shift = axis.last / 2;
      axis.scale = units == Units::kCorners ? axis.shift : static_cast<double>(axis.size) / 2;
    }
    if (axis.size > 0) continue;
    const bool sampled = geometry.batch > 0 && geometry.points > 0 && geometry.channels > 0;
    if (sampled && (axis.lower != Boundary::kConstant || axis.upper != Boundary::kConstant)) {
      throw InvalidArgument("x", "has shape ", ToString(x.shape),
                            ", which leaves nothing to sample; use the constant boundary");
    }
    axis.lower = axis.upper = Boundary::kConstant;
  }
}

Layouts ReadGeometry(Planner& planner, Plan& plan) {
  Geometry<double>& geometry = plan.geometry;
  const TensorSpec& x = planner.Input(kX);
  if (x.rank() < 3 || x.rank() > kMaxAxes + 2) {
    throw InvalidArgument("x", "has shape ", ToString(x.shape),
                          "; pass a batch axis, 1 to 3 spatial axes and a channel axis");
  }
  plan.dtype = x.dtype;
  plan.x_elements = x.elements();
  geometry.rank = x.rank() - 2;
  ReadModes(planner, geometry);

  const bool channels_first = planner.Choice<bool>("channels", NameList("last", "first"));
  const int x_channels = channels_first ? 1 : x.rank() - 1;
  bool innermost = KeepsInnermost(planner, x, x_channels);
  Layouts layouts;
  layouts.x = Arranged(x, x_channels, innermost);
  geometry.x = StridesOf(layouts.x, x_channels, innermost);
  geometry.x_batch = x.shape[0];
  geometry.channels = x.shape[x_channels];

  TensorSpec y{x.dtype, ReadPoints(planner, plan, layouts), {}};
  y.shape.insert(channels_first ? y.shape.begin() : y.shape.end(), geometry.channels);
  y.shape.insert(y.shape.begin(), geometry.batch);
  ValidateShape("y", y.shape);
  const int y_channels = channels_first ? 1 : y.rank() - 1;
  if (plan.order > 0) innermost = KeepsInnermost(planner, planner.InputLike(kDy, y), y_channels);
  layouts.y = Arranged(y, y_channels, innermost);
  geometry.y = StridesOf(layouts.y, y_channels, innermost);
  PlaceAxes(planner, layouts.x, channels_first ? 2 : 1, geometry);
  return layouts;
}

bool SuitsLinearKernel(const Planner& planner, const Plan& plan) {
  const Geometry<double>& geometry = plan.geometry;
  if (plan.x_elements == 0 || geometry.points == 0 || geometry.batch == 0) return false;
  // Its sum for a point's gradient is short, and stays within one batch element.
  const bool sums_too_much = plan.order == 1 && planner.Wants(kForCoords) &&
                             (geometry.coords_batch != geometry.batch || HasLongSums(plan));
  const bool exact_in_float = std::ranges::all_of(
      geometry.axes, [](const Axis<double>& axis) { return axis.size <= (1 << 24); });
  // It keeps sums of offsets within one batch element in 32 bits.
  const int64_t largest = std::max(plan.x_elements / geometry.x_batch,
                                   geometry.points * std::max<int64_t>(geometry.channels, 3));
  return geometry.interp == Interp::kLinear && plan.order < 2 && plan.dtype != DType::kFloat64 &&
         !sums_too_much && exact_in_float && largest <= (1 << 29);
}

// Chooses how the gradient for x is summed, and reserves what that takes.
void PlanSummation(Planner& planner, Plan& plan, bool deterministic) {
  const Geometry<double>& geometry = plan.geometry;
  if (planner.backend() == Backend::kCuda && deterministic) {
    // One grid keeps 52 bits less the headroom. The linear kernel bounds whole points, not terms.
    constexpr int kFloatBits = 26;
    const int64_t points = geometry.points * (geometry.x_batch == 1 ? geometry.batch : 1);
    plan.headroom = static_cast<int>(std::bit_width(static_cast<uint64_t>(points)));
    plan.linear_kernel &= 52 - plan.headroom >= kFloatBits;
    if (!plan.linear_kernel)
      plan.headroom += geometry.rank * (geometry.interp == Interp::kCubic ? 2 : 1);
    const bool twice = plan.dtype == DType::kFloat64 || 52 - plan.headroom < kFloatBits;
    plan.summation = twice ? Summation::kExactTwice : Summation::kExact;
    planner.ReserveWorkspace(ExactLayoutOf(plan).bytes());
  } else if (planner.backend() != Backend::kReference && SizeOf(plan.dtype) == 2) {
    planner.ReserveWorkspace(plan.x_elements * SizeOf(DType::kFloat32));
  }
}

void PlanLinearKernel(Planner& planner, Plan& plan) {
  const Geometry<double>& geometry = plan.geometry;
  planner.NameKernel("linear");
  if (planner.backend() != Backend::kCuda) return;
  plan.tiling = ChooseTiling(plan);
  if (plan.order == 0 || !planner.Wants(kForCoords) || plan.tiling.groups == 1) return;
  plan.parts_offset = planner.requirements().workspace_bytes;
  const int64_t parts = geometry.batch * plan.tiling.groups * geometry.points * geometry.rank;
  planner.ReserveWorkspace(plan.parts_offset + parts * SizeOf(DType::kFloat32));
}

// Of a result with a value for each point and channel.
Access AccessByPoints(const Geometry<double>& geometry) {
  return geometry.x_batch == geometry.coords_batch ? Access::kByBatch : Access::kAny;
}

Cost CostOf(const Geometry<double>& geometry, const Layouts& layouts, int order) {
  const int taps = 1 << geometry.rank * (geometry.interp == Interp::kCubic ? 2 : 1);
  return {.operations = StepsThrough(layouts.y.shape) * taps * (order + 1)};
}

Plan PlanOrder(Planner& planner, int order) {
  Plan plan;
  plan.order = order;
  const Layouts layouts = ReadGeometry(planner, plan);
  const bool deterministic = planner.Bool("deterministic", false);
  plan.linear_kernel = SuitsLinearKernel(planner, plan);
  const Access access = order == 0 ? AccessByPoints(plan.geometry) : Access::kAny;
  // The gradient for x depends only on x's shape, so a caller need not keep its values.
  if (order != 1 || planner.Wants(kForCoords) || planner.backend() == Backend::kReference)
    planner.Read(kX, layouts.x, access);
  planner.Read(kCoords, layouts.coords, access);
  if (order == 0) {
    planner.Write(0, layouts.y, access);
  } else {
    planner.Read(kDy, layouts.y);
    if (planner.Wants(kForX)) {
      planner.Write(kForX, layouts.x);
      PlanSummation(planner, plan, deterministic);
    }
    if (planner.Wants(kForCoords)) planner.Write(kForCoords, layouts.coords);
  }
  if (order == 2) {
    for (const auto& [slot, layout] : {std::pair{kVx, layouts.x}, {kVcoords, layouts.coords}}) {
      if (!planner.Has(slot)) continue;
      planner.InputLike(slot, layout);
      planner.Read(slot, layout);
    }
    if (planner.Wants(kForDy)) planner.Write(kForDy, layouts.y);
  }
  planner.AddCost(CostOf(plan.geometry, layouts, order));
  if (plan.linear_kernel) PlanLinearKernel(planner, plan);
  return plan;
}

}  // namespace
}  // namespace outboard::resample

namespace outboard {

resample::Plan Resample::MakePlan(Planner& planner) { return resample::PlanOrder(planner, 0); }
resample::Plan ResampleGrad::MakePlan(Planner& planner) { return resample::PlanOrder(planner, 1); }
resample::Plan ResampleGrad2::MakePlan(Planner& planner) { return resample::PlanOrder(planner, 2); }

resample::Plan ResampleCurvature::MakePlan(Planner& planner) {
  using namespace resample;
  Plan plan;
  const Layouts layouts = ReadGeometry(planner, plan);
  planner.Bool("deterministic", false);  // Only checks its type: nothing is scattered.
  const Access access = AccessByPoints(plan.geometry);
  planner.Read(kX, layouts.x, access);
  for (const int slot : {kCoords, kV, kU}) {
    planner.InputLike(slot, layouts.coords);
    planner.Read(slot, layouts.coords, access);
  }
  planner.Write(0, layouts.y, access);
  planner.AddCost(CostOf(plan.geometry, layouts, 2));
  return plan;
}

}  // namespace outboard
