// deform_conv2d's CUDA kernels, emulated, against the reference.

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/ops/deform_conv2d/tuning.h"
#include "tests/kernels/emulation/threads.h"
#include "tests/kernels/harness.h"

namespace outboard::testing {
namespace {

constexpr std::array kGradients = {"dinput", "doffset", "dweight", "dbias", "dmask"};

void UseCard(int capability, int processors) {
  emulation::card = CardOf(capability);
  emulation::card.processors = processors;
}

void ExpectAsTheReference(const Case& test_case, Random& random) {
  const DType dtype = test_case.signature.inputs.at("input").dtype;
  const ByName<Result> expected = testing::Run(test_case, Backend::kReference, random);
  for (const auto& [name, result] : testing::Run(test_case, Backend::kCuda, random)) {
    if (SizeOf(dtype) == 2) {
      ExpectCloseInNorm(name, result, expected.at(name), dtype, test_case.signature.op);
    } else {
      ExpectClose(name, result, expected.at(name));
    }
  }
}

// With a square kernel, padded to keep the image's size.
Case Layer(std::string_view op, const Dims& input, int64_t outputs, int64_t taps, Random& random) {
  Case test_case;
  test_case.signature = {.op = std::string(op), .attributes = {{"padding", taps / 2}}};
  const auto image = [&](int64_t channels) { return Dims{input[0], channels, input[2], input[3]}; };
  ByName<Dims> shapes = {{"input", input},
                         {"offset", image(2 * taps * taps)},
                         {"weight", {outputs, input[1], taps, taps}},
                         {"bias", {outputs}},
                         {"mask", image(taps * taps)}};
  if (op.ends_with("_grad")) {
    shapes["dy"] = image(outputs);
    test_case.signature.outputs = {kGradients.begin(), kGradients.end()};
  }
  for (const auto& [name, shape] : shapes) {
    test_case.AddInput(name, DType::kFloat32, shape, random);
    test_case.signature.inputs[name] = TensorSpec::Contiguous(DType::kFloat32, shape);
  }
  return test_case;
}

class EmulatedDeformConv : public ::testing::TestWithParam<std::string_view> {
 protected:
  // The cases that the conformance suite runs on a GPU.
  static void Check(Size size, int cases) {
    for (int seed = 0; seed < Repetitions(cases) && !HasFailure(); ++seed) {
      Random random(seed);
      const Case test_case = RandomCase(GetParam(), static_cast<DType>(seed % 4), size, random);
      UseCard(random.Pick({90, 90, 86}), random.Pick({1, 1, 132}));
      SCOPED_TRACE(Text("seed ", seed, ": ", test_case));
      ExpectAsTheReference(test_case, random);
    }
  }
};

TEST_P(EmulatedDeformConv, SmallCases) { Check(Size::kSmall, 120); }

TEST_P(EmulatedDeformConv, LargeCases) { Check(Size::kLarge, 24); }

TEST_P(EmulatedDeformConv, LongCases) { Check(Size::kLong, 2); }

// The second slab begins within a row of the second image.
TEST_P(EmulatedDeformConv, SeveralSlabs) {
  UseCard(90, 1);
  Random random(0);
  const Case test_case = Layer(GetParam(), {3, 64, 14, 23}, 4, 3, random);
  ASSERT_GT(3 * 14 * 23 * 64 * 9 * 4, deform_conv::tuning::kSlabBytesPerProcessor);
  ExpectAsTheReference(test_case, random);
}

INSTANTIATE_TEST_SUITE_P(All, EmulatedDeformConv,
                         ::testing::Values("deform_conv2d", "deform_conv2d_grad"),
                         [](const auto& test) { return std::string(test.param); });

// With one column, the cells at a row's two ends have the same address.
TEST(EmulatedDeformConvGrad, SortsTheTermsOfLargeCalls) {
  UseCard(90, 1);
  Random random(3);
  for (const auto& [input, taps] : std::vector<std::pair<Dims, int64_t>>{
           {{2, 8, 37, 41}, 3}, {{1, 44, 9, 10}, 5}, {{3, 12, 150, 1}, 3}, {{1, 4, 1, 900}, 3}}) {
    Case test_case = Layer("deform_conv2d_grad", input, 4, taps, random);
    ASSERT_GE(input[0] * input[1] * input[2] * input[3] * taps * taps,
              deform_conv::tuning::kFewestSortedPerProcessor);
    ExpectAsTheReference(test_case, random);
    test_case.signature.outputs = {"dinput", "dweight"};
    ExpectAsTheReference(test_case, random);
  }
}

// All terms are positive, so that sums which are rounded towards zero would drift.
TEST(EmulatedDeformConvOnTensorCores, KeepsTheAccuracyOfFloat32) {
  UseCard(90, 1);
  Random random(1);
  Case test_case = Layer("deform_conv2d", {1, 512, 4, 4}, 8, 3, random);
  for (const char* name : {"input", "weight", "mask"}) {
    for (double& value : test_case.values[name]) value = std::exp(value / 3);
  }
  const Result expected = testing::Run(test_case, Backend::kReference, random).at("y");
  const Result actual = testing::Run(test_case, Backend::kCuda, random).at("y");
  for (size_t i = 0; i < expected.values.size(); ++i)
    ASSERT_NEAR(actual.values[i] / expected.values[i], 1, 8 * 0x1p-23) << i;
}

// The cards cut the pixels into other slabs and patches, so the terms arrive in another order.
TEST(EmulatedDeformConvGrad, IsRepeatableIfDeterministic) {
  Random random(2);
  Case test_case = Layer("deform_conv2d_grad", {3, 64, 14, 23}, 4, 3, random);
  test_case.signature.outputs = {"dinput"};
  for (double& value : test_case.values["dy"]) value = std::exp(value);
  const auto run = [&](int processors) {
    UseCard(86, processors);
    return testing::Run(test_case, Backend::kCuda, random).at("dinput");
  };
  const Result atomic = run(1);
  test_case.signature.attributes["deterministic"] = true;
  const Result exact = run(1);
  ExpectClose("dinput", exact, atomic);
  EXPECT_TRUE(exact.values != atomic.values);
  EXPECT_TRUE(exact.values == run(132).values);
}

}  // namespace
}  // namespace outboard::testing
