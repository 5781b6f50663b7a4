// The client's half of the hand-off that docs/protocol.md draws.
//
// The caller's thread never waits for a call. It publishes the slot and puts a wait into its own
// CUDA stream, so that to the framework the call looks like any other kernel on that stream.
#pragma once

#include <cuda.h>

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "client/native/lane/ring_writer.h"
#include "kernels/cpu/mutex.h"

namespace outboard::native {

// A ring whose flags the GPU can reach.
class GpuLaneWriter {
 public:
  GpuLaneWriter(CUcontext context, int socket, int file);
  GpuLaneWriter(const GpuLaneWriter&) = delete;
  GpuLaneWriter& operator=(const GpuLaneWriter&) = delete;
  ~GpuLaneWriter();

  RingWriter& writer() { return writer_; }

  // Has the stream tell the server that the call's input is ready, and wait for its output.
  void Enqueue(CUstream stream, uint32_t call);

 private:
  friend class GpuLaneWriters;

  RingWriter writer_;
  CUcontext context_;
  CUdeviceptr ring_on_gpu_ = 0;
  // Held by a Turn from publishing a call to enqueueing its flags, so that both keep one order.
  Mutex turn_;
  // The Turns that hold or await `turn_`. Whoever reads 0 also sees the calls that they published.
  std::atomic<int> users_ = 0;
};

// Gives each CUDA stream with calls in flight a lane to itself, since a lane's flags only rise in
// order. A drained lane passes to whichever stream comes next. Thread-safe.
class GpuLaneWriters {
 public:
  // The sole use of a lane with room for a call, if there is one.
  class Turn {
   public:
    explicit Turn(GpuLaneWriter* lane);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    GpuLaneWriter* lane() const { return lane_; }

   private:
    GpuLaneWriter* lane_;
  };

  // Null until the first lane is added.
  CUcontext context() const { return context_; }
  // Takes no lock, so it works while other threads are stuck in the driver.
  std::span<const std::unique_ptr<GpuLaneWriter>> all() const {
    return {lanes_.data(), count_.load()};
  }
  bool full() const { return count_ == lanes_.size(); }

  void Add(int gpu, int socket, int file);
  // The context must be current.
  Turn Take(CUstream stream);

  // The calls published so far, on each lane.
  using Fence = std::vector<uint32_t>;
  Fence Published() const;
  bool Finished(const Fence& fence) const;

 private:
  static constexpr size_t kMostLanes = 64;

  Mutex mutex_;
  // The id of the stream that used each lane last.
  std::array<std::optional<uint64_t>, kMostLanes> streams_ OUTBOARD_GUARDED_BY(mutex_);
  // An entry is written once, under the mutex, before `count_` rises past it. So whoever has read
  // `count_` may use the entries below it without a lock.
  std::array<std::unique_ptr<GpuLaneWriter>, kMostLanes> lanes_;
  std::atomic<size_t> count_ = 0;
  std::atomic<CUcontext> context_ = nullptr;
};

}  // namespace outboard::native
