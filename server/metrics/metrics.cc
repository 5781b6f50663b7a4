#include "server/metrics/metrics.h"

#include <absl/status/status.h>

#include "kernels/core/error.h"

namespace outboard::server {
namespace {

auto& Counters(prometheus::Registry& registry, const std::string& name, const std::string& help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

auto& Gauge(prometheus::Registry& registry, const std::string& name, const std::string& help,
            const prometheus::Labels& labels = {}) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels);
}

}  // namespace

void Traffic::AddShared(const TensorSpec& spec, bool on_gpu, bool staged) {
  int64_t& shared = on_gpu ? shared_gpu_bytes : shared_host_bytes;
  (staged ? staged_bytes : shared) +=
      std::min(spec.extent_bytes(), spec.elements() * SizeOf(spec.dtype));
}

Metrics::Metrics()
    : registry_(std::make_shared<prometheus::Registry>()),
      requests_(Counters(*registry_, "outboard_requests_total", "Operator calls that have ended.")),
      durations_(prometheus::BuildHistogram()
                     .Name("outboard_request_duration_seconds")
                     .Help("Time from a call's arrival to its end, transfers included.")
                     .Register(*registry_)),
      lanes_(Gauge(*registry_, "outboard_lanes", "Lanes that are open.")),
      prepared_calls_(Gauge(*registry_, "outboard_prepared_calls", "Calls kept for lanes.")),
      resident_bytes_(Gauge(*registry_, "outboard_resident_bytes", "Tensors kept for clients.")),
      clients_(Gauge(*registry_, "outboard_clients", "Clients with an attachment.")),
      regions_(Gauge(*registry_, "outboard_regions", "Client memory regions that are mapped.")),
      gpu_bytes_(Gauge(*registry_, "outboard_gpu_memory_bytes",
                       "GPU memory held for transfers and workspaces.")) {
  auto& copied = Counters(*registry_, "outboard_copied_bytes_total", "Tensor bytes copied.");
  auto& shared = Counters(*registry_, "outboard_shared_bytes_total",
                          "Tensor bytes that were passed in a client's own memory.");
  traffic_ = {
      {&Traffic::inline_bytes, &copied.Add({{"reason", "inline"}})},
      {&Traffic::staged_bytes, &copied.Add({{"reason", "staging"}})},
      {&Traffic::transferred_bytes, &copied.Add({{"reason", "host_gpu"}})},
      {&Traffic::rearranged_bytes, &copied.Add({{"reason", "layout"}})},
      {&Traffic::shared_host_bytes, &shared.Add({{"memory", "host"}})},
      {&Traffic::shared_gpu_bytes, &shared.Add({{"memory", "gpu"}})},
      {&Traffic::slow_kernels, &Counters(*registry_, "outboard_slow_kernel_calls_total",
                                         "Calls whose parameters ruled out the fast kernels.")
                                    .Add({})},
  };
}

void Metrics::DescribeBuild(const std::string& device, bool mps) {
  Gauge(*registry_, "outboard_mps_active", "Whether the GPU is shared through MPS.")
      .Set(mps ? 1 : 0);
  Gauge(*registry_, "outboard_build_info", "The server's version and device.",
        {{"version", OUTBOARD_VERSION}, {"device", device}})
      .Set(1);
}

std::string Metrics::Expose(const std::string& address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string::npos || colon == 0) {
    throw InvalidArgument("--metrics", "is '", Printable(address), "'; give HOST:PORT");
  }
  try {
    exposer_ = std::make_unique<prometheus::Exposer>(address);
  } catch (const std::exception&) {
    throw InvalidArgument("--metrics", "cannot listen on '", Printable(address),
                          "'; give a HOST:PORT of this machine that is free");
  }
  exposer_->RegisterCollectable(registry_);
  return Text(address.substr(0, colon + 1), exposer_->GetListeningPorts().front());
}

void Metrics::CountRequest(std::string_view op, std::string_view path, int code, double seconds) {
  static const prometheus::Histogram::BucketBoundaries kBuckets = {
      1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1, 3, 10};
  prometheus::Labels labels = {{"operator", std::string(op)}, {"path", std::string(path)}};
  durations_.Add(labels, kBuckets).Observe(seconds);
  labels["code"] = absl::StatusCodeToString(static_cast<absl::StatusCode>(code));
  requests_.Add(labels).Increment();
}

Metrics::LaneCounter Metrics::CounterFor(std::string_view op) {
  return &requests_.Add({{"operator", std::string(op)}, {"path", "lane"}, {"code", "OK"}});
}

void Metrics::CountLaneCall(LaneCounter counter, const Traffic& traffic) {
  counter->Increment();
  CountTraffic(traffic);
}

void Metrics::CountTraffic(const Traffic& traffic) {
  for (const auto& [bytes, counter] : traffic_) {
    if (traffic.*bytes != 0) counter->Increment(static_cast<double>(traffic.*bytes));
  }
}

}  // namespace outboard::server
