#include <cmath>

#include "tests/kernels/cases.h"

namespace outboard::testing {
namespace {

Attributes RandomModes(int64_t rank, Random& random) {
  const std::string edge = random.Pick({"taps", "taps", "fold", "fold", "cut", "open"});
  Names boundary;
  for (int side = 0; side < 2 * rank; ++side) {
    const bool mirrors_lower = side % 2 == 1 && edge == "fold";
    boundary.push_back(mirrors_lower ? std::string(boundary.back())
                                     : random.Pick({"constant", "constant", "replicate", "circular",
                                                    "symmetric", "reflect"}));
  }
  return {{"interp", random.Pick({"linear", "linear", "nearest", "cubic"})},
          {"boundary", boundary},
          {"edge", edge},
          {"cval", edge == "open" ? 0 : random.Pick({0.0, 1.5})},
          {"units", random.Pick({"index", "corners", "edges"})},
          {"order", random.Pick({"axes", "reversed"})},
          {"channels", random.Pick({"first", "last"})},
          {"coords_axis", random.Pick<int64_t>({-1, 1})},
          {"rounding", random.Pick({"half_even", "half_up"})},
          {"deterministic", random.OneIn(4)}};
}

bool Is(const Attributes& attributes, const std::string& name, std::string_view value) {
  return std::get<std::string>(attributes.at(name)) == value;
}

Dims Shaped(int64_t batch, Dims middle, int64_t extent, bool extent_first) {
  middle.insert(extent_first ? middle.begin() : middle.end(), extent);
  middle.insert(middle.begin(), batch);
  return middle;
}

// Smooth coordinates make neighbouring points share taps, in rows that may run along any axis of x.
// Rough ones reach every boundary rule.
void FillCoordinates(Case& test_case, const Dims& sizes, bool smooth, Random& random) {
  const Attributes& attributes = test_case.signature.attributes;
  const Dims& shape = test_case.signature.inputs.at("coords").shape;
  const Dims strides = TensorSpec::Contiguous(DType::kFloat64, shape).strides;
  const bool first = std::get<int64_t>(attributes.at("coords_axis")) == 1;
  const size_t component_axis = first ? 1 : shape.size() - 1;
  const bool indices = Is(attributes, "units", "index");
  const auto rank = std::ssize(sizes);
  const int64_t turn = random.Int(0, 1);
  const bool inside = smooth && random.OneIn(2);  // Then whole warps need no boundary rule.
  int64_t index = 0;
  for (double& value : test_case.values["coords"]) {
    const int64_t component = index / strides[component_axis] % rank;
    const int64_t axis = Is(attributes, "order", "reversed") ? rank - 1 - component : component;
    if (smooth) {
      const int64_t point_axis = (axis + turn) % rank + (first ? 2 : 1);
      const int64_t cell = index / strides[point_axis] % shape[point_axis];
      const auto size = static_cast<double>(sizes[axis]);
      const double along = static_cast<double>(cell) * 15 / 16;
      const double position = inside ? 0.5 + std::fmod(along, size - 2) : along - 0.75;
      value = indices ? position : std::round((2 * position + 1 - size) / size * 256) / 256;
    } else {
      value = indices ? random.OnGrid(-4, sizes[axis] + 3) : random.OnGrid(-2, 2);
      if (random.OneIn(3)) value = std::round(2 * value) / 2;
    }
    ++index;
    if (inside) continue;
    if (random.OneIn(50)) value = static_cast<double>(random.Int(-100, 100));
    if (random.OneIn(300)) value = random.Pick({NAN, INFINITY, -INFINITY});
    // Other units would round such a position differently in each precision.
    if (indices && random.OneIn(100)) value = random.Pick({0x1p33, -0x1.8p40, 0x1.4p100, -0x1p70});
  }
}

}  // namespace

Case ResampleCase(int order, DType dtype, Size size, Random& random) {
  const bool large = size == Size::kLarge;
  const int64_t rank = random.Int(1, 3);
  Case test_case;
  const Attributes& attributes = test_case.signature.attributes = RandomModes(rank, random);
  const auto extent = [&](int64_t axis) {
    if (!large) return random.Int(1, 6);
    return axis + 1 == rank ? random.Int(30, 70) : random.Int(4, rank == 2 ? 40 : 7);
  };
  Dims sizes;
  Dims points;
  for (int64_t axis = 0; axis < rank; ++axis) sizes.push_back(extent(axis));
  const bool smooth = large && !random.OneIn(4);
  const int64_t point_axes = smooth ? rank : random.Int(0, large ? rank : 3);
  for (int64_t axis = 0; axis < point_axes; ++axis) {
    points.push_back(!large && random.OneIn(40) ? 0 : extent(axis));
  }
  const bool many_channels = random.OneIn(4) && !(large && Is(attributes, "interp", "cubic"));
  int64_t channels = random.OneIn(40) ? 0 : random.Int(1, many_channels ? 37 : 3);
  int64_t batch = random.OneIn(30) ? 0 : random.Int(1, large ? 2 : 3);
  int64_t broadcast = random.Int(0, 5);
  if (size == Size::kLong) {
    points = {5};
    channels = random.Pick<int64_t>({4100, 90});
    if (channels == 90) {
      batch = 12;
      broadcast = 1;
    }
  }

  const bool first = Is(attributes, "channels", "first");
  const Dims x = Shaped(broadcast == 0 ? 1 : batch, sizes, channels, first);
  const Dims coords = Shaped(broadcast == 1 ? 1 : batch, points, rank,
                             std::get<int64_t>(attributes.at("coords_axis")) == 1);
  const DType coords_type = random.OneIn(2) ? dtype : ComputeType(dtype);
  test_case.AddInput("x", dtype, x, random);
  test_case.AddInput("coords", coords_type, coords, random);
  FillCoordinates(test_case, sizes, smooth, random);
  if (order == 0) return test_case;

  test_case.AddInput("dy", dtype, Shaped(batch, points, channels, first), random);
  if (order == 2 && !random.OneIn(4)) test_case.AddInput("vx", dtype, x, random);
  if (order == 2 && !random.OneIn(4)) test_case.AddInput("vcoords", coords_type, coords, random);
  for (const std::string& name :
       order == 1 ? Names{"dx", "dcoords"} : Names{"hx", "hcoords", "hdy"}) {
    if (!random.OneIn(4)) test_case.signature.outputs.push_back(name);
  }
  return test_case;
}

Case ResampleCurvatureCase(int /*order*/, DType dtype, Size size, Random& random) {
  Case test_case = ResampleCase(0, dtype, size, random);
  const TensorSpec coords = test_case.signature.inputs.at("coords");
  for (const char* name : {"vcoords", "ucoords"})
    test_case.AddInput(name, coords.dtype, coords.shape, random);
  return test_case;
}

}  // namespace outboard::testing
