#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "kernels/cpu/mutex.h"
#include "kernels/ops/resampled_conv/correlation.h"
#include "kernels/ops/resampled_conv/cudnn_library.h"
#include "kernels/ops/resampled_conv/race.h"
#include "kernels/ops/resampled_conv/rehearsal.h"
#include "kernels/ops/resampled_conv/split/split.h"

namespace outboard::resampled_conv {

// One thread at a time may use a cuDNN handle. Each purpose has its own, so that slow work does not
// hold up launches.
enum Purpose : uint8_t { kPlanning, kRehearsing, kLaunching };

// The best engine for a correlation, on the GPU that was current when it was made: one of cuDNN's,
// or for float32 perhaps a SplitCorrelation. Thread-safe.
//
// In the caller's own process, the first call races the engines on its tensors, and an error is
// simply thrown. In a server, a launch can neither report an error nor take its time. There WarmUp
// makes every choice ahead, in a rehearsal.
class CudnnPlan {
 public:
  // Cached. Throws if cuDNN is missing or has no engine.
  static std::shared_ptr<const CudnnPlan> For(const Correlation& correlation);

  CudnnPlan(Correlation correlation, int gpu);

  int64_t workspace_bytes() const;
  // For a server. Returns the bytes of private scratch that Run needs to be reserved. After a
  // failure it can be called again.
  int64_t WarmUp() const;
  // Only enqueues.
  void Run(const Factors& factors, std::byte* workspace, cudaStream_t stream) const;

 private:
  struct Engine {
    std::variant<cudnn::Descriptor, SplitCorrelation> plan;
    int64_t scratch_bytes;
  };
  struct Choice {
    Engine aligned;
    std::optional<Engine> unaligned;  // Without one, misaligned tensors are copied.
    int64_t scratch_bytes;            // Enough for either case.
  };

  // At least one, in the order of cuDNN's guess at their speed.
  std::vector<Engine> Shortlist(size_t most, int64_t alignment, int64_t most_scratch_bytes) const;
  std::vector<Engine> Entrants() const;
  void Launch(const Engine& engine, const Factors& factors, std::byte* scratch, cudaStream_t stream,
              Purpose purpose = kLaunching) const;

  Rehearsal::Act ActOf(const Engine& engine, Purpose purpose) const;
  Engine Fastest(Rehearsal& rehearsal) const;
  std::optional<Engine> ForMisalignedTensors(Rehearsal& rehearsal, const Engine& aligned) const;
  void RunChoice(const Factors& factors, cudaStream_t stream) const;
  void LaunchOnCopies(const Engine& engine, const Factors& factors, std::byte* scratch,
                      cudaStream_t stream) const;

  Correlation correlation_;
  int gpu_;
  std::vector<Engine> aligned_;
  mutable Race race_;
  mutable Mutex choosing_;
  // Few calls need one, so outside a server it is chosen at the first.
  mutable std::vector<Engine> unaligned_ OUTBOARD_GUARDED_BY(choosing_);
  mutable std::unique_ptr<const Choice> choice_ OUTBOARD_GUARDED_BY(choosing_);
  // The same once it is made, for launches, which must not wait for the mutex.
  mutable std::atomic<const Choice*> chosen_ = nullptr;
};

}  // namespace outboard::resampled_conv
