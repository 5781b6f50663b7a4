#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <atomic>
#include <shared_mutex>
#include <span>

#include "kernels/core/route.h"
#include "server/limits.h"
#include "server/memory/quota.h"
#include "server/memory/region.h"
#include "server/metrics/metrics.h"

namespace outboard::server {

// Keeps the memory under a tensor mapped, even if its client releases it or dies. Hold it until the
// CPU has finished with the tensor, or the GPU's work on it is enqueued.
struct Lease {
  std::byte* data = nullptr;
  absl::InlinedVector<std::shared_ptr<const Region>, 1> regions;

  const Region& first() const { return *regions.front(); }
};

struct KeptCall {
  KeptCall(Plan plan, std::vector<Operand> operands, Metrics& metrics);

  PreparedCall call;
  std::vector<int64_t> extents;  // The operands', in bytes.
  const Metrics::Series& series;
  Counted count;
};

// All that the server holds for one client. Ids mean nothing on another attachment. Thread-safe.
class Attachment {
 public:
  using Make = std::function<std::unique_ptr<Region>()>;

  Attachment(const Limits& limits, Metrics& metrics) : limits_(limits), metrics_(metrics) {}

  // These return the new id, or throw RESOURCE_EXHAUSTED at a limit.
  uint64_t Add(std::unique_ptr<Region> region);
  uint64_t Add(std::shared_ptr<const KeptCall> call);
  // These call `make` only if `size` more bytes fit the quota.
  uint64_t AddShared(uint64_t size, const Make& make);
  uint64_t AddResident(uint64_t size, const Make& make);
  // Counts a lane until the result is dropped.
  std::shared_ptr<void> AddLane();

  // Refuses new leases at once; the last lease unmaps a region, and only then does the result
  // expire. Releasing twice is harmless.
  std::weak_ptr<const Region> Release(uint64_t id);
  // Releases everything, and refuses additions.
  void Close();

  // Throws an Error that names `tensor` unless the bytes are mapped and aligned.
  Lease Lend(std::string_view tensor, uint64_t region, uint64_t offset, uint64_t bytes,
             uint64_t alignment) const;
  // Throws NOT_FOUND.
  std::shared_ptr<const KeptCall> FindCall(uint64_t id) const;

 private:
  uint64_t Insert(std::shared_ptr<const Region> region);
  // Needs the mutex held.
  void CheckRoom(size_t held, int64_t limit, std::string_view what, std::string_view flag) const;

  const Limits& limits_;
  Metrics& metrics_;
  Quota resident_bytes_{limits_.resident_bytes, "resident bytes", "--max-resident-bytes"};
  Quota shared_bytes_{limits_.shared_bytes, "shared bytes", "--max-shared-bytes"};
  Quota host_regions_{limits_.host_regions, "host regions", "--max-host-regions"};
  Quota lanes_{limits_.lanes, "lanes", "--max-lanes"};
  mutable std::shared_mutex mutex_;  // Guards what follows.
  bool closed_ = false;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const Region>> regions_;
  absl::flat_hash_map<const std::byte*, uint64_t> pieces_;  // By base.
  absl::flat_hash_map<uint64_t, std::shared_ptr<const KeptCall>> calls_;
};

}  // namespace outboard::server
