#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernels/core/plan.h"
#include "server/metrics/metrics.h"

namespace outboard::server {

// A planned call's tensors, wherever the client put them.
struct Work {
  const Plan& plan;
  Operands operands = {};
  std::set<const std::byte*> on_gpu = {};  // Of the operands' addresses.
  int timed_runs = 0;                      // After the first run.
  Traffic traffic = {};
};

struct DeviceInfo {
  std::string id;  // "cpu" or "cuda:N"
  std::string name;
  std::optional<int> gpu;
  std::string gpu_uuid;
};

// Where operators run. Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  Backend backend() const { return info().gpu ? Backend::kCuda : Backend::kCpu; }

  // Returns when the device has finished with the operands, also if it throws; memory runs out
  // before any output is written. Adds to the work's traffic and returns the timed runs' seconds.
  virtual std::vector<double> Run(Work& work) = 0;

  // Gives back the memory that is kept between calls.
  virtual void Trim() {}
};

// Runs plans for the CPU and for the reference.
std::unique_ptr<Device> OpenCpu(ThreadPool& pool);

// Throws, with the reason, unless the GPU exists and can run the kernels.
std::unique_ptr<Device> OpenCuda(int gpu, ThreadPool& pool, Metrics& metrics);

}  // namespace outboard::server
