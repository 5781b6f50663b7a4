#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/core/error.h"
#include "kernels/core/operator.h"
#include "kernels/core/signature.h"

namespace outboard {

enum class Backend : uint8_t { kReference, kCpu, kCuda };

// How a host tensor's transfer can overlap with the kernel.
enum class Access : uint8_t {
  kAny,
  // Slices of such tensors along their first axis are calls of their own, if they can be planned.
  kByBatch,
  // The kernel also passes over it just once, in wide and ordered accesses, so it can use it in
  // pinned host memory at the speed of a copy.
  kStreamed
};

// Upper estimates, in floating point so that no shape overflows them.
struct Cost {
  double operations = 0;
  double scratch_bytes = 0;  // What each thread of the CPU back end allocates for itself.
  int64_t filter_taps = 0;   // Of the largest filter.
};

// Throws an Error if a tensor in host memory, in any layout, holds a value that is refused.
using ValueCheck = std::function<void(const TensorView&)>;

// Does what a kernel's first run would, if that is slow or can fail. Thread-safe, and quick once it
// has succeeded.
using WarmUp = std::function<void()>;

// What an operator's kernels expect of their buffers.
struct Requirements {
  std::array<std::optional<TensorSpec>, kMaxTensors> inputs, outputs;
  std::array<Access, kMaxTensors> input_access = {}, output_access = {};
  std::array<ValueCheck, kMaxTensors> value_checks;  // Of inputs.
  std::vector<WarmUp> warm_ups;
  int64_t workspace_bytes = 0;
  Cost cost;
  std::string_view kernel = "general";  // Names the kind of kernel chosen.
  std::string slow_kernel;              // If a faster one exists: the parameter that rules it out.
};

// The elements, except that an empty axis counts as one: loops over the others still run.
double StepsThrough(const Dims& shape);

// The position of `name` in `names`. Throws an Error about `field` that lists them.
int IndexOf(std::string_view field, std::string_view name, std::span<const std::string_view> names);

// Gives MakePlan its arguments and takes its requirements. Every method throws an Error that
// names a missing or mistyped argument.
class Planner {
 public:
  // Validates the signature's names and specs. Both arguments must outlive the planner.
  Planner(const Operator& op, const Signature& signature, Backend backend);

  Backend backend() const { return backend_; }

  bool Has(int input) const;
  // Of any type, and of a floating one.
  const TensorSpec& AnyInput(int input) const;
  const TensorSpec& Input(int input) const;
  // The input, which must have the shape and type of `like`.
  const TensorSpec& InputLike(int input, const TensorSpec& like) const;
  // The input, which must hold `data` or the type that `data` is computed in.
  const TensorSpec& CompanionOf(int input, DType data) const;
  bool Wants(int output) const { return wanted_[output]; }

  bool Bool(std::string_view name, bool fallback) const;
  int64_t Int(std::string_view name, int64_t fallback) const;
  // Accepts an integer, and any value including NaN.
  std::optional<double> Number(std::string_view name) const;
  double Finite(std::string_view name, double fallback) const;
  // From 0 up, and infinite if absent.
  double Bound(std::string_view name) const;
  // These three accept a single value as a list of one.
  Dims Ints(std::string_view name, Dims fallback) const;
  NumberList Numbers(std::string_view name, NumberList fallback) const;
  Names Strings(std::string_view name, Names fallback) const;

  // `names` spells the values of Enum in order. The first is the default.
  template <class Enum>
  Enum Choice(std::string_view name, std::span<const std::string_view> names) const {
    const auto* value = Find<std::string>(name, "a string");
    return static_cast<Enum>(value != nullptr ? IndexOf(name, *value, names) : 0);
  }

  // The kernels read or write the tensor in this type and layout. A tensor that the caller holds
  // otherwise is copied.
  void Read(int input, TensorSpec layout, Access access = Access::kAny);
  void Write(int output, TensorSpec layout, Access access = Access::kAny);
  // Runs before the kernel if the input is on the host. The kernel must be safe without it.
  void CheckValues(int input, ValueCheck check) {
    requirements_.value_checks[input] = std::move(check);
  }
  void ReserveWorkspace(int64_t bytes) { requirements_.workspace_bytes = bytes; }
  void AddWarmUp(WarmUp warm_up) { requirements_.warm_ups.push_back(std::move(warm_up)); }
  // Beyond one operation for each element that is read or written.
  void AddCost(const Cost& cost);
  void NameKernel(std::string_view name) { requirements_.kernel = name; }
  // `problem` gives the value, and what the fast kernels take.
  template <class... Parts>
  void NoteSlowKernel(std::string_view parameter, const Parts&... problem) {
    requirements_.slow_kernel = Text(parameter, ": ", problem...);
  }

  const Requirements& requirements() const { return requirements_; }

 private:
  // Null if the attribute is absent.
  template <class Value>
  const Value* Find(std::string_view name, std::string_view expected) const {
    const auto found = signature_.attributes.find(name);
    if (found == signature_.attributes.end()) return nullptr;
    if (const auto* value = std::get_if<Value>(&found->second)) return value;
    throw InvalidArgument(name, "is ", Describe(found->second), "; give ", expected);
  }

  template <class Value>
  bool Holds(std::string_view name) const {
    const auto found = signature_.attributes.find(name);
    return found != signature_.attributes.end() && std::holds_alternative<Value>(found->second);
  }

  static std::string Describe(const Attribute& value);

  const Operator& op_;
  const Signature& signature_;
  Backend backend_;
  std::array<bool, kMaxTensors> wanted_ = {};
  Requirements requirements_;
};

}  // namespace outboard
