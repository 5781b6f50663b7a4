// Kernels and copies move integers as the floating type of their size. That is sound only while no
// operator computes with them so, and no copy converts them.

#include <gtest/gtest.h>

#include <numeric>

#include "kernels/core/route.h"
#include "kernels/cpu/copy.h"
#include "kernels/cpu/thread_pool.h"
#include "tests/kernels/harness.h"

namespace outboard::testing {
namespace {

std::vector<DType> IntegersAndBool() {
  std::vector<DType> types;
  for (size_t index = 0; index < kTypeNames.size(); ++index) {
    if (const auto type = static_cast<DType>(index); !IsFloating(type)) types.push_back(type);
  }
  return types;
}

// Whether the operator would read the input, without a word about its type.
bool Reads(const Signature& signature, const std::string& name, Backend backend) {
  try {
    const Plan plan = MakePlan(signature, backend);
    return plan.requirements().inputs[IndexOf("inputs", name, plan.op().inputs)].has_value();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::kInvalidArgument) << error.what();
    return false;
  }
}

TEST(Types, NoOperatorTakesIntegersForFloats) {
  Random random(1);
  for (const Operator& op : AllOperators()) {
    if (op.name == "copy") continue;
    for (int repetition = 0; repetition < Repetitions(4); ++repetition) {
      const Signature valid = RandomCase(op.name, DType::kFloat32, Size::kSmall, random).signature;
      for (const DType type : IntegersAndBool()) {
        if (op.name == "adjust_hsv_in_yiq" && type == DType::kUint8) continue;
        Signature all_changed = valid;
        for (auto& [name, spec] : all_changed.inputs) {
          if (IsFloating(spec.dtype)) spec.dtype = type;
        }
        for (const auto& [name, spec] : valid.inputs) {
          if (!IsFloating(spec.dtype)) continue;
          Signature one_changed = valid;
          one_changed.inputs[name].dtype = type;
          for (const Signature* signature : {&one_changed, &all_changed})
            EXPECT_FALSE(Reads(*signature, name, Backend::kCpu)) << Text(op.name, name, type);
        }
      }
    }
  }
}

TEST(Types, NoRouteConvertsIntegers) {
  const auto floats = TensorSpec::Contiguous(DType::kFloat32, {4});
  const Plan plan = MakePlan({.op = "copy", .inputs = {{"x", floats}}}, Backend::kCpu);
  EXPECT_NO_THROW(Route(plan, {{"x", floats.As(DType::kFloat16), Role::kInput}}));
  for (const DType type : IntegersAndBool())
    EXPECT_THROW(Route(plan, {{"x", floats.As(type), Role::kInput}}), Error) << type;
}

TEST(Types, TransposingKeepsEverySixteenBitInteger) {
  constexpr int64_t kSide = 256;
  std::vector<uint16_t> all(kSide * kSide);
  std::iota(all.begin(), all.end(), 0);  // As floats, these include the signalling NaNs.
  ThreadPool pool(2);
  for (const DType type : {DType::kInt16, DType::kUint16}) {
    std::vector<uint16_t> copy(all.size());
    const auto rows = TensorSpec::Contiguous(type, {kSide, kSide});
    Copy({rows, reinterpret_cast<std::byte*>(all.data())},
         {{type, rows.shape, {1, kSide}}, reinterpret_cast<std::byte*>(copy.data())}, pool);
    for (int64_t i = 0; i < kSide * kSide; ++i) ASSERT_EQ(copy[i % kSide * kSide + i / kSide], i);
  }
}

}  // namespace
}  // namespace outboard::testing
