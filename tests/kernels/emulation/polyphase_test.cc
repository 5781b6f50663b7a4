// The polyphase and marching CUDA kernels, emulated, against the reference.

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/core/plan.h"
#include "tests/kernels/emulation/threads.h"
#include "tests/kernels/harness.h"

namespace outboard::testing {
namespace {

// Small cases fill a large GPU only with the smallest tiles. One multiprocessor takes the largest.
Card RandomCard(std::string_view kernel, Random& random) {
  Card card = CardOf(random.Pick({60, 75, 86, 90}));
  card.processors = random.Pick({1, 1, 2, 8});
  if (kernel == "polyphase" && random.OneIn(4)) card.block_bytes /= 8;
  return card;
}

// A NaN must reach the outputs whose taps meet it, and no others.
void Spoil(std::vector<double>& values, Random& random) {
  if (!values.empty()) values[random.Int(0, std::ssize(values) - 1)] = NAN;
}

class Emulated : public ::testing::TestWithParam<std::string_view> {
 protected:
  static void Check(std::string_view kernel, Size size, int cases) {
    int checked = 0;
    for (int seed = 0; checked < Repetitions(cases) && !HasFailure(); ++seed) {
      ASSERT_LT(seed, 40 * Repetitions(cases)) << "few cases reach the kernel";
      Random random(seed);
      const DType dtype =
          random.Pick({DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64});
      Case test_case = RandomCase(GetParam(), dtype, size, random);
      if (GetParam() == "upfirdn2d" && random.OneIn(4)) Spoil(test_case.values["x"], random);
      emulation::card = RandomCard(kernel, random);
      if (MakePlan(test_case.signature, Backend::kCuda).kernel_name() != kernel) continue;
      SCOPED_TRACE(Text("seed ", seed, ": ", test_case));
      const ByName<Result> expected = testing::Run(test_case, Backend::kReference, random);
      for (const auto& [name, result] : testing::Run(test_case, Backend::kCuda, random)) {
        ExpectClose(name, result, expected.at(name));
      }
      ++checked;
    }
  }
};

TEST_P(Emulated, SmallCases) { Check("polyphase", Size::kSmall, 200); }

TEST_P(Emulated, LargeCases) { Check("polyphase", Size::kLarge, 50); }

TEST_P(Emulated, LongCases) { Check("polyphase", Size::kLong, 20); }

INSTANTIATE_TEST_SUITE_P(Polyphase, Emulated,
                         ::testing::Values("upfirdn2d", "upfirdn2d_grad", "filtered_lrelu",
                                           "filtered_lrelu_grad", "filtered_lrelu_grad2"),
                         [](const auto& test) { return std::string(test.param); });

class EmulatedMarch : public Emulated {};

TEST_P(EmulatedMarch, SmallCases) { Check("march", Size::kSmall, 100); }

TEST_P(EmulatedMarch, LargeCases) { Check("march", Size::kLarge, 50); }

INSTANTIATE_TEST_SUITE_P(March, EmulatedMarch,
                         ::testing::Values("filtered_lrelu", "filtered_lrelu_grad",
                                           "filtered_lrelu_grad2"),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace outboard::testing
