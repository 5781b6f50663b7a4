// A size in a manifest: integers and names, joined by + - * /, brackets, min(...) and max(...).
#pragma once

#include <string>
#include <vector>

#include "kernels/core/signature.h"

namespace outboard::user_ops {

// Beside identifiers, these are names in a size.
inline constexpr std::string_view kSizeOfT = "sizeof(T)";
std::string NameOfItem(std::string_view list, size_t index);

bool IsIdentifier(std::string_view text);

class Size {
 public:
  // Throws an Error about `field`.
  Size(std::string_view field, std::string_view text);

  const std::string& text() const { return text_; }
  Names names() const;

  // `values` has all its names. Division rounds down. Throws an Error about `field` if it divides
  // by 0 or overflows.
  int64_t Evaluate(std::string_view field, const ByName<int64_t>& values) const;

 private:
  std::string text_;
  std::vector<std::variant<int64_t, std::string, char>> postfix_;
};

}  // namespace outboard::user_ops
