#include "server/user_ops/size.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>

#include "kernels/core/error.h"
#include "kernels/core/numeric.h"

namespace outboard::server {
namespace {

bool InWord(char c) { return absl::ascii_isalnum(c) || c == '_'; }

int Precedence(char sign) {
  if (sign == '*' || sign == '/') return 2;
  return sign == '+' || sign == '-' ? 1 : 0;
}

// False if there is no such number.
bool Apply(char sign, int64_t& left, int64_t right) {
  if (sign == '+') return !__builtin_add_overflow(left, right, &left);
  if (sign == '-') return !__builtin_sub_overflow(left, right, &left);
  if (sign == '*') return !__builtin_mul_overflow(left, right, &left);
  if (right <= 0 || left < -kMaxElements) return false;
  left = FloorDiv(left, right);
  return true;
}

}  // namespace

bool IsIdentifier(std::string_view text) {
  return !text.empty() && absl::ascii_isalpha(text[0]) && std::ranges::all_of(text, InWord);
}

Size::Size(std::string_view field, std::string_view text)
    : text_(absl::StripAsciiWhitespace(std::string(text))) {
  const auto require = [&](bool holds) {
    if (!holds)
      throw InvalidArgument(field, "'", Printable(text_),
                            "' is not a size; use integers, names, + - * / and brackets");
  };
  const std::string bracketed = "(" + text_ + ")";
  std::vector<char> signs;
  bool wants_value = true;
  for (auto at = bracketed.begin(); at != bracketed.end();) {
    const auto end = std::find_if_not(at, bracketed.end(), InWord);
    const std::string word(at, end);
    const char sign = *at;
    at = word.empty() ? at + 1 : end;
    if (sign == ' ') continue;
    require(wants_value == (!word.empty() || sign == '('));
    wants_value = word.empty() && sign != ')';
    if (IsIdentifier(word)) {
      postfix_.emplace_back(word);
    } else if (int64_t number = 0; absl::SimpleAtoi(word, &number)) {
      postfix_.emplace_back(number);
    } else if (sign == '(') {
      signs.push_back(sign);
    } else {
      for (; !signs.empty() && Precedence(signs.back()) >= std::max(Precedence(sign), 1);
           signs.pop_back())
        postfix_.emplace_back(signs.back());
      require(!signs.empty() && (sign == ')' || Precedence(sign) > 0));
      sign == ')' ? signs.pop_back() : signs.push_back(sign);
    }
  }
  require(signs.empty());
}

Names Size::names() const {
  Names names;
  for (const auto& item : postfix_) {
    if (const auto* name = std::get_if<std::string>(&item)) names.push_back(*name);
  }
  return names;
}

int64_t Size::Evaluate(std::string_view field, const ByName<int64_t>& values) const {
  Dims stack;
  for (const auto& item : postfix_) {
    if (const auto* name = std::get_if<std::string>(&item)) {
      stack.push_back(values.at(*name));
    } else if (const auto* number = std::get_if<int64_t>(&item)) {
      stack.push_back(*number);
    } else {
      const int64_t right = stack.back();
      stack.pop_back();
      if (!Apply(std::get<char>(item), stack.back(), right)) {
        throw InvalidArgument(
            field, "the size ", text_,
            " overflows, or divides by less than 1; check the shapes and attributes");
      }
    }
  }
  return stack.back();
}

}  // namespace outboard::server
