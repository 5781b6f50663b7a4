#include "tests/kernels/cases.h"

namespace outboard::testing {
namespace {

// Adds one axis to the attributes, and returns the size of y along it.
int64_t AddAxis(int64_t size, int64_t patch, bool is_plain, ByName<Dims>& attributes,
                Random& random) {
  const auto factor = [&] { return random.Pick<int64_t>({1, 1, 1, 2, 2, 3, 4, 6}); };
  const int64_t window = is_plain ? 1 : random.Pick({1, 1, 2, 3});
  const int64_t stride = is_plain ? 1 : factor();
  const int64_t dilation = factor();
  const int64_t span = (window - 1) * dilation + 1;
  const int64_t wanted = is_plain || random.OneIn(2) ? 0 : random.Int(-2, 4);
  const int64_t padding = size + 2 * wanted >= span ? wanted : (span - size + 1) / 2;
  attributes["kernel_size"].push_back(window);
  attributes["patch_size"].push_back(patch);
  attributes["stride"].push_back(stride);
  attributes["padding"].push_back(padding);
  attributes["dilation"].push_back(dilation);
  attributes["dilation_patch"].push_back(factor());
  return (size + 2 * padding - span) / stride + 1;
}

}  // namespace

Case CorrelationCase(int order, DType dtype, Size size, Random& random) {
  Dims shape = {random.Int(1, 2), random.Int(1, 10), random.Int(1, 8), random.Int(1, 8)};
  Dims patch = {random.Int(1, 5), random.Int(1, 4)};
  if (size == Size::kSmall && random.OneIn(10)) shape[random.Int(0, 3)] = 0;
  if (size == Size::kLarge && random.OneIn(3)) {
    shape[1] = random.Int(16, 300);
  } else if (size == Size::kLarge) {
    shape = {1, random.Int(1, 10), random.Int(6, 26), random.Int(3, 36)};
    patch[random.OneIn(4) ? 1 : 0] = random.Pick({7, 9, 12, 21});
  } else if (size == Size::kLong) {
    shape = {1, order == 0 ? random.Int(1000, 6000) : 2, random.Int(1, 3), random.Int(1, 3)};
    if (order == 1) patch = {random.Int(60, 70), random.Int(60, 70)};
  }

  ByName<Dims> attributes;
  const bool is_plain = random.OneIn(3);
  const int64_t height = AddAxis(shape[2], patch[0], is_plain, attributes, random);
  const int64_t width = AddAxis(shape[3], patch[1], is_plain, attributes, random);
  Case test_case;
  test_case.signature.attributes.insert(attributes.begin(), attributes.end());
  for (const char* name : {"a", "b"}) test_case.AddInput(name, dtype, shape, random);
  if (order == 0) return test_case;
  test_case.AddInput("dy", dtype, {shape[0], patch[0], patch[1], height, width}, random);
  test_case.signature.outputs = random.Pick<Names>({{"da", "db"}, {"da", "db"}, {"da"}, {"db"}});
  return test_case;
}

}  // namespace outboard::testing
