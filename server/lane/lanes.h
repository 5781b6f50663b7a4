#pragma once

#include <absl/container/flat_hash_set.h>
#include <absl/time/time.h>

#include <functional>
#include <optional>

#include "server/execution/device.h"
#include "server/lane/dispatcher.h"

namespace outboard::server {

// All open lanes. Thread-safe.
class Lanes {
 public:
  Lanes(Device& device, Metrics& metrics);

  // Returns when the lane's client is gone. Throws only before it has called `accepted`.
  void Serve(Lane& lane, bool gpu, const std::function<void()>& accepted);

  // From now on no lane opens, and no call can be published.
  void Close();
  // Waits for the calls that were published before.
  void AwaitDrained(absl::Time deadline);

 private:
  void ServeGpuLane(Lane& lane, const std::function<void()>& accepted);

  Device& device_;
  Metrics& metrics_;
  std::optional<Dispatcher> dispatcher_;
  absl::Mutex mutex_;
  absl::flat_hash_set<Lane*> open_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace outboard::server
