#include <algorithm>

#include "kernels/core/numeric.h"
#include "kernels/operators.h"
#include "tests/kernels/cases.h"

namespace outboard::testing {
namespace {

// Lengthens the sides of x until the planner takes the call, and returns y's shape.
Dims GrowToFit(Case& test_case, DType dtype, Dims x, Random& random) {
  for (;; ++x[2], ++x[3]) {
    test_case.AddInput("x", dtype, x, random);
    try {
      return MakePlan(test_case.signature, Backend::kReference).outputs().at("y").shape;
    } catch (const Error& error) {
      if (error.field() != "padding") throw;
    }
  }
}

DType Companion(DType dtype, Random& random) {
  return random.OneIn(2) ? ComputeType(dtype) : dtype;
}

// Demodulation divides by the norm of these. Near 0, it would magnify every rounding error.
void KeepFromZero(std::vector<double>& values) {
  for (double& value : values) value = (value < 0 ? value - 1 : value + 1) / 4;
}

void AddGeometry(Case& test_case, Random& random) {
  const auto pad = [&] { return random.Pick<int64_t>({0, 0, 1, 1, 2, -1}); };
  Attributes& attributes = test_case.signature.attributes;
  attributes["up"] = random.Pick<int64_t>({1, 1, 1, 2, 2, 3});
  attributes["down"] = random.Pick<int64_t>({1, 1, 1, 1, 2, 3});
  Dims padding(random.Pick({1, 1, 2, 4}));
  std::ranges::generate(padding, pad);
  attributes["padding"] = padding;
  attributes["flip_weight"] = random.OneIn(2);
  if (random.OneIn(5)) return;
  Dims taps(random.Pick({2, 2, 1}));
  std::ranges::generate(taps, [&] { return random.Pick<int64_t>({4, 4, 4, 4, 1, 5}); });
  test_case.AddInput("f", DType::kFloat32, taps, random);
  for (double& tap : test_case.values["f"]) tap = random.OnGrid(1, 3) / 8;
}

void AddActivation(Case& test_case, int order, Random& random) {
  Attributes& attributes = test_case.signature.attributes;
  if (random.OneIn(3)) return;
  const char* rare = order == 0 ? "swish" : "lrelu";  // The derivatives do not take swish.
  attributes.emplace("act", std::string(random.Pick({"linear", "lrelu", "lrelu", "relu", rare})));
  if (random.OneIn(2)) attributes.emplace("gain", random.Pick({1.0, 0.5, -2.0}));
  if (random.OneIn(2)) attributes.emplace("clamp", 2.3);
}

Dims NoiseShape(const Dims& y, Random& random) {
  Dims shape = {y[0], 1, y[2], y[3]};
  if (random.OneIn(3)) shape[random.Int(0, 3)] = 1;
  shape.erase(shape.begin(), shape.begin() + random.Pick({0, 0, 0, 2, 3, 4}));
  return shape;
}

// At least one of them, in order.
Names SomeOf(const Names& names, Random& random) {
  Names some;
  const bool all = random.OneIn(3);
  while (some.empty()) {
    std::ranges::copy_if(names, std::back_inserter(some),
                         [&](const std::string&) { return all || random.OneIn(2); });
  }
  return some;
}

void AddDirection(Case& test_case, const std::string& prefix, const Names& inputs, Random& random) {
  for (const std::string& name : SomeOf(inputs, random)) {
    const TensorSpec like = test_case.signature.inputs.at(name);
    test_case.AddInput(prefix + name, like.dtype, like.shape, random);
    for (double& value : test_case.values[prefix + name]) value /= 8;
  }
}

// Order 3 is the curvature.
void AddDerivative(Case& test_case, int order, DType dtype, const Dims& y, Random& random) {
  Signature& signature = test_case.signature;
  Names factors;
  for (const char* name : {"x", "w", "styles", "noise", "b"}) {
    if (signature.inputs.contains(name)) factors.emplace_back(name);
  }
  const bool is_linear = !signature.attributes.contains("act");
  if (!is_linear || random.OneIn(2)) test_case.AddInput("y", dtype, y, random);
  if (order < 3) test_case.AddInput("dy", dtype, y, random);
  if (order == 1) {
    for (const std::string& name : SomeOf(factors, random))
      signature.outputs.push_back(Text("d", name));
  } else if (order == 2) {
    AddDirection(test_case, "v", factors, random);
    signature.outputs = SomeOf({"hx", "hw", "hstyles", "hdy"}, random);
  } else {
    for (const char* prefix : {"v", "u"})
      AddDirection(test_case, prefix, {"x", "w", "styles"}, random);
  }
}

Case LayerCase(bool modulates, int order, DType dtype, Size size, Random& random) {
  const bool large = size == Size::kLarge;
  const int64_t groups = modulates ? 1 : random.Pick<int64_t>({1, 1, 2, 3});
  const auto channels = [&](bool many) {
    if (many) return random.Pick<int64_t>({67, 264});
    return large && groups == 1 ? random.Pick<int64_t>({3, 8, 8, 16}) : random.Int(2, 4);
  };
  // Many channels make several bands, and few pixels then keep the reference quick.
  const int64_t wide_side = large && groups == 1 ? random.Int(0, 7) : -1;
  const auto taps = random.Pick<int64_t>({1, 3, 3, 2});
  Dims w = {groups * channels(wide_side == 0), channels(wide_side == 1), taps,
            random.OneIn(6) ? random.Int(1, 3) : taps};
  // With few channels, the terms of demodulation's derivatives nearly cancel. What is left would be
  // the rounding of 16-bit terms.
  if (modulates && order > 0 && SizeOf(dtype) == 2 && w[1] < 8) w[1] += 8;
  const auto side = [&] { return random.Int(1, large && wide_side > 1 ? 7 : 3); };
  Dims x = {random.OneIn(20) ? 0 : random.Int(1, 2), groups * w[1], side(), side()};
  if (size == Size::kLong) x[random.Int(2, 3)] += 400;

  Case test_case;
  Signature& signature = test_case.signature;
  signature.op = modulates ? "modulated_conv2d" : "conv2d_resample";
  signature.attributes = {{"weight_gain", random.Pick({1.0, -0.25})},
                          {"deterministic", random.OneIn(4)}};
  if (random.OneIn(3)) signature.attributes["channels_last"] = random.OneIn(2);
  AddGeometry(test_case, random);
  AddActivation(test_case, order, random);
  test_case.AddInput("w", Companion(dtype, random), w, random);
  KeepFromZero(test_case.values["w"]);
  if (modulates) {
    signature.attributes["demodulate"] = !random.OneIn(4);
    test_case.AddInput("styles", Companion(dtype, random), {x[0], x[1]}, random);
    KeepFromZero(test_case.values["styles"]);
    if (random.OneIn(4)) test_case.AddInput("input_gain", Companion(dtype, random), {}, random);
  } else {
    signature.attributes["groups"] = groups;
    signature.attributes["flip_filter"] = random.OneIn(2);
  }
  const Dims y = GrowToFit(test_case, dtype, x, random);
  if (random.OneIn(2)) test_case.AddInput("b", Companion(dtype, random), {y[1]}, random);
  if (modulates && random.OneIn(2))
    test_case.AddInput("noise", Companion(dtype, random), NoiseShape(y, random), random);
  if (order > 0) AddDerivative(test_case, order, dtype, y, random);
  return test_case;
}

}  // namespace

Case Conv2dResampleCase(int order, DType dtype, Size size, Random& random) {
  return LayerCase(false, order, dtype, size, random);
}

Case OnePixelInGroupsCase(DType dtype, Random& random) {
  const int64_t groups = random.Pick({3, 3, 2, 5});
  const int64_t taps = random.Int(1, 3);
  const int64_t padding = random.Int(0, (taps - 1) / 2);
  const int64_t down = random.Int(1, 3);
  // Without f, a factor adds padding of its own, which this takes back.
  const Dims pads = {padding - FloorDiv<int64_t>(2 - down, 2),
                     padding - FloorDiv<int64_t>(1 - down, 2)};
  const auto side = [&] { return taps - 2 * padding + random.Int(0, down - 1); };
  const Dims w = {groups * random.Int(1, 4), random.Int(1, 4), taps, taps};
  Case test_case;
  Signature& signature = test_case.signature;
  signature = {.op = "conv2d_resample",
               .attributes = {{"groups", groups},
                              {"down", down},
                              {"padding", Dims{pads[0], pads[1], pads[0], pads[1]}},
                              {"allow_tf32", SizeOf(dtype) == 2}}};
  test_case.AddInput("x", dtype, {1, groups * w[1], side(), side()}, random);
  test_case.AddInput("w", dtype, w, random);
  if (random.OneIn(2)) {
    signature.op += "_grad";
    signature.outputs = {"dx", "dw"};
    test_case.AddInput("dy", dtype, {1, w[0], 1, 1}, random);
  }
  return test_case;
}

Case ModulatedConvCase(int order, DType dtype, Size size, Random& random) {
  return LayerCase(true, order, dtype, size, random);
}

}  // namespace outboard::testing
