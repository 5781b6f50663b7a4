#include "tests/kernels/cases.h"

namespace outboard::testing {
namespace {

Dims RandomShape(Size size, Random& random) {
  if (size == Size::kLarge) {
    const auto side = random.Pick<int64_t>({1, 4, 7, 16, 33, 64});
    const int64_t channels = side > 16 ? random.Int(1, 5) : random.Pick<int64_t>({3, 24, 67, 264});
    return {1 + random.Int(20000, 150000) / (channels * side * side), channels, side, side};
  }
  Dims shape(random.Int(0, 5));
  for (int64_t& extent : shape) extent = random.OneIn(30) ? 0 : random.Int(1, 8);
  return shape;
}

}  // namespace

Case BiasActCase(int order, DType dtype, Size size, Random& random) {
  Case test_case;
  Attributes& attributes = test_case.signature.attributes;
  const std::string act =
      random.OneIn(2) ? random.Pick({"linear", "relu", "lrelu"})
                      : random.Pick({"tanh", "sigmoid", "elu", "selu", "softplus", "swish"});
  const double alpha = random.Pick({0.2, 0.25, 0.0, -0.5, 1.5});
  attributes = {{"act", act}, {"alpha", alpha}};
  if (random.OneIn(2)) attributes["gain"] = random.Pick({1.0, 0.5, -2.0, 0.0, 0.7});
  if (random.OneIn(2)) attributes["clamp"] = random.Pick({0.0, 0.5, 1.5, 1.81019});

  const Dims shape = RandomShape(size, random);
  const bool tells_slope = act == "linear" || act == "relu" || (act == "lrelu" && alpha >= 0);
  test_case.AddInput(order == 1 && tells_slope && !random.OneIn(4) ? "y" : "x", dtype, shape,
                     random);
  if (order > 0) test_case.AddInput("dy", dtype, shape, random);
  if (order == 2) test_case.AddInput("vx", dtype, shape, random);
  if (shape.empty() || random.OneIn(5)) return test_case;

  const int64_t dim = size == Size::kLarge ? 1 : random.Int(0, std::ssize(shape) - 1);
  attributes["dim"] = dim;
  const auto add_vector = [&](const std::string& name) {
    test_case.AddInput(name, random.OneIn(2) ? dtype : ComputeType(dtype), {shape[dim]}, random);
  };
  add_vector("b");
  if (order == 0) return test_case;
  if (random.OneIn(2)) add_vector(order == 1 ? "dy_bias" : "vb");
  Names& outputs = test_case.signature.outputs;
  outputs = order == 1 ? Names{"dx", "db"} : Names{"hx", "hb"};
  if (random.OneIn(4)) outputs.erase(outputs.begin() + random.Int(0, 1));
  return test_case;
}

}  // namespace outboard::testing
