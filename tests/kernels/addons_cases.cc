#include "tests/kernels/cases.h"

namespace outboard::testing {

Case HsvCase(int order, DType dtype, Size size, Random& random) {
  const int64_t longest = size == Size::kLarge ? 90 : 5;
  const bool bytes = order == 0 && random.OneIn(4);
  Dims shape = {random.Int(0, longest), random.Int(1, longest), 3};
  if (random.OneIn(2)) shape.insert(shape.begin(), random.Int(1, 3));
  Case test_case;
  test_case.signature.attributes = {{"delta_hue", random.OnGrid(-7, 7)},
                                    {"scale_saturation", random.OnGrid(-1, 2)},
                                    {"scale_value", random.OnGrid(0, 2)}};
  test_case.AddInput(order == 0 ? "image" : "dy", bytes ? DType::kUint8 : dtype, shape, random);
  if (bytes) {
    for (double& value : test_case.values["image"]) value = static_cast<double>(random.Int(0, 255));
  }
  return test_case;
}

Case GatherTreeCase(int /*order*/, DType /*dtype*/, Size size, Random& random) {
  const int64_t longest = size == Size::kLarge ? 60 : 5;
  const Dims shape = {random.Int(0, longest), random.Int(0, longest),
                      random.OneIn(3) ? random.Pick<int64_t>({17, 32, 33}) : random.Int(1, 6)};
  Case test_case;
  test_case.signature.attributes = {{"end_token", random.Int(-1, 9)}};
  const auto add = [&](const std::string& name, const Dims& sizes, auto draw) {
    test_case.AddInput(name, DType::kInt32, sizes, random);
    for (double& value : test_case.values[name]) value = static_cast<double>(draw());
  };
  add("step_ids", shape, [&] { return random.Int(0, 2 * longest); });
  add("parent_ids", shape, [&] {
    return random.OneIn(40) ? random.Pick<int64_t>({-1, shape[2], INT32_MIN, INT32_MAX})
                            : random.Int(0, shape[2] - 1);
  });
  add("max_sequence_lengths", {shape[1]}, [&] { return random.Int(-1, shape[0] + 2); });
  return test_case;
}

}  // namespace outboard::testing
