#include <cmath>

#include "tests/kernels/cases.h"

namespace outboard::testing {
namespace {

// Large ones have several channels, so that not all of their sums can happen to cancel.
Dims RandomShape(Size size, Random& random) {
  if (size == Size::kLong) return {random.Int(1, 2), 3, random.Int(2000, 4000)};
  if (size == Size::kLarge) {
    const int64_t length = random.Int(1, random.Pick({6, 60, 1100})) * random.Pick({1, 4});
    return {random.Int(1, 2), 3 + random.Int(0, 600) / length, length};
  }
  Dims shape = {random.Int(1, 3), random.Int(1, 4), random.Int(1, 20)};
  if (random.OneIn(12)) shape[random.Int(0, 2)] = 0;
  return shape;
}

int64_t RandomTaps(Size size, Random& random) {
  if (random.OneIn(2)) return 12;
  return 2 * random.Int(1, size == Size::kSmall && random.OneIn(4) ? 128 : 20);
}

}  // namespace

Case FilteredSnakeCase(int order, DType dtype, Size size, Random& random) {
  Case test_case;
  const Dims shape = RandomShape(size, random);
  test_case.AddInput("x", dtype, shape, random);
  if (order == 1) test_case.AddInput("dy", dtype, shape, random);

  const int64_t taps = RandomTaps(size, random);
  for (const char* name : {"fu", "fd"}) {
    const DType type = random.Pick({dtype, DType::kFloat32, DType::kFloat64});
    test_case.AddInput(name, type, random.OneIn(2) ? Dims{taps} : Dims{1, 1, taps}, random);
    for (double& tap : test_case.values[name]) tap /= taps > 24 ? 64 : 16;
  }

  for (const char* name : {"alpha", "beta"})
    test_case.AddInput(name, random.OneIn(2) ? dtype : ComputeType(dtype), {shape[1]}, random);
  if (random.OneIn(3)) {
    test_case.signature.attributes["logscale"] = true;
    for (double& alpha : test_case.values["alpha"]) alpha /= 4;
    for (double& beta : test_case.values["beta"]) beta /= 4;
  } else {
    // On the binary grid u is exact, so a large angle shows the sine's own error.
    const double scale = random.Pick({1, 1, 4096});
    for (double& alpha : test_case.values["alpha"]) alpha *= scale;
    for (double& beta : test_case.values["beta"]) beta += std::copysign(0.25, beta);
  }

  Names& outputs = test_case.signature.outputs;
  if (order == 1) outputs = {"dx", "dalpha", "dbeta"};
  while (outputs.size() > 1 && random.OneIn(3))
    outputs.erase(outputs.begin() + random.Int(0, std::ssize(outputs) - 1));
  return test_case;
}

}  // namespace outboard::testing
