#include "kernels/user_ops/scope.h"

#include <algorithm>
#include <set>

#include "kernels/core/error.h"
#include "kernels/core/operator.h"

namespace outboard::user_ops {
namespace {

// The kernel's arguments and the Python function have these already.
constexpr auto kReservedNames = NameList("count", "out", "T", "Args");

class Scope {
 public:
  static Names SizesOf(const Manifest& manifest) {
    Scope scope;
    for (const auto& [name, value] : manifest.attributes) {
      scope.Declare("attributes", name);
      if (std::holds_alternative<int64_t>(value)) scope.integers_.insert(name);
      for (size_t i = 0; std::holds_alternative<Dims>(value) && i < ItemsIn(value); ++i)
        scope.integers_.insert(NameOfItem(name, i));
    }
    for (const Manifest::Tensor& input : manifest.inputs) scope.Add("inputs", input);
    for (const Manifest::Tensor& output : manifest.outputs) scope.Add("outputs", output);
    for (const Manifest::Tensor& scratch : manifest.scratch) scope.Add("scratch", scratch);
    for (const Manifest::Launch& launch : manifest.launches) {
      for (const Size& size : launch.threads) scope.Use("threads", size);
      for (const Size& size : launch.grid) scope.Use("grid", size);
      for (const Size& size : launch.block) scope.Use("block", size);
      if (const auto& bytes = launch.shared_bytes) scope.Use("shared_bytes", *bytes);
    }
    return scope.sizes_;
  }

 private:
  void Declare(std::string_view field, const std::string& name) {
    if (!IsIdentifier(name))
      throw InvalidArgument(field, "'", Printable(name),
                            "' is not a name; use a letter, then letters, digits and _");
    if (std::ranges::count(kReservedNames, name) > 0 || !declared_.insert(name).second) {
      throw InvalidArgument(field, "the name '", Printable(name), "' is taken; choose another");
    }
  }

  void Use(std::string_view field, const Size& size) const {
    for (const std::string& name : size.names()) {
      if (!integers_.contains(name)) {
        throw InvalidArgument(field, "'", Printable(name),
                              "' is neither an integer attribute nor a size; name it alone in an "
                              "earlier input's shape");
      }
    }
  }

  void Add(std::string_view field, const Manifest::Tensor& tensor) {
    Declare(field, tensor.name);
    const bool is_input = field == "inputs";
    if (tensor.has_leading_axes && !is_input && !has_leading_axes_) {
      throw InvalidArgument(field, tensor.name,
                            " has the axes ..., which no input has; give its whole shape, as in ",
                            tensor.name, "[n, 3]");
    }
    has_leading_axes_ |= tensor.has_leading_axes;
    for (const Size& size : tensor.sizes) {
      if (is_input && IsIdentifier(size.text()) && integers_.insert(size.text()).second)
        Declare(field, sizes_.emplace_back(size.text()));
      Use(field, size);
    }
  }

  std::set<std::string> declared_, integers_ = {std::string(kSizeOfT)};
  Names sizes_;
  bool has_leading_axes_ = false;
};

}  // namespace

Names CheckNames(const Manifest& manifest) { return Scope::SizesOf(manifest); }

}  // namespace outboard::user_ops
