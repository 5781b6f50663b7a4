#include <absl/time/clock.h>

#include "kernels/core/host.h"
#include "server/execution/device.h"

namespace outboard::server {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(ThreadPool& pool)
      : pool_(pool), info_{"cpu", Text("CPU, ", pool.threads(), " threads"), std::nullopt, ""} {}

  const DeviceInfo& info() const override { return info_; }

  std::unique_ptr<Region> AllocateResident(uint64_t size) override {
    const auto memory = AllocateHost(static_cast<int64_t>(size));
    std::fill_n(memory.get(), size, std::byte{});
    return std::make_unique<Region>(memory, size, Region::Traits{.resident = true});
  }

 private:
  std::vector<double> Execute(Work& work) override {
    std::vector<std::shared_ptr<std::byte>> temporaries;
    std::vector<TensorView> views;
    for (const Value& value : work.values) {
      TensorView& view = views.emplace_back(value.view);
      if (!value.temporary) continue;
      view.data = temporaries.emplace_back(AllocateHost(view.spec.extent_bytes())).get();
    }
    const BoundWork bound(work.steps, views, work.traffic);
    const auto workspace = AllocateHost(bound.workspace_bytes());
    bound.Run(workspace.get(), pool_);
    std::vector<double> seconds;
    for (int run = 0; run < work.timed_runs; ++run) {
      const absl::Time start = absl::Now();
      bound.Run(workspace.get(), pool_);
      seconds.push_back(absl::ToDoubleSeconds(absl::Now() - start));
    }
    return seconds;
  }

  ThreadPool& pool_;
  DeviceInfo info_;
};

}  // namespace

std::unique_ptr<Device> OpenCpu(ThreadPool& pool) { return std::make_unique<CpuDevice>(pool); }

}  // namespace outboard::server
