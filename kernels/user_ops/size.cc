#include "kernels/user_ops/size.h"

#include <algorithm>
#include <charconv>

#include "kernels/core/numeric.h"
#include "kernels/user_ops/text.h"

namespace outboard::user_ops {
namespace {

// While a size is read, min( and max( are brackets of their own, and a comma within is a sign.
constexpr char kOpenMin = '{', kOpenMax = '}', kMin = '<', kMax = '>';

bool IsLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool InWord(char c) { return IsLetter(c) || (c >= '0' && c <= '9') || c == '_'; }

// 0 for a bracket.
int Precedence(char sign) {
  if (sign == '*' || sign == '/') return 3;
  if (sign == '+' || sign == '-') return 2;
  return sign == kMin || sign == kMax ? 1 : 0;
}

// False if there is no such number.
bool Apply(char sign, int64_t& left, int64_t right) {
  if (sign == '+') return !__builtin_add_overflow(left, right, &left);
  if (sign == '-') return !__builtin_sub_overflow(left, right, &left);
  if (sign == '*') return !__builtin_mul_overflow(left, right, &left);
  if (sign == '/' && (right <= 0 || left < -kMaxElements)) return false;
  if (sign == '/') left = FloorDiv(left, right);
  if (sign == kMin) left = std::min(left, right);
  if (sign == kMax) left = std::max(left, right);
  return true;
}

// The name, number, bracket or sign that `text` starts with.
std::string_view FirstToken(std::string_view text) {
  if (text.starts_with(kSizeOfT)) return kSizeOfT;
  if (text.starts_with("min(") || text.starts_with("max(")) return text.substr(0, 4);
  const size_t word = std::ranges::find_if_not(text, InWord) - text.begin();
  if (word > 0 && text.substr(word).starts_with('['))
    return text.substr(0, std::min(text.find(']'), text.size() - 1) + 1);
  return text.substr(0, std::max<size_t>(word, 1));
}

}  // namespace

std::string NameOfItem(std::string_view list, size_t index) { return Text(list, "[", index, "]"); }

bool IsIdentifier(std::string_view text) {
  return !text.empty() && IsLetter(text[0]) && std::ranges::all_of(text, InWord);
}

// By Dijkstra's shunting yard.
Size::Size(std::string_view field, std::string_view text) : text_(Stripped(text)) {
  const auto require = [&](bool holds) {
    if (!holds)
      throw InvalidArgument(field, "'", Printable(text_),
                            "' is not a size; use integers, names, + - * /, brackets, min and max");
  };
  std::vector<char> signs;
  const auto finish_signs_from = [&](int precedence) {
    for (; !signs.empty() && Precedence(signs.back()) >= precedence; signs.pop_back())
      postfix_.emplace_back(signs.back());
    require(!signs.empty());
  };
  const std::string bracketed = "(" + text_ + ")";
  bool wants_value = true;
  for (std::string_view rest = bracketed; !rest.empty();) {
    const std::string token(FirstToken(rest));
    rest.remove_prefix(token.size());
    if (token == " ") continue;
    require(wants_value == (InWord(token[0]) || token == "("));
    wants_value = token.ends_with('(') || (!InWord(token[0]) && token != ")");
    if (token == "(") {
      signs.push_back('(');
    } else if (token.ends_with('(')) {
      signs.push_back(token == "min(" ? kOpenMin : kOpenMax);
    } else if (IsLetter(token[0])) {
      postfix_.emplace_back(token);
    } else if (InWord(token[0])) {
      int64_t number = 0;
      const char* end = token.data() + token.size();
      const auto read = std::from_chars(token.data(), end, number);
      require(read.ec == std::errc() && read.ptr == end);
      postfix_.emplace_back(number);
    } else if (token == ")") {
      finish_signs_from(1);
      signs.pop_back();
    } else if (token == ",") {
      finish_signs_from(1);
      require(signs.back() != '(');
      signs.push_back(signs.back() == kOpenMin ? kMin : kMax);
    } else {
      require(Precedence(token[0]) > 1);
      finish_signs_from(Precedence(token[0]));
      signs.push_back(token[0]);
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

}  // namespace outboard::user_ops
