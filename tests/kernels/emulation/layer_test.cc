// The layers' CUDA plans and kernels, emulated, against the reference.

#include <gtest/gtest.h>

#include "tests/kernels/harness.h"

namespace outboard::testing {
namespace {

class EmulatedLayer : public ::testing::TestWithParam<std::string_view> {
 protected:
  static void Check(Size size, int cases) {
    for (int seed = 0; seed < Repetitions(cases) && !HasFailure(); ++seed) {
      // The cases that the conformance suite runs on a GPU, in each type by turns.
      const auto dtype = static_cast<DType>(seed % 4);
      Random random(seed);
      Case test_case = RandomCase(GetParam(), dtype, size, random);
      // Here it only chooses the layout of tensor cores.
      test_case.signature.attributes["allow_tf32"] = seed % 8 >= 4;
      SCOPED_TRACE(Text("seed ", seed, ": ", test_case));
      const ByName<Result> expected = testing::Run(test_case, Backend::kReference, random);
      for (const auto& [name, result] : testing::Run(test_case, Backend::kCuda, random)) {
        if (SizeOf(dtype) == 2) {
          ExpectCloseInNorm(name, result, expected.at(name), dtype, GetParam());
        } else {
          ExpectClose(name, result, expected.at(name));
        }
      }
    }
  }
};

TEST_P(EmulatedLayer, SmallCases) { Check(Size::kSmall, 8); }

TEST_P(EmulatedLayer, LargeCases) { Check(Size::kLarge, 4); }

TEST_P(EmulatedLayer, LongCases) { Check(Size::kLong, 2); }

INSTANTIATE_TEST_SUITE_P(All, EmulatedLayer,
                         ::testing::Values("conv2d_resample", "conv2d_resample_grad",
                                           "modulated_conv2d", "modulated_conv2d_grad",
                                           "modulated_conv2d_grad2", "modulated_conv2d_curvature"),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace outboard::testing
