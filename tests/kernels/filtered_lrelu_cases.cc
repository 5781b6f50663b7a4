#include <cmath>
#include <optional>

#include "kernels/ops/filtered_lrelu/march/layout.h"
#include "kernels/ops/filtered_lrelu/tuning.h"
#include "tests/kernels/cases.h"

namespace outboard::testing {
namespace {

struct Filter {
  int64_t factor;
  Dims shape;

  int64_t taps(int axis) const {
    if (shape.empty()) return 1;
    return axis == 0 ? shape.front() : shape.back();
  }
};

Filter AnyFilter(Random& random) {
  Filter filter{random.Int(1, 4), {random.Int(1, 5), random.Int(1, random.OneIn(20) ? 60 : 5)}};
  filter.shape.resize(random.Pick({0, 1, 1, 2, 2}));
  if (filter.shape.size() == 1 && random.OneIn(2))
    filter.shape = {random.Int(1, 10 * filter.factor)};
  if (random.OneIn(60)) filter.shape = {3, 400};  // More than a tile adds up in float32.
  return filter;
}

Filter FilterFor(const filtered_lrelu::Stage& stage, Random& random) {
  Filter filter{stage.factor, Dims(stage.separable ? 1 : 2, stage.taps())};
  for (int64_t& taps : filter.shape) taps = random.OneIn(4) ? random.Int(1, taps) : taps;
  return filter;
}

// Few bits, so that z is exact, and its sign the same, in every precision.
void AddFilter(Case& test_case, const std::string& name, const Filter& filter, Random& random) {
  if (filter.shape.empty()) return;
  test_case.AddInput(name, DType::kFloat32, filter.shape, random);
  const double unit = filter.taps(1) > 6 ? 0.125 : 0.5;
  for (double& tap : test_case.values[name]) tap = unit * static_cast<double>(random.Int(-1, 1));
}

void AddCoarse(Case& test_case, const std::string& name, DType dtype, const Dims& shape,
               Random& random) {
  test_case.AddInput(name, dtype, shape, random);
  for (double& value : test_case.values[name]) value = std::round(value / 2);
}

Dims LargeShape(int64_t up, Random& random) {
  switch (random.Int(0, 2)) {
    case 0:
      return {random.Int(1, 3), random.OneIn(8) ? 67 : random.Int(7, 19), random.Int(3, 14),
              random.Int(3, 14)};
    case 1:
      return {1, random.Int(1, 2), random.Int(5, 20), random.Int(120, 300) / up};
    default:
      return {1, random.Int(1, 2), random.Int(200, 800) / up, random.Int(3, 12)};
  }
}

}  // namespace

Case FilteredLreluCase(int order, DType dtype, Size size, Random& random) {
  Filter up = AnyFilter(random);
  Filter down = AnyFilter(random);
  const bool pointwise = random.OneIn(10);
  std::optional<int64_t> phase;  // That the marching kernel needs of the first filter it applies.
  if (pointwise) {
    up = {1, Dims(random.Int(0, 2), 1)};
    down = {1, Dims(random.Int(0, 2), 1)};
  } else if (random.OneIn(5)) {
    const auto& table = filtered_lrelu::march::kFilters;
    const auto& filters = table[random.Int(0, std::ssize(table) - 1)];
    up = FilterFor(filters.up, random);
    down = FilterFor(filters.down, random);
    phase = filters.phase;
    if (order == 1) std::swap(up, down);
  } else if (random.OneIn(size == Size::kLarge ? 2 : 3)) {
    const auto& variants = filtered_lrelu::tuning::kVariants;
    const auto& variant = variants[random.Int(0, std::ssize(variants) - 1)];
    up = FilterFor(variant.up, random);
    down = FilterFor(variant.down, random);
    if (order == 1) std::swap(up, down);
  }
  Dims shape = {random.OneIn(20) ? 0 : random.Int(1, 2), random.Int(1, 3),
                !pointwise && random.OneIn(30) ? 0 : random.Int(1, 9), random.Int(1, 9)};
  if (size == Size::kLarge) shape = LargeShape(up.factor, random);

  Dims padding;
  Dims out_shape = shape;
  Dims z_size(2);
  for (const int axis : {1, 0}) {
    const int64_t taps = up.taps(axis) + down.taps(axis) - 1;
    const int64_t reach = pointwise ? 0 : random.Pick({12, 12, 12, 40});
    int64_t before = random.Int(-reach, reach);
    if (phase && order != 1) before += Modulo(*phase - before, up.factor);
    if (phase && order == 1) before += Modulo(taps - 1 - *phase - before, down.factor);
    const int64_t upsampled = shape[2 + axis] * up.factor;
    const int64_t after = std::max(random.Int(-reach, reach), taps - upsampled - before);
    padding.insert(padding.end(), {before, after});
    out_shape[2 + axis] = (upsampled + before + after - taps) / down.factor + 1;
    z_size[axis] = (out_shape[2 + axis] - 1) * down.factor + down.taps(axis);
  }

  Case test_case;
  Attributes& attributes =
      test_case.signature.attributes = {{"up", up.factor},
                                        {"down", down.factor},
                                        {"padding", padding},
                                        {"flip_filter", random.OneIn(2)},
                                        {"gain", random.Pick({1.0, 0.5, 2.0})},
                                        {"slope", random.Pick({0.25, 0.25, 0.5, 0.0, 1.0, 1.5})}};
  if (!random.OneIn(3)) attributes["clamp"] = random.Pick({0.0, 0.25, 0.25, 1.0, 256.0});
  if (order == 1) attributes["size"] = Dims{shape[2], shape[3]};
  AddCoarse(test_case, std::array{"x", "dy", "vx"}[order], dtype, order == 1 ? out_shape : shape,
            random);
  AddFilter(test_case, "fu", up, random);
  AddFilter(test_case, "fd", down, random);
  const bool biased = !random.OneIn(4);
  if (biased)
    AddCoarse(test_case, order == 2 ? "vb" : "b", random.OneIn(2) ? dtype : ComputeType(dtype),
              {shape[1]}, random);
  if (order == 0) {
    if (!random.OneIn(4)) test_case.signature.outputs = {"y", "signs"};
    return test_case;
  }
  test_case.AddInput("signs", DType::kInt32,
                     {shape[0], shape[1], CeilDiv(z_size[1], 16), z_size[0]}, random);
  for (double& word : test_case.values["signs"])
    word = static_cast<double>(random.Int(INT32_MIN, INT32_MAX));
  if (order == 1 && biased && !random.OneIn(4)) test_case.signature.outputs = {"dx", "db"};
  return test_case;
}

}  // namespace outboard::testing
