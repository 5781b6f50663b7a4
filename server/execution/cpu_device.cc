#include <absl/time/clock.h>

#include "server/execution/device.h"
#include "server/memory/region.h"

namespace outboard::server {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(ThreadPool& pool)
      : pool_(pool), info_{"cpu", Text("CPU, ", pool.threads(), " threads"), std::nullopt, ""} {}

  const DeviceInfo& info() const override { return info_; }

  std::vector<double> Run(Work& work) override {
    const Call call(work.plan, work.operands);
    const auto workspace = AllocateHost(call.workspace_bytes());
    call.Run(workspace.get(), pool_);
    work.traffic.rearranged_bytes += call.rearranged_bytes();
    std::vector<double> seconds;
    for (int run = 0; run < work.timed_runs; ++run) {
      const absl::Time start = absl::Now();
      call.Run(workspace.get(), pool_);
      seconds.push_back(absl::ToDoubleSeconds(absl::Now() - start));
    }
    return seconds;
  }

 private:
  ThreadPool& pool_;
  DeviceInfo info_;
};

}  // namespace

std::unique_ptr<Device> OpenCpu(ThreadPool& pool) { return std::make_unique<CpuDevice>(pool); }

}  // namespace outboard::server
