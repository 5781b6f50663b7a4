#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <atomic>
#include <set>
#include <span>

#include "kernels/core/route.h"
#include "kernels/cpu/mutex.h"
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

// For a call with more tensors than version 1 of the ring has places for.
Error TooWideForFirstRing(size_t tensors);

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
  // Counts a lane until the result is dropped. After one of version 1, the attachment keeps only
  // calls that fit such a ring: its client sizes its own buffers by the slot.
  std::shared_ptr<void> AddLane(uint32_t ring_version);

  // Refuses new leases at once; the last lease unmaps a region, and only then does the result
  // expire. Releasing twice is harmless.
  std::weak_ptr<void> Release(uint64_t id);
  // Releases everything, and refuses additions.
  void Close();

  // Remembers a program that its client has cancelled, which may not have arrived yet.
  void NoteCancelled(uint64_t program);
  bool IsCancelled(uint64_t program) const;

  // Throws an Error that names `tensor` unless the bytes are mapped and aligned.
  Lease Lend(std::string_view tensor, uint64_t region, uint64_t offset, uint64_t bytes,
             uint64_t alignment) const;
  // Throws NOT_FOUND.
  std::shared_ptr<const KeptCall> FindCall(uint64_t id) const;
  bool HasCallOf(const Operator& op) const;

 private:
  uint64_t Insert(std::shared_ptr<const Region> region);
  void CheckRoom(size_t held, int64_t limit, std::string_view what, std::string_view flag) const
      OUTBOARD_REQUIRES(mutex_);

  const Limits& limits_;
  Metrics& metrics_;
  Quota resident_bytes_{limits_.resident_bytes, "resident bytes", "--max-resident-bytes"};
  Quota shared_bytes_{limits_.shared_bytes, "shared bytes", "--max-shared-bytes"};
  Quota host_regions_{limits_.host_regions, "host regions", "--max-host-regions"};
  Quota lanes_{limits_.lanes, "lanes", "--max-lanes"};
  mutable SharedMutex mutex_;
  bool closed_ OUTBOARD_GUARDED_BY(mutex_) = false;
  bool uses_first_ring_ OUTBOARD_GUARDED_BY(mutex_) = false;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const Region>> regions_ OUTBOARD_GUARDED_BY(mutex_);
  absl::flat_hash_map<const std::byte*, uint64_t> pieces_ OUTBOARD_GUARDED_BY(mutex_);  // By base.
  absl::flat_hash_map<uint64_t, std::shared_ptr<const KeptCall>> calls_ OUTBOARD_GUARDED_BY(mutex_);
  std::set<uint64_t> cancelled_ OUTBOARD_GUARDED_BY(mutex_);
  // Those that `cancelled_` has no room for, and with them all older programs.
  uint64_t cancelled_up_to_ OUTBOARD_GUARDED_BY(mutex_) = 0;
};

}  // namespace outboard::server
