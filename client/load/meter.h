#pragma once

#include <csignal>

#include "client/cpp/channel.h"
#include "client/load/workers.h"

namespace outboard::load {

// What the callers and the server have counted: so far, or between two moments.
struct Counts {
  double seconds = 0;
  std::vector<int64_t> latencies = std::vector<int64_t>(kBuckets);
  int64_t errors = 0, checked = 0, wrong = 0;
  v1::GetStatisticsResponse server;

  Counts Since(const Counts& earlier) const;
  int64_t calls() const;
  double throughput() const { return static_cast<double>(calls()) / seconds; }
  // NaN if there were no calls.
  double Latency(double percentile) const;
};

struct Result {
  Level level;
  Counts counts;  // Of the last three windows; but failures and checks are of the whole level.
  bool stable;
};

// Blocks Ctrl-C and SIGTERM, here and in the processes made later, for the meter to notice.
sigset_t BlockStops();

class Meter {
 public:
  Meter(const Options& options, Workers& workers, const Channel& channel)
      : options_(options), workers_(workers), channel_(channel) {}

  // Throws CANCELLED after Ctrl-C, and another Error if the callers cannot start.
  Result Measure(const Level& level);

 private:
  void Announce(int level_number);
  void Pause(double seconds);
  Counts Read() const;
  bool Agree(std::span<const Counts, 4> marks) const;

  const Options& options_;
  Workers& workers_;
  const Channel& channel_;
  int levels_ = 0;
};

}  // namespace outboard::load
