// What the conformance suite leaves out of ms_deform_attn. This file is built twice: for the GPU,
// and emulated.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "kernels/core/plan.h"
#include "tests/kernels/harness.h"

#ifdef OUTBOARD_EMULATED
#include "tests/kernels/emulation/threads.h"
#endif

namespace outboard::testing {
namespace {

constexpr std::string_view kForward = "ms_deform_attn", kGradient = "ms_deform_attn_grad";

DType AnyType(Random& random) {
  return random.Pick({DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64});
}

// No tensor is empty, and all outputs are wanted.
Case FullCase(std::string_view op, DType dtype, Size size, Random& random) {
  while (true) {
    Case test_case = RandomCase(op, dtype, size, random);
    if (op == kGradient)
      test_case.signature.outputs = {"dvalue", "dsampling_locations", "dattention_weights"};
    const auto is_empty = [](const auto& input) { return input.second.empty(); };
    if (std::ranges::none_of(test_case.values, is_empty)) return test_case;
  }
}

// Returns the table that it has changed.
std::string BreakALevel(Case& test_case, Random& random) {
  const char* name = random.Pick({"spatial_shapes", "level_start_index"});
  const bool wide = test_case.signature.inputs.at(name).dtype == DType::kInt64;
  const auto pixels = static_cast<double>(test_case.signature.inputs.at("value").shape[1]);
  std::vector<double>& shapes = test_case.values["spatial_shapes"];
  shapes[0] = shapes[1] = 1;
  test_case.values["level_start_index"][0] = 0;
  std::vector<double>& table = test_case.values[name];
  // The products of some pairs of these wrap to 0 or 1.
  table[0] = random.Pick<double>(
      {-1, pixels + 1, 65536, INT32_MAX, INT32_MIN, wide ? 0x1p32 : -2, wide ? -0x1p63 : -3});
  if (&table == &shapes && random.OneIn(2)) table[1] = table[0];
  return name;
}

class Attention : public ::testing::Test {
 protected:
  void SetUp() override {
#ifndef OUTBOARD_EMULATED
    if (const auto missing = MissingGpu()) GTEST_SKIP() << *missing;
#endif
  }
};

TEST_F(Attention, LevelThatDoesNotFitGivesNan) {
  Random random(1);
  for (int i = 0; i < Repetitions(60) && !HasFailure(); ++i) {
    Case test_case =
        FullCase(random.Pick({kForward, kGradient}), AnyType(random), Size::kSmall, random);
    BreakALevel(test_case, random);
    SCOPED_TRACE(Text(test_case));
    for (const auto& [name, result] : testing::Run(test_case, Backend::kCuda, random))
      EXPECT_TRUE(std::isnan(result.values[0])) << name;
  }
}

TEST_F(Attention, DeterministicGradientIgnoresTheOrderOfTheQueries) {
  Random random(2);
  for (int i = 0; i < Repetitions(8) && !HasFailure(); ++i) {
    const DType dtype = random.Pick({DType::kFloat32, DType::kFloat64});
    Case test_case = FullCase(kGradient, dtype, Size::kLarge, random);
    test_case.signature.attributes["deterministic"] = true;
    test_case.signature.outputs = {"dvalue"};
    for (auto& [name, spec] : test_case.signature.inputs)
      spec = TensorSpec::Contiguous(spec.dtype, spec.shape);
    // Off the binary grid, sums round, so their order shows.
    for (double& value : test_case.values["dy"]) value = std::exp(value);
    SCOPED_TRACE(Text(test_case));
    const Result first = testing::Run(test_case, Backend::kCuda, random).at("dvalue");
    ExpectClose("dvalue", first, testing::Run(test_case, Backend::kReference, random).at("dvalue"));

    const Dims& shape = test_case.signature.inputs.at("dy").shape;
    for (const char* name : {"dy", "sampling_locations", "attention_weights"}) {
      std::vector<double>& values = test_case.values[name];
      const int64_t of_batch = std::ssize(values) / shape[0];
      const int64_t of_query = of_batch / shape[1];
      std::rotate(values.begin(), values.begin() + shape[1] / 2 * of_query,
                  values.begin() + of_batch);
    }
    EXPECT_EQ(testing::Run(test_case, Backend::kCuda, random).at("dvalue").values, first.values);
  }
}

#ifdef OUTBOARD_EMULATED

void CompareWithTheReference(Size size, int cases) {
  ByName<int> kernels;
  for (int seed = 0; seed < Repetitions(cases) && !::testing::Test::HasFailure(); ++seed) {
    Random random(seed);
    const std::string_view op = random.Pick({kForward, kGradient, kGradient});
    const Case test_case = RandomCase(op, AnyType(random), size, random);
    emulation::card = CardOf(random.Pick({60, 90, 90}));
    SCOPED_TRACE(Text("seed ", seed, ": ", test_case));
    ++kernels[std::string(MakePlan(test_case.signature, Backend::kCuda).kernel_name())];
    const ByName<Result> expected = testing::Run(test_case, Backend::kReference, random);
    for (const auto& [name, result] : testing::Run(test_case, Backend::kCuda, random))
      ExpectClose(name, result, expected.at(name));
  }
  EXPECT_EQ(kernels.size(), 2) << "the cases miss a kernel";
}

TEST_F(Attention, SmallCases) { CompareWithTheReference(Size::kSmall, 300); }

TEST_F(Attention, LargeCases) { CompareWithTheReference(Size::kLarge, 80); }

TEST_F(Attention, LongCases) { CompareWithTheReference(Size::kLong, 20); }

#else

TEST(AttentionOnTheCpu, RefusesALevelThatDoesNotFit) {
  Random random(3);
  for (int i = 0; i < Repetitions(100); ++i) {
    Case test_case =
        FullCase(random.Pick({kForward, kGradient}), AnyType(random), Size::kSmall, random);
    const std::string table = BreakALevel(test_case, random);
    const Backend backend = random.Pick({Backend::kCpu, Backend::kReference});
    EXPECT_THAT([&] { testing::Run(test_case, backend, random); },
                ::testing::ThrowsMessage<Error>(::testing::StartsWith(table + ": level 0 ")))
        << test_case;
  }
}

#endif

}  // namespace
}  // namespace outboard::testing
