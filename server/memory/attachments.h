#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/synchronization/mutex.h>

#include <string>

#include "server/memory/region.h"
#include "server/metrics/metrics.h"

namespace outboard::server {

// The regions of every attached client. Thread-safe.
//
// A client is known by a secret token, and region ids mean nothing without it.
class Attachments {
 public:
  explicit Attachments(Metrics& metrics) : metrics_(metrics) {}

  // Returns the new client's token.
  std::string Attach();
  // Releases all of the client's regions.
  void Detach(const std::string& token);

  uint64_t Register(const std::string& token, Region region);
  // Refuses new leases at once; the last lease unmaps the region. Releasing twice is harmless.
  void Release(const std::string& token, uint64_t id);

  // The region stays mapped while the result lives. Hold it until the device has finished, even
  // if the client dies. Throws NOT_FOUND, naming `tensor`, for an unknown token or id.
  Region Lease(const std::string& token, uint64_t id, std::string_view tensor) const;

 private:
  using Regions = absl::flat_hash_map<uint64_t, Region>;

  Metrics& metrics_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Regions> clients_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace outboard::server
