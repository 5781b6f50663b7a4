#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <mutex>
#include <optional>

#include "kernels/resampled_conv/correlation.h"
#include "kernels/resampled_conv/cudnn_library.h"

namespace outboard::resampled_conv {

// cuDNN keeps addresses and indices in its scratch memory, and a lane's workspace is its client's.
// After this, that memory comes from the GPU's own pool as a call is launched.
void KeepCudnnScratchPrivate();

// cuDNN's best engine for a correlation, on the GPU that was current when it was made. Thread-safe.
class CudnnPlan {
 public:
  // Cached. Throws if cuDNN is missing or has no engine.
  static std::shared_ptr<const CudnnPlan> For(const Correlation& correlation);

  CudnnPlan(Correlation correlation, int gpu);

  int64_t workspace_bytes() const;
  // Only enqueues.
  void Run(const Factors& factors, std::byte* workspace, cudaStream_t stream) const;

 private:
  struct Engine {
    cudnn::Descriptor plan;
    int64_t scratch_bytes;
  };

  Engine Choose(int64_t alignment, int64_t most_scratch_bytes) const;

  Correlation correlation_;
  int gpu_;
  Engine aligned_;
  // Few calls need this one, so it is chosen at the first.
  mutable std::optional<Engine> unaligned_;
  mutable std::mutex unaligned_mutex_;
};

}  // namespace outboard::resampled_conv
