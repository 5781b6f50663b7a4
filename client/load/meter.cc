#include "client/load/meter.h"

#include <absl/time/time.h>

#include <algorithm>
#include <numeric>

#include "client/load/report.h"
#include "kernels/core/error.h"

namespace outboard::load {
namespace {

// For CUDA to start in many processes at once, and for the reference.
constexpr double kSetUpSeconds = 120;

}  // namespace

Counts Counts::Since(const Counts& earlier) const {
  Counts span = {seconds - earlier.seconds, latencies,
                 errors - earlier.errors,   checked - earlier.checked,
                 wrong - earlier.wrong,     {}};
  std::ranges::transform(latencies, earlier.latencies, span.latencies.begin(), std::minus());
  if (earlier.server.calls() >= server.calls()) return span;
  span.server.set_calls(server.calls() - earlier.server.calls());
  span.server.set_queue_seconds(server.queue_seconds() - earlier.server.queue_seconds());
  span.server.set_transfer_seconds(server.transfer_seconds() - earlier.server.transfer_seconds());
  span.server.set_compute_seconds(server.compute_seconds() - earlier.server.compute_seconds());
  return span;
}

int64_t Counts::calls() const { return std::reduce(latencies.begin(), latencies.end()); }

double Counts::Latency(double percentile) const {
  auto remaining = static_cast<int64_t>(std::ceil(static_cast<double>(calls()) * percentile / 100));
  for (int bucket = 0; bucket < kBuckets && remaining > 0; ++bucket) {
    remaining -= latencies[bucket];
    if (remaining <= 0) return MiddleOf(bucket);
  }
  return NAN;
}

sigset_t BlockStops() {
  sigset_t stops;
  sigemptyset(&stops);
  for (const int stop : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&stops, stop);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);
  return stops;
}

void Meter::Pause(double seconds) {
  const sigset_t stops = BlockStops();
  const timespec length = absl::ToTimespec(absl::Seconds(seconds));
  if (sigtimedwait(&stops, nullptr, &length) > 0) throw Error(Code::kCancelled, "interrupted");
  workers_.CheckAlive();
}

void Meter::Announce(int level_number) {
  Board& board = workers_.board();
  board.level_number = level_number;
  const double deadline = Now() + kSetUpSeconds + options_.client.timeout.count();
  for (const Tally& tally : std::span(board.tallies).first(options_.most_callers())) {
    while (tally.level_reached != level_number) {
      if (Now() > deadline) throw Error(Code::kDeadlineExceeded, "the callers did not get ready");
      Pause(0.005);
    }
  }
}

Counts Meter::Read() const {
  Counts counts = {.seconds = Now()};
  for (const Tally& tally : std::span(workers_.board().tallies).first(options_.most_callers())) {
    for (int bucket = 0; bucket < kBuckets; ++bucket)
      counts.latencies[bucket] += tally.latencies[bucket];
    counts.errors += tally.errors;
    counts.checked += tally.checked;
    counts.wrong += tally.wrong;
  }
  try {
    // Each of several replicas would tell of its own calls.
    if (!channel_.balanced()) counts.server = channel_.Ask(&Channel::Stub::GetStatistics, {});
  } catch (const Error& error) {
    workers_.board().NoteError(error.what());
    ++counts.errors;
  }
  return counts;
}

bool Meter::Agree(std::span<const Counts, 4> marks) const {
  std::array<double, 3> throughputs = {};
  std::array<double, 3> medians = {};
  for (size_t i = 0; i < medians.size(); ++i) {
    const Counts window = marks[i + 1].Since(marks[i]);
    throughputs[i] = window.throughput();
    medians[i] = window.Latency(50);
  }
  return std::ranges::all_of(std::array{throughputs, medians}, [&](const auto& values) {
    const double mean = std::reduce(values.begin(), values.end()) / 3;
    return std::ranges::all_of(
        values, [&](double value) { return std::abs(value - mean) <= options_.stability * mean; });
  });
}

Result Meter::Measure(const Level& level) {
  Board& board = workers_.board();
  const Counts before = Read();
  ShowProgress(level, "connecting");
  board.started = false;
  board.level = level;
  Announce(++levels_);
  if (Read().errors > before.errors) throw Error(Code::kUnavailable, board.first_error.data());
  board.next_send = Now();
  board.started = true;
  ShowProgress(level, "warming up");
  Pause(options_.warm_up);

  std::vector<Counts> marks = {Read()};
  bool stable = false;
  for (int window = 1; window <= options_.max_windows && !stable; ++window) {
    Pause(options_.window);
    if (marks.size() == 4) marks.erase(marks.begin());
    marks.push_back(Read());
    const Counts latest = marks.back().Since(marks.end()[-2]);
    ShowProgress(level,
                 Text("window ", window, ", ", std::lround(latest.throughput()), " calls/s"));
    stable = marks.size() == 4 && Agree(std::span(marks).first<4>());
    if (latest.errors > 0 && latest.calls() == 0) break;
  }
  Announce(0);
  const Counts whole = Read().Since(before);
  Counts counts = marks.back().Since(marks.front());
  std::tie(counts.errors, counts.checked, counts.wrong) =
      std::tie(whole.errors, whole.checked, whole.wrong);
  return {level, counts, stable};
}

}  // namespace outboard::load
