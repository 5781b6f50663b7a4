// The CUDA kernels of filtered_snake and correlation, emulated, against the reference.

#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "kernels/core/plan.h"
#include "tests/kernels/emulation/threads.h"
#include "tests/kernels/harness.h"

namespace outboard::testing {
namespace {

// A NaN must reach the results whose terms have it, and no others. Between windows that leave gaps,
// correlation's gradient multiplies by zeros.
void Spoil(Case& test_case, Random& random) {
  const Signature& signature = test_case.signature;
  if (signature.op == "correlation_grad" &&
      std::get<Dims>(signature.attributes.at("kernel_size")) != Dims{1, 1}) {
    return;
  }
  for (const char* name : {"x", "a", "b", "dy"}) {
    if (!signature.inputs.contains(name) || test_case.values[name].empty()) continue;
    std::vector<double>& values = test_case.values[name];
    values[random.Int(0, std::ssize(values) - 1)] = NAN;
  }
}

class EmulatedTiles : public ::testing::TestWithParam<std::string_view> {
 protected:
  // Returns the kinds of kernel that ran.
  static std::set<std::string_view> Check(Size size, int cases) {
    std::set<std::string_view> kernels;
    for (int seed = 0; seed < std::max(Repetitions(cases), 12) && !HasFailure(); ++seed) {
      Random random(seed);
      Case test_case = RandomCase(GetParam(), static_cast<DType>(seed % 4), size, random);
      if (random.OneIn(4)) Spoil(test_case, random);
      emulation::card.processors = random.Pick({1, 1, 4, 132});  // It decides the slices.
      SCOPED_TRACE(Text("seed ", seed, ": ", test_case));
      kernels.insert(MakePlan(test_case.signature, Backend::kCuda).kernel_name());
      const ByName<Result> expected = testing::Run(test_case, Backend::kReference, random);
      for (const Backend backend : {Backend::kCuda, Backend::kCpu}) {
        for (const auto& [name, result] : testing::Run(test_case, backend, random, 1))
          ExpectClose(name, result, expected.at(name));
      }
    }
    return kernels;
  }
};

TEST_P(EmulatedTiles, SmallCases) { Check(Size::kSmall, 300); }

TEST_P(EmulatedTiles, LargeCases) { Check(Size::kLarge, 80); }

TEST_P(EmulatedTiles, LongCasesReachBothKernels) { EXPECT_EQ(Check(Size::kLong, 16).size(), 2); }

INSTANTIATE_TEST_SUITE_P(All, EmulatedTiles,
                         ::testing::Values("filtered_snake", "filtered_snake_grad", "correlation",
                                           "correlation_grad"),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace outboard::testing
