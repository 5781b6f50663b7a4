#pragma once

#include <absl/time/time.h>

#include <string>
#include <vector>

#include "server/limits.h"

namespace outboard::server {

// The flags in options.cc describe these.
struct Options {
  std::vector<std::string> listen;
  std::string device = "auto";
  std::string metrics;
  int threads = 1;
  absl::Duration drain = absl::Seconds(30);
  bool insecure = false;
  Limits limits;
};

// Throws an Error that says what to change. Exits after --help and --version.
Options ParseOptions(int argc, char** argv);

}  // namespace outboard::server
