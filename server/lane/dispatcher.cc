#include "server/lane/dispatcher.h"

#include <algorithm>

namespace outboard::server {
namespace {

using namespace std::chrono_literals;
using State = GpuLane::State;

// Even a 50 µs sleep costs a call 90 µs, so the thread spins for longer than a training step goes
// without a call: with nothing published, and while the client's kernels prepare an input.
constexpr auto kIdleSpin = 5ms;
constexpr auto kAwaitingSpin = 50ms;
// A flag that the GPU writes wakes nobody. A late input is polled for at a fraction of its delay.
constexpr int kNapsPerDelay = 100;
constexpr auto kLongestNap = 20ms;
constexpr int kPollsPerYield = 256;
// From this many launches in a round, calls wait for this thread more than for the GPU.
constexpr int kCrowd = 3;

}  // namespace

Dispatcher::Dispatcher(int gpu) : shared_(gpu), thread_([this, gpu] { Run(gpu); }) {}

Dispatcher::~Dispatcher() {
  Interrupt([&] { stopping_ = true; });
}

template <class Change>
void Dispatcher::Interrupt(const Change& change) {
  ++interrupters_;
  {
    const std::scoped_lock lock(mutex_);
    change();
    --interrupters_;
  }
  woken_.notify_one();
}

void Dispatcher::Add(GpuLane& lane) {
  Interrupt([&] { lanes_.push_back(&lane); });
}

void Dispatcher::Remove(GpuLane& lane) {
  Interrupt([&] { std::erase(lanes_, &lane); });
}

void Dispatcher::Wake() {
  Interrupt([] {});
}

State Dispatcher::PollAll() {
  const Clock::time_point last_round = std::exchange(round_, Clock::now());
  State busiest = State::kIdle;
  const bool crowded = std::exchange(launches_, 0) >= kCrowd;
  for (GpuLane* lane : lanes_) {
    const State state = lane->Poll(last_round, crowded);
    busiest = std::max(busiest, state);
    if (state == State::kLaunched) ++launches_;
    if (shared_.Full()) SignalShared();
  }
  SignalShared();
  return busiest;
}

void Dispatcher::SignalShared() {
  try {
    shared_.Signal();
  } catch (const Error& error) {
    for (GpuLane* lane : lanes_) lane->Fail(error);
  }
}

void Dispatcher::Run(int gpu) {
  cudaSetDevice(gpu);
  std::unique_lock lock(mutex_);
  Clock::time_point active = Clock::now();
  for (int polls = 1; !stopping_; polls = (polls + 1) % kPollsPerYield) {
    const State state = PollAll();
    if (state == State::kLaunched) active = Clock::now();
    if (polls != 0) continue;
    lock.unlock();
    std::this_thread::yield();
    // Bounded, so that a client that keeps ringing cannot starve the lanes.
    for (int turns = 0; interrupters_ > 0 && turns < kPollsPerYield; ++turns) {
      std::this_thread::yield();
    }
    lock.lock();
    const Clock::duration idle = Clock::now() - active;
    if (stopping_ || idle < (state == State::kIdle ? kIdleSpin : kAwaitingSpin)) continue;
    if (Sleep(lock, idle)) active = Clock::now();
    polls = -1;  // After a nap, one poll is enough.
  }
}

bool Dispatcher::Sleep(std::unique_lock<std::mutex>& lock, Clock::duration idle) {
  for (GpuLane* lane : lanes_) lane->lane().ring().server_asleep = 1;
  // Either this poll sees a call that was just published, or its client sees the flag.
  const State state = PollAll();
  bool woken = true;
  if (state == State::kIdle) {
    woken_.wait(lock);
  } else if (state == State::kWaiting) {
    const auto nap = std::min<Clock::duration>(idle / kNapsPerDelay, kLongestNap);
    woken = woken_.wait_for(lock, nap) == std::cv_status::no_timeout;
  }
  if (state == State::kIdle) round_ = Clock::now();
  for (GpuLane* lane : lanes_) lane->lane().ring().server_asleep = 0;
  return woken;
}

}  // namespace outboard::server
