// float32 correlations on tensor cores. This file is built twice: for the GPU, and emulated.

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/core/numeric.h"
#include "kernels/cpu/copy.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cuda/cuda_check.h"
#include "kernels/ops/resampled_conv/convolution.h"
#include "kernels/ops/resampled_conv/cudnn_plan.h"
#include "kernels/ops/resampled_conv/split/split.h"
#include "tests/kernels/harness.h"

namespace outboard::testing {
namespace {

using namespace resampled_conv;
using Values = std::array<std::vector<double>, 3>;  // By Factor, row-major.

// Sequential float32 sums of a few hundred terms err by more.
constexpr double kMostError = 3e-7;

Correlation Between(Factor result, Dims wide, int64_t outputs, int64_t size, int64_t stride = 1,
                    int64_t pad = 0) {
  const auto narrowed = [&](int axis) { return (wide[axis] + 2 * pad - size) / stride + 1; };
  return {.result = result,
          .stride = stride,
          .pad_y = pad,
          .pad_x = pad,
          .shapes = {Dims{wide[0], outputs, narrowed(2), narrowed(3)}, wide,
                     Dims{outputs, wide[1], size, size}}};
}

// With all 24 bits in use.
Values RandomValues(const Correlation& correlation, Random& random) {
  Values values;
  for (const Factor factor : {kNarrow, kWide, kKernel}) {
    values[factor].resize(correlation.Layout(factor).elements());
    for (double& value : values[factor]) {
      value = std::ldexp(random.Int(-(1 << 24), 1 << 24), static_cast<int>(random.Int(-28, -24)));
    }
  }
  return values;
}

std::byte* BytesOf(std::vector<double>& values) {
  return reinterpret_cast<std::byte*>(values.data());
}

std::vector<double> Expected(const Correlation& correlation, Values values) {
  CorrelateForReference(correlation, {BytesOf(values[0]), BytesOf(values[1]), BytesOf(values[2])});
  return values[correlation.result];
}

// All lies in one block of poison, and the factors are misaligned.
template <class Engine>
std::vector<double> Computed(const Correlation& correlation, Values values, const Engine& engine,
                             int64_t scratch_bytes, int64_t misalignment = 4) {
  constexpr int64_t kGuard = 256;
  std::array<int64_t, 3> offsets = {};
  int64_t end = scratch_bytes;
  for (const Factor factor : {kNarrow, kWide, kKernel}) {
    offsets[factor] = RoundUp(end, kGuard) + kGuard + misalignment;
    end = offsets[factor] + correlation.Layout(factor).extent_bytes();
  }
  std::vector<std::byte> given(end + kGuard, std::byte{0xff});
  ThreadPool alone(1);
  const auto doubles = [&](Factor factor) {
    return TensorView{TensorSpec::Contiguous(DType::kFloat64, correlation.shapes[factor]),
                      BytesOf(values[factor])};
  };
  const Factor result = correlation.result;
  for (const Factor factor : {kNarrow, kWide, kKernel}) {
    if (factor != result)
      Copy(doubles(factor), {correlation.Layout(factor), &given[offsets[factor]]}, alone);
  }
  void* memory = nullptr;
  CheckCuda(cudaMalloc(&memory, given.size()), "allocating");
  const std::shared_ptr<void> owner(memory, cudaFree);
  auto* gpu = static_cast<std::byte*>(memory);
  CheckCuda(cudaMemcpy(gpu, given.data(), given.size(), cudaMemcpyDefault), "uploading");
  engine.Run({gpu + offsets[0], gpu + offsets[1], gpu + offsets[2]}, gpu, nullptr);
  std::vector<std::byte> taken(given.size());
  CheckCuda(cudaMemcpy(taken.data(), gpu, given.size(), cudaMemcpyDefault), "running");
  Copy({correlation.Layout(result), &taken[offsets[result]]}, doubles(result), alone);
  std::fill_n(taken.begin(), scratch_bytes, std::byte{0xff});
  std::fill_n(&taken[offsets[result]], correlation.Layout(result).extent_bytes(), std::byte{0xff});
  EXPECT_TRUE(taken == given) << "a stray write";
  return values[result];
}

SplitCorrelation SplitOf(const Correlation& correlation) {
  const auto split = SplitCorrelation::For(correlation);
  if (!split) throw Error(Code::kInternal, "the correlation is not split");
  return *split;
}

std::vector<double> Computed(const Correlation& correlation, const Values& values) {
  const SplitCorrelation split = SplitOf(correlation);
  return Computed(correlation, values, split, split.scratch_bytes());
}

double ErrorOf(std::span<const double> actual, std::span<const double> expected) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

class SplitProduct : public ::testing::TestWithParam<Factor> {
 protected:
  void SetUp() override {
#ifndef OUTBOARD_EMULATED
    if (const auto reason = MissingGpu()) GTEST_SKIP() << *reason;
#endif
    if (!split::EnableProducts()) GTEST_SKIP() << "this GPU, or the code for it, is too old";
  }

  void ExpectAccurate(const Correlation& correlation) {
    const Values values = RandomValues(correlation, random_);
    EXPECT_LT(ErrorOf(Computed(correlation, values), Expected(correlation, values)), kMostError);
  }

  Random random_{0};
};

TEST_P(SplitProduct, AnyGeometry) {
  for (int seed = 0; seed < Repetitions(10) && !HasFailure(); ++seed) {
    const int64_t size = random_.Int(1, 3);
    const Dims wide = {random_.Int(1, 3), random_.Int(32, 44), random_.Int(size, 7),
                       random_.Int(size, 7)};
    Correlation correlation =
        Between(GetParam(), wide, random_.Int(32, 44), size, 1 + seed % 2, random_.Int(0, size));
    correlation.channels_last = seed % 4 >= 2;
    // One axis differs, so that no two can be confused.
    correlation.shapes[kKernel][3] += 2;
    correlation.pad_x += 1;
    SCOPED_TRACE(Text("case ", seed));
    ExpectAccurate(correlation);
  }
}

TEST_P(SplitProduct, SeveralTiles) { ExpectAccurate(Between(GetParam(), {3, 130, 7, 7}, 161, 1)); }

TEST_P(SplitProduct, LongSumsInSlices) {
  const std::array correlations = {Between(kNarrow, {1, 512, 4, 4}, 32, 3),
                                   Between(kWide, {1, 32, 4, 4}, 512, 3),
                                   Between(kKernel, {2, 32, 32, 32}, 32, 1)};
  ASSERT_GT(SplitOf(correlations[GetParam()]).slices(), 1);
  ExpectAccurate(correlations[GetParam()]);
}

TEST_P(SplitProduct, AnyMagnitude) {
  const Correlation correlation = Between(GetParam(), {2, 32, 4, 4}, 32, 1);
  for (const auto& [first, second] : {std::pair(120, -100), {-90, 0}, {60, 60}}) {
    Values values = RandomValues(correlation, random_);
    for (double& value : values[(GetParam() + 1) % 3]) value = std::ldexp(value, first);
    for (double& value : values[(GetParam() + 2) % 3]) value = std::ldexp(value, second);
    EXPECT_LT(ErrorOf(Computed(correlation, values), Expected(correlation, values)), kMostError);
  }
}

// The discriminator's gradients differ that much between the images of a batch.
TEST_P(SplitProduct, NoImageSpoilsAnother) {
  if (GetParam() == kKernel) GTEST_SKIP() << "all images go into each result";
  const Correlation correlation = Between(GetParam(), {3, 32, 4, 4}, 32, 1);
  Values values = RandomValues(correlation, random_);
  std::vector<double>& images = values[GetParam() == kWide ? kNarrow : kWide];
  const size_t image = images.size() / 3;
  for (size_t i = 0; i < image; ++i) images[i] = std::ldexp(images[i], -80);
  images.back() = INFINITY;
  const std::vector<double> actual = Computed(correlation, values);
  const std::vector<double> expected = Expected(correlation, values);
  EXPECT_LT(ErrorOf(std::span(actual).first(image), expected), kMostError);
  for (size_t i = image; i < actual.size(); ++i) {
    if (std::isfinite(expected[i])) {
      ASSERT_NEAR(actual[i], expected[i], 1e-6) << i;
    } else {
      ASSERT_FALSE(std::isfinite(actual[i])) << i;
    }
  }
}

#ifndef OUTBOARD_EMULATED
TEST_P(SplitProduct, ErrsNoMoreThanCudnn) {
  Correlation correlation = Between(GetParam(), {8, 256, 8, 8}, 256, 3, 1, 1);
  correlation.deterministic = true;  // Then cuDNN's first choice runs alone.
  const Values values = RandomValues(correlation, random_);
  const std::vector<double> expected = Expected(correlation, values);
  const auto cudnn = CudnnPlan::For(correlation);
  EXPECT_LE(ErrorOf(Computed(correlation, values), expected),
            ErrorOf(Computed(correlation, values, *cudnn, cudnn->workspace_bytes(), 0), expected));
}
#endif

INSTANTIATE_TEST_SUITE_P(All, SplitProduct, ::testing::Values(kNarrow, kWide, kKernel));

}  // namespace
}  // namespace outboard::testing
