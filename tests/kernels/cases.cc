#include "tests/kernels/cases.h"

#include <gtest/gtest.h>

#include "kernels/core/error.h"

namespace outboard::testing {

TensorSpec RandomLayout(DType dtype, const Dims& shape, Random& random) {
  const int last = static_cast<int>(shape.size()) - 1;
  const int64_t kind = shape.empty() ? 0 : random.Int(0, 9);
  if (kind < 5) return TensorSpec::Contiguous(dtype, shape);
  if (kind < 8) return TensorSpec::WithInnermost(dtype, shape, std::min(1, last));
  TensorSpec spec = TensorSpec::WithInnermost(dtype, shape, static_cast<int>(random.Int(0, last)));
  if (kind == 9) {
    for (int64_t& stride : spec.strides) stride *= 2;
  }
  return spec;
}

void Case::AddInput(const std::string& name, DType dtype, const Dims& shape, Random& random) {
  TensorSpec spec = RandomLayout(dtype, shape, random);
  if (!shape.empty() && random.OneIn(16)) spec.strides[random.Int(0, spec.rank() - 1)] = 0;
  std::vector<double>& data = values[name];
  data.resize(spec.elements());
  for (double& value : data) value = random.OnGrid(-3, 3);
  signature.inputs[name] = spec;
}

Case CopyCase(int /*order*/, DType dtype, Size size, Random& random) {
  Case test_case;
  const int64_t longest = size == Size::kLarge ? 80 : 5;
  Dims shape = {random.Int(0, longest), random.Int(1, longest), random.Pick<int64_t>({9, 16})};
  if (size == Size::kLarge && random.OneIn(3))
    shape = {1, random.Int(2, 9), 64 * random.Int(1, 20)};
  test_case.AddInput("x", dtype, shape, random);
  return test_case;
}

Case RandomCase(std::string_view op, DType dtype, Size size, Random& random) {
  const ByName<std::pair<decltype(&BiasActCase), int>> generators = {
      {"bias_act", {BiasActCase, 0}},
      {"bias_act_grad", {BiasActCase, 1}},
      {"bias_act_grad2", {BiasActCase, 2}},
      {"upfirdn2d", {Upfirdn2dCase, 0}},
      {"upfirdn2d_grad", {Upfirdn2dCase, 1}},
      {"filtered_lrelu", {FilteredLreluCase, 0}},
      {"filtered_lrelu_grad", {FilteredLreluCase, 1}},
      {"filtered_lrelu_grad2", {FilteredLreluCase, 2}},
      {"resample", {ResampleCase, 0}},
      {"resample_grad", {ResampleCase, 1}},
      {"resample_grad2", {ResampleCase, 2}},
      {"resample_curvature", {ResampleCurvatureCase, 2}},
      {"upsample_conv_2d", {UpsampleConvCase, 0}},
      {"upsample_conv_2d_grad", {UpsampleConvCase, 1}},
      {"conv_downsample_2d", {ConvDownsampleCase, 0}},
      {"conv_downsample_2d_grad", {ConvDownsampleCase, 1}},
      {"conv2d_resample", {Conv2dResampleCase, 0}},
      {"conv2d_resample_grad", {Conv2dResampleCase, 1}},
      {"modulated_conv2d", {ModulatedConvCase, 0}},
      {"modulated_conv2d_grad", {ModulatedConvCase, 1}},
      {"modulated_conv2d_grad2", {ModulatedConvCase, 2}},
      {"modulated_conv2d_curvature", {ModulatedConvCase, 3}},
      {"ms_deform_attn", {MsDeformAttnCase, 0}},
      {"ms_deform_attn_grad", {MsDeformAttnCase, 1}},
      {"adaptive_avg_pool2d", {AdaptivePoolCase, 0}},
      {"adaptive_avg_pool2d_grad", {AdaptivePoolCase, 1}},
      {"deformable_psroi_pooling", {PsroiCase, 0}},
      {"deformable_psroi_pooling_grad", {PsroiCase, 1}},
      {"deformable_psroi_pooling_grad2", {PsroiCase, 2}},
      {"deformable_psroi_pooling_curvature", {PsroiCurvatureCase, 2}},
      {"filtered_snake", {FilteredSnakeCase, 0}},
      {"filtered_snake_grad", {FilteredSnakeCase, 1}},
      {"correlation", {CorrelationCase, 0}},
      {"correlation_grad", {CorrelationCase, 1}},
      {"deform_conv2d", {DeformConvCase, 0}},
      {"deform_conv2d_grad", {DeformConvCase, 1}},
      {"adjust_hsv_in_yiq", {HsvCase, 0}},
      {"adjust_hsv_in_yiq_grad", {HsvCase, 1}},
      {"gather_tree", {GatherTreeCase, 0}},
      {"copy", {CopyCase, 0}},
  };
  const auto found = generators.find(op);
  if (found == generators.end()) throw std::logic_error(Text("write test cases for ", op));
  Case test_case = found->second.first(found->second.second, dtype, size, random);
  test_case.signature.op = op;
  return test_case;
}

std::ostream& operator<<(std::ostream& stream, const Case& test_case) {
  stream << test_case.signature.op << " -> " << Join(test_case.signature.outputs);
  for (const auto& [name, value] : test_case.signature.attributes) {
    std::visit(
        [&, &key = name](const auto& held) {
          stream << " " << key << "=" << ::testing::PrintToString(held);
        },
        value);
  }
  for (const auto& [name, spec] : test_case.signature.inputs) {
    stream << "\n  " << name << ": " << spec.dtype << ToString(spec.shape) << " by "
           << ToString(spec.strides);
  }
  return stream;
}

}  // namespace outboard::testing
