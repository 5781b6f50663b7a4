// Seeded random calls for every operator.
#pragma once

#include <functional>
#include <random>
#include <vector>

#include "kernels/core/signature.h"

namespace outboard::testing {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // Both ends included.
  int64_t Int(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  bool OneIn(int odds) { return Int(1, odds) == 1; }
  template <class T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Int(0, std::ssize(choices) - 1)];
  }
  // A multiple of 1/32. On a binary grid, a tie is a tie in every precision.
  double OnGrid(int64_t low, int64_t high) {
    return static_cast<double>(Int(32 * low, 32 * high)) / 32;
  }

 private:
  std::mt19937_64 engine_;
};

struct Case {
  Signature signature;
  ByName<std::vector<double>> values;  // Of the inputs, in row-major order.

  // Adds an input with values from -3 to 3, mostly in a usual layout.
  void AddInput(const std::string& name, DType dtype, const Dims& shape, Random& random);
};

// Large cases span several tiles and blocks; small ones are rich in corners. Long ones are small
// but for a sum that is too long for float32, where the operator treats such sums apart.
enum class Size : uint8_t { kSmall, kLarge, kLong };

// Throws if `op` has no generator.
Case RandomCase(std::string_view op, DType dtype, Size size, Random& random);

// `order` is that of the derivative.
Case BiasActCase(int order, DType dtype, Size size, Random& random);
Case Upfirdn2dCase(int order, DType dtype, Size size, Random& random);
Case FilteredLreluCase(int order, DType dtype, Size size, Random& random);
Case CopyCase(int order, DType dtype, Size size, Random& random);
Case ResampleCase(int order, DType dtype, Size size, Random& random);
Case ResampleCurvatureCase(int order, DType dtype, Size size, Random& random);
Case UpsampleConvCase(int order, DType dtype, Size size, Random& random);
Case ConvDownsampleCase(int order, DType dtype, Size size, Random& random);
Case Conv2dResampleCase(int order, DType dtype, Size size, Random& random);
Case OnePixelInGroupsCase(DType dtype, Random& random);  // Of conv2d_resample or its gradient.
Case ModulatedConvCase(int order, DType dtype, Size size, Random& random);
Case MsDeformAttnCase(int order, DType dtype, Size size, Random& random);
Case AdaptivePoolCase(int order, DType dtype, Size size, Random& random);
Case PsroiCase(int order, DType dtype, Size size, Random& random);
Case PsroiCurvatureCase(int order, DType dtype, Size size, Random& random);
Case FilteredSnakeCase(int order, DType dtype, Size size, Random& random);
Case CorrelationCase(int order, DType dtype, Size size, Random& random);
Case DeformConvCase(int order, DType dtype, Size size, Random& random);
Case HsvCase(int order, DType dtype, Size size, Random& random);
Case GatherTreeCase(int order, DType dtype, Size size, Random& random);

// A layout that an output can have: row-major, channels-last, transposed or with gaps.
TensorSpec RandomLayout(DType dtype, const Dims& shape, Random& random);

std::ostream& operator<<(std::ostream& stream, const Case& test_case);

}  // namespace outboard::testing
