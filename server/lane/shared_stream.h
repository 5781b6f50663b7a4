#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <memory>

namespace outboard::server {

// The stream for small calls while many lanes are busy. Launching bounds the rate then, and here
// several calls share the launch that signals their ends. For one thread.
class SharedStream {
 public:
  // Flags to raise, as the GPU sees them.
  struct Signals {
    static constexpr unsigned kMostCalls = 8;
    std::array<uint32_t*, kMostCalls + 1> flags;
    std::array<uint32_t, kMostCalls + 1> values;
  };

  explicit SharedStream(int gpu);

  cudaStream_t get() const { return stream_.get(); }

  // False while the GPU is behind, so that a call never queues here for long.
  bool HasRoom() const;
  // Whether it is time to Signal, so that the first callers can go on.
  bool Full() const { return noted_ >= Signals::kMostCalls; }

  void NoteLaunch(void* done_flag, uint32_t number);
  // Has the stream raise the noted flags, once their calls have ended.
  void Signal();

 private:
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<std::atomic<uint32_t>> signals_done_;  // Clients can forge their own flags.
  uint32_t signals_sent_ = 0;
  Signals next_ = {};
  unsigned noted_ = 0;
};

}  // namespace outboard::server
