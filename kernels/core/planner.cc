#include "kernels/core/planner.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace outboard {

double StepsThrough(const Dims& shape) {
  double steps = 1;
  for (const int64_t size : shape) steps *= static_cast<double>(std::max<int64_t>(size, 1));
  return steps;
}

int IndexOf(std::string_view field, std::string_view name,
            std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw InvalidArgument(field, "'", Printable(name), "' is unknown; use one of ", Join(names));
  }
  return static_cast<int>(found - names.begin());
}

Planner::Planner(const Operator& op, const Signature& signature, Backend backend)
    : op_(op), signature_(signature), backend_(backend) {
  for (const auto& [name, value] : signature.attributes) IndexOf("attributes", name, op.attributes);
  for (const auto& [name, spec] : signature.inputs) {
    IndexOf("inputs", name, op.inputs);
    ValidateSpec(name, spec);
  }
  wanted_[0] = signature.outputs.empty();
  for (const std::string& name : signature.outputs) {
    if (std::exchange(wanted_[IndexOf("outputs", name, op.outputs)], true)) {
      throw InvalidArgument("outputs", "'", name, "' is named twice; name each output once");
    }
  }
}

bool Planner::Has(int input) const { return signature_.inputs.contains(op_.inputs[input]); }

const TensorSpec& Planner::AnyInput(int input) const {
  const auto found = signature_.inputs.find(op_.inputs[input]);
  if (found == signature_.inputs.end()) {
    throw InvalidArgument(op_.inputs[input], "is missing; pass this tensor to ", op_.name);
  }
  return found->second;
}

const TensorSpec& Planner::Input(int input) const {
  const TensorSpec& spec = AnyInput(input);
  if (!IsFloating(spec.dtype)) {
    throw InvalidArgument(op_.inputs[input], "is ", spec.dtype,
                          "; convert it to float16, bfloat16, float32 or float64");
  }
  return spec;
}

const TensorSpec& Planner::InputLike(int input, const TensorSpec& like) const {
  const TensorSpec& spec = AnyInput(input);
  if (spec.dtype != like.dtype || spec.shape != like.shape) {
    throw InvalidArgument(op_.inputs[input], "is ", spec.dtype, " ", ToString(spec.shape),
                          "; pass ", like.dtype, " ", ToString(like.shape));
  }
  return spec;
}

const TensorSpec& Planner::CompanionOf(int input, DType data) const {
  const TensorSpec& spec = Input(input);
  if (spec.dtype != data && spec.dtype != ComputeType(data)) {
    throw InvalidArgument(op_.inputs[input], "is ", spec.dtype, " but the data is ", data,
                          "; convert it to ", data, SizeOf(data) == 2 ? " or float32" : "");
  }
  return spec;
}

bool Planner::Bool(std::string_view name, bool fallback) const {
  const auto* value = Find<bool>(name, "true or false");
  return value != nullptr ? *value : fallback;
}

int64_t Planner::Int(std::string_view name, int64_t fallback) const {
  const auto* value = Find<int64_t>(name, "an integer");
  return value != nullptr ? *value : fallback;
}

std::optional<double> Planner::Number(std::string_view name) const {
  if (Holds<int64_t>(name)) return static_cast<double>(Int(name, 0));
  const auto* value = Find<double>(name, "a number");
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

double Planner::Finite(std::string_view name, double fallback) const {
  const double value = Number(name).value_or(fallback);
  if (!std::isfinite(value)) throw InvalidArgument(name, "is ", value, "; give a finite number");
  return value;
}

double Planner::Bound(std::string_view name) const {
  const double value = Number(name).value_or(INFINITY);
  if (std::isnan(value) || value < 0) {
    throw InvalidArgument(name, "is ", value, "; give a bound from 0 up, or none");
  }
  return value;
}

Dims Planner::Ints(std::string_view name, Dims fallback) const {
  if (Holds<int64_t>(name)) return {Int(name, 0)};
  if (const auto* value = Find<Dims>(name, "an integer or a list of integers")) return *value;
  return fallback;
}

NumberList Planner::Numbers(std::string_view name, NumberList fallback) const {
  if (Holds<double>(name)) return {*Find<double>(name, "a number")};
  if (Holds<int64_t>(name) || Holds<Dims>(name)) {
    const Dims integers = Ints(name, {});
    return {integers.begin(), integers.end()};
  }
  if (const auto* value = Find<NumberList>(name, "a number or a list of numbers")) return *value;
  return fallback;
}

Names Planner::Strings(std::string_view name, Names fallback) const {
  if (Holds<std::string>(name)) return {*Find<std::string>(name, "a string")};
  if (const auto* value = Find<Names>(name, "a string or a list of strings")) return *value;
  return fallback;
}

void Planner::AddCost(const Cost& cost) {
  requirements_.cost.operations += cost.operations;
  requirements_.cost.scratch_bytes += cost.scratch_bytes;
  requirements_.cost.filter_taps = std::max(requirements_.cost.filter_taps, cost.filter_taps);
}

void Planner::Read(int input, TensorSpec layout, Access access) {
  AddCost({.operations = StepsThrough(layout.shape)});
  requirements_.input_access[input] = access;
  requirements_.inputs[input] = std::move(layout);
}

void Planner::Write(int output, TensorSpec layout, Access access) {
  AddCost({.operations = StepsThrough(layout.shape)});
  requirements_.output_access[output] = access;
  requirements_.outputs[output] = std::move(layout);
}

std::string Planner::Describe(const Attribute& value) {
  return std::visit(
      []<class Value>(const Value& held) {
        if constexpr (std::is_same_v<Value, bool>) {
          return Text(held ? "true" : "false");
        } else if constexpr (std::is_same_v<Value, double>) {
          return Text("the float ", held);
        } else if constexpr (std::is_same_v<Value, int64_t>) {
          return Text(held);
        } else if constexpr (std::is_same_v<Value, std::string>) {
          return Text("'", Printable(held), "'");
        } else if constexpr (std::is_same_v<Value, NumberList>) {
          return Text("the floats [", Printable(Join(held)), "]");
        } else {
          return Text("[", Printable(Join(held)), "]");
        }
      },
      value);
}

}  // namespace outboard
