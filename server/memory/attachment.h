#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>
#include <absl/synchronization/mutex.h>

#include <atomic>
#include <span>

#include "kernels/core/route.h"
#include "server/limits.h"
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
  Metrics::LaneCounter counter;
  Counted count;
};

// All that the server holds for one client. Ids mean nothing on another attachment. Thread-safe.
class Attachment {
 public:
  Attachment(const Limits& limits, Metrics& metrics) : limits_(limits), metrics_(metrics) {}

  // These return the new id, or throw RESOURCE_EXHAUSTED at a limit.
  uint64_t Add(std::unique_ptr<Region> region);
  uint64_t Add(std::shared_ptr<const KeptCall> call);
  // Calls `allocate` only if `size` more bytes fit the quota.
  uint64_t AddResident(uint64_t size, const std::function<std::unique_ptr<Region>()>& allocate);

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
  void CheckRoom(size_t held, int64_t limit, std::string_view what, std::string_view flag) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const Limits& limits_;
  Metrics& metrics_;
  // Shared with the resident regions, which leave the quota only once they are freed.
  std::shared_ptr<std::atomic<uint64_t>> resident_bytes_ =
      std::make_shared<std::atomic<uint64_t>>();
  mutable absl::Mutex mutex_;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const Region>> regions_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<const std::byte*, uint64_t> pieces_ ABSL_GUARDED_BY(mutex_);  // By base.
  absl::flat_hash_map<uint64_t, std::shared_ptr<const KeptCall>> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace outboard::server
