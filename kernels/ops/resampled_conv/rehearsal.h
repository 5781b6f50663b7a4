// Runs a correlation on stand-ins for its tensors, before a server accepts a call of it. That loads
// the kernels, shows which engines work, and times them, on a thread that can wait and can report
// an error.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>

#include "kernels/cpu/mutex.h"
#include "kernels/ops/resampled_conv/correlation.h"

namespace outboard::resampled_conv {

// A process has one at a time, so that they neither disturb each other's times nor add up their
// memory. The constructor waits for its turn. All methods throw if GPU memory runs out.
class Rehearsal {
 public:
  struct Act {
    int64_t scratch_bytes;
    std::function<void(const Factors& factors, std::byte* scratch, cudaStream_t stream)> enqueue;
  };

  explicit Rehearsal(const Correlation& correlation);
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal();

  // Both wait for the GPU, so that other streams' work never queues behind many runs.
  void Run(const Act& act);
  float Milliseconds(const Act& act);

  // Only loads the kernels. Each tensor is shifted by `misalignment` bytes, fewer than 16.
  void Load(const Act& act, int misalignment);

 private:
  std::shared_ptr<std::byte> Allocate(int64_t bytes) const;
  std::byte* ScratchFor(const Act& act);
  void MakeStandIns(const Correlation& correlation);

  Lock<Mutex> turn_;
  cudaStream_t stream_;
  std::shared_ptr<std::byte> memory_;
  Factors factors_ = {};
  std::shared_ptr<std::byte> scratch_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace outboard::resampled_conv
