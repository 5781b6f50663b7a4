// The layers' CUDA plans and kernels, emulated, against the reference.

#include <gtest/gtest.h>

#include "kernels/ops/modulated_conv2d/passes.h"
#include "kernels/ops/modulated_conv2d/tuning.h"
#include "tests/kernels/emulation/threads.h"
#include "tests/kernels/harness.h"

namespace outboard::testing {
namespace {

void ExpectAsTheReference(const Case& test_case, DType dtype, Random& random) {
  const ByName<Result> expected = testing::Run(test_case, Backend::kReference, random);
  for (const auto& [name, result] : testing::Run(test_case, Backend::kCuda, random)) {
    if (SizeOf(dtype) == 2) {
      ExpectCloseInNorm(name, result, expected.at(name), dtype, test_case.signature.op);
    } else {
      ExpectClose(name, result, expected.at(name));
    }
  }
}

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
      ExpectAsTheReference(test_case, dtype, random);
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

// These do not reach cuDNN.
TEST(EmulatedOnePixel, InGroups) {
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    Random random(seed);
    const auto dtype = static_cast<DType>(seed % 4);
    const Case test_case = OnePixelInGroupsCase(dtype, random);
    SCOPED_TRACE(Text("seed ", seed, ": ", test_case));
    ExpectAsTheReference(test_case, dtype, random);
  }
}

// A pointwise layer with all of its inputs and gradients, on planar images.
Case GradientCase(DType dtype, const Dims& image, Random& random) {
  Case test_case;
  test_case.signature = {.op = "modulated_conv2d_grad",
                         .attributes = {{"allow_tf32", true}},
                         .outputs = {"dx", "dw", "dstyles", "dnoise", "db"}};
  const int64_t channels = image[1];
  const ByName<Dims> shapes = {{"x", image},
                               {"dy", image},
                               {"w", {channels, channels, 1, 1}},
                               {"styles", {image[0], channels}},
                               {"b", {channels}},
                               {"noise", {image[2], image[3]}}};
  for (const auto& [name, shape] : shapes) {
    test_case.AddInput(name, dtype, shape, random);
    test_case.signature.inputs[name] = TensorSpec::Contiguous(dtype, shape);
  }
  return test_case;
}

// The harness misaligns some buffers, so it takes several draws.
TEST(EmulatedPasses, PlanesMoveInRuns) {
  for (int seed = 0; seed < 16 && !HasFailure(); ++seed) {
    Random random(seed);
    const auto dtype = static_cast<DType>(seed % 4);
    ExpectAsTheReference(GradientCase(dtype, {2, 43, 18, 22}, random), dtype, random);
  }
}

// On a real GPU that takes millions of pixels.
TEST(EmulatedPasses, ThreadsTakeSeveralSteps) {
  const Card usual = emulation::card;
  emulation::card.processors = 1;
  const DType dtype = DType::kFloat32;
  const Dims image = {1, 8, 127, 131};
  const auto sweep = modulated_conv::SweepOf(true, dtype, image, image[1], false);
  EXPECT_GT(sweep.run_pixels * sweep.band_channels,
            4 * modulated_conv::tuning::kThreads * modulated_conv::tuning::kPixelsInFlight);

  Random random(0);
  ExpectAsTheReference(GradientCase(dtype, image, random), dtype, random);
  emulation::card = usual;
}

}  // namespace
}  // namespace outboard::testing
