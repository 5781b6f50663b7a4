// A call's tensors by name, since the family's operators keep the same tensor in different slots.
#pragma once

#include <algorithm>

#include "kernels/core/planner.h"

namespace outboard::modulated_conv {

class Arguments {
 public:
  Arguments(Planner& planner, const Operator& op) : planner_(planner), op_(op) {}

  Planner& planner() const { return planner_; }

  // These two are false for a name that the operator does not know.
  bool Has(std::string_view input) const {
    return Knows(op_.inputs, input) && planner_.Has(InputSlot(input));
  }
  bool Wants(std::string_view output) const {
    return Knows(op_.outputs, output) && planner_.Wants(OutputSlot(output));
  }

  int InputSlot(std::string_view name) const { return IndexOf("inputs", name, op_.inputs); }
  int OutputSlot(std::string_view name) const { return IndexOf("outputs", name, op_.outputs); }
  const TensorSpec& Input(std::string_view name) const { return planner_.Input(InputSlot(name)); }

  bool modulates() const { return Knows(op_.inputs, "styles"); }

 private:
  static bool Knows(std::span<const std::string_view> names, std::string_view name) {
    return std::ranges::find(names, name) != names.end();
  }

  Planner& planner_;
  const Operator& op_;
};

}  // namespace outboard::modulated_conv
