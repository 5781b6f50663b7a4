#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/core/numeric.h"
#include "tests/kernels/cases.h"

namespace outboard::testing {
namespace {

// Whole offsets meet the image's edges exactly, and wild ones are beyond any integer type.
void VaryOffsets(std::vector<double>& offsets, bool with_nan, Random& random) {
  const bool whole = random.OneIn(4);
  const bool wild = random.OneIn(4);
  for (double& offset : offsets) {
    if (whole) offset = std::round(offset / 2);
    if (wild && random.OneIn(10))
      offset = random.Pick<double>({HUGE_VAL, -HUGE_VAL, 0x1p31, -0x1p32, 0x1p59, 1e30, -60000});
  }
  if (with_nan && !offsets.empty()) offsets[random.Int(0, std::ssize(offsets) - 1)] = NAN;
}

}  // namespace

Case DeformConvCase(int order, DType dtype, Size size, Random& random) {
  const bool large = size == Size::kLarge;
  // A GPU's 16-bit results are compared by a norm. That says nothing of a few sums that cancel, or
  // of a NaN, so such cases are left to the other types.
  const bool by_norm = SizeOf(dtype) == 2;
  const auto groups = random.Pick<int64_t>({1, 1, 1, 2, 3});
  auto offset_groups = random.Pick<int64_t>({1, 1, 2, 3});
  // The two kinds of groups need not nest.
  int64_t channels =
      std::lcm(groups, offset_groups) * random.Pick<int64_t>({by_norm ? 5 : 1, 3, 4, 4, 8});
  int64_t outputs = groups * random.Pick<int64_t>({by_norm ? 7 : 1, 5, 4, 8});
  Dims taps = {random.Int(1, 3), random.Int(1, 3)};
  Dims result = {random.Int(1, large ? 12 : 4), random.Int(1, large ? 20 : 5)};
  int64_t batch = random.OneIn(30) ? 0 : random.Int(1, 2);
  if (large && random.OneIn(2)) {  // Several tiles of channels, in place of pixels.
    channels = RoundUp(random.Pick<int64_t>({36, 41, 72}), std::lcm(groups, offset_groups));
    outputs = groups * (groups == 1 ? random.Pick<int64_t>({40, 67}) : 24);
    result = {random.Int(2, 4), random.Int(3, 6)};
  }
  if (size == Size::kLong) {
    batch = offset_groups = 1;
    channels = groups * (order == 0 ? 4400 / groups : 2);
    outputs = groups * 4;
    taps = order == 0 ? Dims{2, 2} : Dims{1, 2};
    result = order == 0 ? Dims{2, 3} : random.Pick<Dims>({{130, 131}, {1, 17000}});
  }
  for (int64_t& side : result)
    side = std::max<int64_t>(side, by_norm && size != Size::kLong ? 5 : 1);
  Dims input = {batch, channels};
  Dims stride;
  Dims padding;
  Dims dilation;
  for (const int d : {0, 1}) {
    stride.push_back(size == Size::kLong ? 1 : random.Pick<int64_t>({1, 1, 2, 3}));
    dilation.push_back(random.Pick<int64_t>({1, 1, 2}));
    const int64_t padded = (result[d] - 1) * stride[d] + (taps[d] - 1) * dilation[d] + 1 +
                           random.Int(0, stride[d] - 1);
    const int64_t least = by_norm ? 5 : random.Pick({0, 1, 1, 1, 1, 1, 1});
    padding.push_back(std::min(random.Int(0, 2), std::max<int64_t>(padded - least, 0) / 2));
    input.push_back(padded - 2 * padding[d]);
  }
  Case test_case;
  Signature& signature = test_case.signature;
  signature.attributes = {{"stride", stride},
                          {"padding", padding},
                          {"dilation", dilation},
                          {"edge", random.Pick<std::string>({"taps", "open"})},
                          {"deterministic", random.OneIn(3)}};
  const auto add = [&](const std::string& name, bool may_be_wide, const Dims& shape) {
    test_case.AddInput(name, may_be_wide && random.OneIn(2) ? ComputeType(dtype) : dtype, shape,
                       random);
    // Values on the grid have so few bits that tf32 would hold them.
    for (double& value : test_case.values[name]) value *= name == "offset" ? 1 : std::numbers::ln2;
    if (order == 1 && name != "dy" && !random.OneIn(3)) signature.outputs.push_back("d" + name);
  };
  const int64_t points = offset_groups * taps[0] * taps[1];
  add("input", false, input);
  add("offset", true, {batch, 2 * points, result[0], result[1]});
  add("weight", true, {outputs, channels / groups, taps[0], taps[1]});
  if (random.OneIn(2)) add("bias", true, {outputs});
  if (!random.OneIn(3)) add("mask", true, {batch, points, result[0], result[1]});
  if (order == 1) add("dy", false, {batch, outputs, result[0], result[1]});
  VaryOffsets(test_case.values["offset"], !by_norm && random.OneIn(8), random);
  return test_case;
}

}  // namespace outboard::testing
