// Every operator, back end and type against the reference.

#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "kernels/cpu/vector_target.h"
#include "tests/kernels/harness.h"

namespace outboard::testing {
namespace {

constexpr std::array kTypes = {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64};

class Conformance : public ::testing::TestWithParam<std::tuple<size_t, Backend, DType>> {
 protected:
  static void Check(Size size, int cases) {
    const auto [index, backend, dtype] = GetParam();
    if (const auto missing = MissingGpu(); missing && backend == Backend::kCuda) {
      GTEST_SKIP() << *missing;
    }
    for (int seed = 0; seed < Repetitions(cases) && !HasFailure(); ++seed) {
      Random random(seed * kTypes.size() + static_cast<int>(dtype));
      const Case test_case = RandomCase(AllOperators()[index].name, dtype, size, random);
      SCOPED_TRACE(Text("seed ", seed, ": ", test_case));
      const ByName<Result> expected = testing::Run(test_case, Backend::kReference, random);
      const std::string_view kernel = MakePlan(test_case.signature, backend).kernel_name();
      const bool rounds = kernel == "tensor_core" ||
                          ((kernel == "cudnn" || kernel == "im2col") && SizeOf(dtype) == 2);
      LimitVectorTarget(static_cast<VectorTarget>(seed % 3));
      for (const auto& [name, result] : testing::Run(test_case, backend, random)) {
        if (rounds && IsFloating(result.dtype)) {
          ExpectCloseInNorm(name, result, expected.at(name), dtype, test_case.signature.op);
        } else {
          ExpectClose(name, result, expected.at(name));
        }
      }
    }
  }
};

TEST_P(Conformance, SmallCases) { Check(Size::kSmall, 300); }

TEST_P(Conformance, LargeCases) { Check(Size::kLarge, 60); }

TEST_P(Conformance, LongCases) { Check(Size::kLong, 12); }

INSTANTIATE_TEST_SUITE_P(All, Conformance,
                         ::testing::Combine(::testing::Range<size_t>(0, AllOperators().size()),
                                            ::testing::Values(Backend::kCpu, Backend::kCuda),
                                            ::testing::ValuesIn(kTypes)),
                         [](const auto& test) {
                           return Text(
                               AllOperators()[std::get<0>(test.param)].name,
                               std::get<1>(test.param) == Backend::kCpu ? "_cpu_" : "_cuda_",
                               std::get<2>(test.param));
                         });

// cuDNN gets some of these wrong.
TEST(Cudnn, IsSparedOnePixelInGroups) {
  if (const auto missing = MissingGpu()) GTEST_SKIP() << *missing;
  for (int seed = 0; seed < Repetitions(300) && !HasFailure(); ++seed) {
    Random random(seed);
    const Case test_case = OnePixelInGroupsCase(DType::kFloat16, random);
    SCOPED_TRACE(Text("seed ", seed, ": ", test_case));
    const ByName<Result> expected = testing::Run(test_case, Backend::kReference, random);
    for (const auto& [name, result] : testing::Run(test_case, Backend::kCuda, random))
      ExpectCloseInNorm(name, result, expected.at(name), DType::kFloat16, test_case.signature.op);
  }
}

TEST(ConformanceCases, ReachEveryKindOfCudaKernel) {
  const ByName<std::set<std::string_view>> expected = {
      {"bias_act_grad", {"columns", "rows"}},
      {"upfirdn2d", {"channels_last", "general", "polyphase", "streamed", "tiled"}},
      {"filtered_lrelu_grad", {"general", "march", "pointwise", "polyphase", "tensor_core"}},
      {"resample_grad", {"general", "linear"}},
  };
  for (const auto& [op, kinds] : expected) {
    std::set<std::string_view> reached;
    Random random(0);
    for (int i = 0; i < 600; ++i) {
      const Case test_case = RandomCase(op, DType::kFloat16, Size::kLarge, random);
      reached.insert(MakePlan(test_case.signature, Backend::kCuda).kernel_name());
    }
    EXPECT_EQ(reached, kinds) << op;
  }
}

}  // namespace
}  // namespace outboard::testing
