// The memory through which the measuring process directs the callers' processes, and reads their
// counts.
#pragma once

#include <atomic>
#include <chrono>
#include <cmath>
#include <span>

#include "client/load/options.h"

namespace outboard::load {

// One point of a sweep. Without a rate, the loop is closed.
struct Level {
  Path path = Path::kInline;
  int callers = 0;
  double rate = 0;
};

// Seconds, alike in all processes.
inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Latencies are counted in buckets 1% wide, from 0.1 µs to over a day.
inline constexpr int kBuckets = 2800;
inline constexpr double kShortestLatency = 1e-7, kBucketWidth = 0.01;

inline int BucketOf(double seconds) {
  const double bucket = std::log(std::max(seconds / kShortestLatency, 1.0)) / kBucketWidth;
  return std::min(static_cast<int>(bucket), kBuckets - 1);
}

inline double MiddleOf(int bucket) {
  return kShortestLatency * std::exp((bucket + 0.5) * kBucketWidth);
}

// One caller's counts, which only rise.
struct alignas(64) Tally {
  std::atomic<int> level_reached;
  std::atomic<int64_t> errors, checked, wrong;
  std::array<std::atomic<int64_t>, kBuckets> latencies;
};

// Starts as zeros.
struct Board {
  std::atomic<bool> stop;
  // `level` changes only while `level_number` is 0 and every caller has reached that.
  std::atomic<int> level_number;
  Level level;
  std::atomic<bool> started;
  alignas(64) std::atomic<double> next_send;  // The open loop's one schedule.
  alignas(64) std::atomic<int> error_state;   // 1 while `first_error` is written, and then 2.
  std::array<char, 1024> first_error;
  std::array<Tally, kMostCallers> tallies;

  void NoteError(std::string_view message) {
    if (int none = 0; !error_state.compare_exchange_strong(none, 1)) return;
    message.copy(first_error.data(), first_error.size() - 1);
    error_state = 2;
  }
};

}  // namespace outboard::load
