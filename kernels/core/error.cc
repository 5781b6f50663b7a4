#include "kernels/core/error.h"

namespace outboard {

std::string Printable(std::string_view text) {
  constexpr size_t kLongest = 120;
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string printable;
  for (const unsigned char byte : text.substr(0, kLongest)) {
    if (byte >= ' ' && byte <= '~') {
      printable += static_cast<char>(byte);
    } else {
      printable += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
    }
  }
  return text.size() > kLongest ? printable + "..." : printable;
}

}  // namespace outboard
