#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <cstring>
#include <iostream>

#include "tests/server/local_client.h"

namespace outboard::testing {

inline void Require(bool holds, std::string_view what) {
  if (holds) return;
  std::cerr << "Finding: " << what << "\n";
  std::abort();
}

// The limits are low, so that whatever is accepted is quick.
inline server::Core& FuzzedCore() {
  static server::Core core(
      "cpu", 1,
      {.request_bytes = 8 << 20, .work = 3e6, .program_calls = 4, .shared_bytes = 32 << 20});
  return core;
}

inline void RequireClear(const Error& error) {
  Require(error.code() != Code::kInternal, error.what());
  const std::string_view message = error.what();
  Require(message.size() < 1024 &&
              std::ranges::all_of(message, [](char c) { return c >= ' ' && c <= '~'; }),
          "a message is not one short line of text");
}

// Mostly near `usual`, and else near a power of two.
inline int64_t Edgy(FuzzedDataProvider& data, int usual = 0) {
  const auto small = data.ConsumeIntegral<int8_t>();
  if (data.ConsumeIntegralInRange(0, 3) < 3) return usual + small % 20;
  const uint64_t power = uint64_t{1} << data.ConsumeIntegralInRange(0, 63);
  return static_cast<int64_t>((data.ConsumeBool() ? -power : power) + small % 3);
}

inline constexpr std::byte kGuard{0xa5};

inline bool IsGuard(std::span<const std::byte> bytes) {
  return bytes.empty() ||
         (bytes[0] == kGuard && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace outboard::testing
