#include "kernels/core/call.h"

#include <algorithm>

namespace outboard {
namespace {

std::vector<Operand> ListOf(const Operands& operands) {
  std::vector<Operand> list;
  list.reserve(operands.inputs.size() + operands.outputs.size());
  for (const auto& [name, input] : operands.inputs)
    list.push_back({name, input.spec, Role::kInput});
  for (const auto& [name, output] : operands.outputs) {
    const bool in_place = std::ranges::any_of(operands.inputs, [&view = output](const auto& input) {
      return Overlap(view, input.second);
    });
    list.push_back({name, output.spec, in_place ? Role::kOutputInPlace : Role::kOutput});
  }
  return list;
}

}  // namespace

bool Overlap(const TensorView& a, const TensorView& b) {
  const auto a_begin = reinterpret_cast<intptr_t>(a.data);
  const auto b_begin = reinterpret_cast<intptr_t>(b.data);
  return std::max(a_begin, b_begin) <
         std::min(a_begin + a.spec.extent_bytes(), b_begin + b.spec.extent_bytes());
}

void ValidateDisjoint(const ByName<TensorView>& outputs) {
  for (const auto& [name, output] : outputs) {
    for (const auto& [other_name, other] : outputs) {
      if (name != other_name && Overlap(output, other)) {
        throw InvalidArgument(name, "overlaps ", other_name, "; give each output its own memory");
      }
    }
  }
}

Call::Call(const Plan& plan, const Operands& operands) : route_(plan, ListOf(operands)) {
  for (const auto& [name, input] : operands.inputs) addresses_.push_back(input.data);
  for (const auto& [name, output] : operands.outputs) addresses_.push_back(output.data);
}

}  // namespace outboard
