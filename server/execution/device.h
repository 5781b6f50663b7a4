#pragma once

#include <absl/cleanup/cleanup.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/execution/work.h"

namespace outboard::server {

struct DeviceInfo {
  std::string id;  // "cpu" or "cuda:N"
  std::string name;
  std::optional<int> gpu;
  std::string gpu_uuid;
  bool mps = false;
};

// Where operators run. Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  Backend backend() const { return info().gpu ? Backend::kCuda : Backend::kCpu; }

  // Returns when the device has finished with the operands, also if it throws; memory runs out
  // before any output is written. Adds to the work's traffic and returns the timed runs' seconds.
  std::vector<double> Run(Work& work) {
    ++runs_;
    const absl::Cleanup ended = [this] { ++runs_; };
    return Execute(work);
  }
  // Changes whenever a run starts or ends.
  int64_t runs() const { return runs_; }

  // Zeroed. Throws if there is too little memory.
  virtual std::unique_ptr<Region> AllocateResident(uint64_t size) = 0;

  // Gives back the memory that is kept between calls.
  virtual void Trim() {}

 private:
  virtual std::vector<double> Execute(Work& work) = 0;

  std::atomic<int64_t> runs_ = 0;
};

// Runs plans for the CPU and for the reference.
std::unique_ptr<Device> OpenCpu(ThreadPool& pool);

// Throws, with the reason, unless the GPU exists and can run the kernels.
std::unique_ptr<Device> OpenCuda(int gpu, ThreadPool& pool, Metrics& metrics);

}  // namespace outboard::server
