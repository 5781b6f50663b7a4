#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "kernels/core/tensor.h"

namespace outboard {

template <class Value>
using ByName = std::map<std::string, Value, std::less<>>;

using Names = std::vector<std::string>;
using NumberList = std::vector<double>;
using Attribute = std::variant<bool, int64_t, double, std::string, Dims, Names, NumberList>;
using Attributes = ByName<Attribute>;

// All of a call except its data.
struct Signature {
  std::string op;
  Attributes attributes;
  ByName<TensorSpec> inputs;
  Names outputs;  // Those wanted. None means the operator's first.
};

}  // namespace outboard
