#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "server/lane/gpu_lane.h"

namespace outboard::server {

// The one thread that launches for all GPU lanes, in turn. It watches their flags from the CPU:
// a stream that waited for a client would block this process's other CUDA calls. Thread-safe.
class Dispatcher {
 public:
  explicit Dispatcher(int gpu);
  ~Dispatcher();

  SharedStream& shared_stream() { return shared_; }

  void Add(GpuLane& lane);
  // On return the dispatcher no longer uses the lane.
  void Remove(GpuLane& lane);
  // A lane's client has rung.
  void Wake();

 private:
  using Clock = std::chrono::steady_clock;

  void Run(int gpu);
  GpuLane::State PollAll();
  void SignalShared();
  // Returns false if it only napped.
  bool Sleep(std::unique_lock<std::mutex>& lock, Clock::duration idle);
  template <class Change>
  void Interrupt(const Change& change);

  std::mutex mutex_;  // The thread holds it unless it sleeps, or somebody interrupts.
  std::atomic<int> interrupters_ = 0;
  std::condition_variable woken_;
  std::vector<GpuLane*> lanes_;
  SharedStream shared_;
  int launches_ = 0;                        // In the latest round.
  Clock::time_point round_ = Clock::now();  // When the latest round of polls began.
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace outboard::server
