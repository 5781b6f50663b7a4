#pragma once

#include <cstdint>

namespace outboard::server {

// What one client may ask for or hold. The flags in options.cc describe and set them.
struct Limits {
  int64_t regions = 65536;
  int64_t prepared_calls = 32768;
  int64_t resident_bytes = int64_t{4} << 30;
  int64_t program_calls = 1024;
};

}  // namespace outboard::server
