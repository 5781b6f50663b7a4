#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/options.h"

namespace outboard::load {

enum class Path : uint8_t { kInline, kShared, kLane, kSharedGpu, kLaneGpu };
inline constexpr std::array<std::string_view, 5> kPathNames = {"inline", "shared", "lane",
                                                               "shared-gpu", "lane-gpu"};

inline constexpr int kMostCallers = 1024;

// The flags in options.cc describe these. Times are in seconds.
struct Options {
  std::string address;
  ClientOptions client;
  std::string op, shape, dtype, arguments, calls_file;
  std::vector<Path> paths;
  std::vector<int> concurrencies;
  std::vector<double> rates;
  int processes = 1;
  double warm_up = 0, window = 0, stability = 0;
  int max_windows = 0, check_every = 0;
  bool search = false;
  std::optional<double> latency_bound;
  double percentile = 0;
  std::string json, csv, plot;

  int most_callers() const;
};

// Throws an Error that says what to change. Exits after --help and --version.
Options ParseOptions(int argc, char** argv);

}  // namespace outboard::load
