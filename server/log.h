#pragma once

#include <cstdio>

#include "kernels/core/error.h"

namespace outboard::server {

// Writes one line to standard error. A client's text must have passed through Printable.
template <class... Parts>
void Log(const Parts&... parts) {
  std::fputs(Text("outboard-server: ", parts..., "\n").c_str(), stderr);
}

}  // namespace outboard::server
