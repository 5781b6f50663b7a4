#pragma once

#include <absl/time/time.h>

#include <string>
#include <vector>

#include "server/limits.h"

namespace outboard::server {

// The flags in options.cc describe these.
struct Options {
  struct Tcp {
    std::string certificate, key, client_ca, token_file;
    bool insecure = false;
  };

  std::vector<std::string> listen;
  std::string device = "auto";
  std::string metrics, health, socket_group, ops_dir;
  bool check = false;
  int check_architecture = 80;
  int threads = 1;
  absl::Duration drain = absl::Seconds(30);
  absl::Duration connection_age = absl::InfiniteDuration();
  Tcp tcp;
  Limits limits;
};

// Throws an Error that says what to change. Exits after --help and --version.
Options ParseOptions(int argc, char** argv);

}  // namespace outboard::server
