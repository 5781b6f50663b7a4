#pragma once

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <memory>
#include <string>
#include <string_view>

#include "kernels/core/plan.h"

namespace outboard::server {

// The tensor bytes that one request moved or used in place, and its calls of slow kernels.
struct Traffic {
  int64_t inline_bytes = 0;       // Carried by gRPC.
  int64_t staged_bytes = 0;       // Copied by the client to or from shared memory.
  int64_t transferred_bytes = 0;  // Between the host and the GPU.
  int64_t rearranged_bytes = 0;   // Into or out of the layout or type that a kernel needs.
  int64_t shared_host_bytes = 0;
  int64_t shared_gpu_bytes = 0;
  int64_t slow_kernels = 0;

  void Add(const Plan& plan) { slow_kernels += plan.requirements().slow_kernel.empty() ? 0 : 1; }

  // Counts a tensor in a client's region.
  void AddShared(const TensorSpec& spec, bool on_gpu, bool staged);
};

// Thread-safe. Label values never come from a client.
class Metrics {
 public:
  Metrics();

  void DescribeBuild(const std::string& device, bool mps);

  // Serves /metrics at HOST:PORT. Returns the address with the port that was chosen, or throws.
  std::string Expose(const std::string& address);

  void CountRequest(std::string_view op, std::string_view path, int code, double seconds);
  void CountTraffic(const Traffic& traffic);

  // Looked up once, because a lane call has no time for labels.
  using LaneCounter = prometheus::Counter*;
  LaneCounter CounterFor(std::string_view op);
  void CountLaneCall(LaneCounter counter, const Traffic& traffic);

  prometheus::Gauge& lanes() { return lanes_; }
  prometheus::Gauge& prepared_calls() { return prepared_calls_; }
  prometheus::Gauge& resident_bytes() { return resident_bytes_; }
  prometheus::Gauge& clients() { return clients_; }
  prometheus::Gauge& regions() { return regions_; }
  prometheus::Gauge& gpu_bytes() { return gpu_bytes_; }

 private:
  std::shared_ptr<prometheus::Registry> registry_;
  prometheus::Family<prometheus::Counter>& requests_;
  prometheus::Family<prometheus::Histogram>& durations_;
  prometheus::Gauge& lanes_;
  prometheus::Gauge& prepared_calls_;
  prometheus::Gauge& resident_bytes_;
  prometheus::Gauge& clients_;
  prometheus::Gauge& regions_;
  prometheus::Gauge& gpu_bytes_;
  std::vector<std::pair<int64_t Traffic::*, prometheus::Counter*>> traffic_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

// Adds one to a gauge while it lives.
class Counted {
 public:
  explicit Counted(prometheus::Gauge& gauge) : gauge_(gauge) { gauge_.Increment(); }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { gauge_.Decrement(); }

 private:
  prometheus::Gauge& gauge_;
};

}  // namespace outboard::server
