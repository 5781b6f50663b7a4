#include "server/memory/attachment.h"

#include "proto/wire/ring.h"

namespace outboard::server {
namespace {

constexpr size_t kCancellationsKept = 4096;

// Unique in the server, so that an id used on the wrong attachment never finds anything.
uint64_t NextId() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace

KeptCall::KeptCall(Plan plan, std::vector<Operand> operands, Metrics& metrics)
    : call(std::move(plan), std::move(operands)),
      series(metrics.SeriesFor(call.plan().op().name, "lane")),
      count(metrics.prepared_calls()) {
  for (const Operand& operand : call.route().operands()) {
    extents.push_back(operand.spec.extent_bytes());
  }
}

Error TooWideForFirstRing(size_t tensors) {
  return FieldError(Code::kFailedPrecondition, "call", "has ", tensors,
                    " tensors but version 1 of the ring carries ", ring::kMostPlacesV1 - 1,
                    "; upgrade the client");
}

void Attachment::CheckRoom(size_t held, int64_t limit, std::string_view what,
                           std::string_view flag) const {
  if (closed_) throw Error(Code::kNotFound, "the attachment has ended; connect again");
  if (std::cmp_greater_equal(held, limit)) {
    throw OverLimit(flag, "attachment", "has ", held, " ", what, "; release some");
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved.
uint64_t Attachment::Insert(std::shared_ptr<const Region> region) {
  const uint64_t id = NextId();
  const Lock lock(mutex_);
  CheckRoom(regions_.size(), limits_.regions, "regions", "--max-regions");
  if (region->traits().range != nullptr) pieces_[region->base()] = id;
  regions_.emplace(id, std::move(region));
  return id;
}

uint64_t Attachment::Add(std::unique_ptr<Region> region) {
  region->Hold(std::make_shared<Counted>(metrics_.regions()));
  return Insert(std::move(region));
}

uint64_t Attachment::AddShared(uint64_t size, const Make& make) {
  const std::array shares = {host_regions_.Take(1), shared_bytes_.Take(size)};
  std::unique_ptr<Region> region = make();
  for (const auto& share : shares) region->Hold(share);
  return Add(std::move(region));
}

uint64_t Attachment::AddResident(uint64_t size, const Make& make) {
  const auto share = resident_bytes_.Take(size);
  std::unique_ptr<Region> region = make();
  region->Hold(share);
  region->Hold(std::make_shared<Counted>(metrics_.resident_bytes(), static_cast<double>(size)));
  return Insert(std::move(region));
}

std::shared_ptr<void> Attachment::AddLane(uint32_t ring_version) {
  std::shared_ptr<void> share = lanes_.Take(1);
  const Lock lock(mutex_);
  uses_first_ring_ |= ring_version == 1;
  return share;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved.
uint64_t Attachment::Add(std::shared_ptr<const KeptCall> call) {
  const uint64_t id = NextId();
  const Lock lock(mutex_);
  CheckRoom(calls_.size(), limits_.prepared_calls, "prepared calls", "--max-prepared-calls");
  // The workspace takes a place too.
  if (uses_first_ring_ && call->extents.size() + 1 > ring::kMostPlacesV1) {
    throw TooWideForFirstRing(call->extents.size());
  }
  calls_.emplace(id, std::move(call));
  return id;
}

std::weak_ptr<void> Attachment::Release(uint64_t id) {
  std::shared_ptr<const Region> region;  // Unmapping waits for the GPU, so it is outside the lock.
  const Lock lock(mutex_);
  calls_.erase(id);
  if (auto node = regions_.extract(id)) {
    region = std::move(node.mapped());
    pieces_.erase(region->base());
  }
  return region ? region->Mapping() : std::weak_ptr<void>();
}

void Attachment::Close() {
  decltype(regions_) regions;  // Likewise.
  const Lock lock(mutex_);
  closed_ = true;
  regions.swap(regions_);
  pieces_.clear();
  calls_.clear();
}

void Attachment::NoteCancelled(uint64_t program) {
  const Lock lock(mutex_);
  if (program > cancelled_up_to_) cancelled_.insert(program);
  if (cancelled_.size() > kCancellationsKept) {
    cancelled_up_to_ = cancelled_.extract(cancelled_.begin()).value();
  }
}

bool Attachment::IsCancelled(uint64_t program) const {
  const ReaderLock lock(mutex_);
  return program <= cancelled_up_to_ || cancelled_.contains(program);
}

Lease Attachment::Lend(std::string_view tensor, uint64_t region, uint64_t offset, uint64_t bytes,
                       uint64_t alignment) const {
  Lease lease;
  const ReaderLock lock(mutex_);
  const auto found = regions_.find(region);
  if (found == regions_.end()) {
    throw FieldError(Code::kNotFound, tensor, "region ", region,
                     " is not registered on this attachment; register the memory again");
  }
  const Region& first = *lease.regions.emplace_back(found->second);
  uint64_t available = first.size();
  while (offset > available || bytes > available - offset) {
    const auto next = pieces_.find(first.base() + available);
    if (offset > available || next == pieces_.end() ||
        regions_.at(next->second)->traits().range != first.traits().range) {
      throw OutOfRange(tensor, bytes, " bytes at offset ", offset, " end past the region's ",
                       available, "; lower the offset or register more memory");
    }
    available += lease.regions.emplace_back(regions_.at(next->second))->size();
  }
  if (offset % alignment != 0) {
    throw InvalidArgument(tensor, "offset ", offset, " is misaligned; use a multiple of ",
                          alignment);
  }
  lease.data = first.base() + offset;
  return lease;
}

std::shared_ptr<const KeptCall> Attachment::FindCall(uint64_t id) const {
  const ReaderLock lock(mutex_);
  if (const auto found = calls_.find(id); found != calls_.end()) return found->second;
  throw FieldError(Code::kNotFound, "prepared", "call ", id,
                   " is not kept on this attachment; prepare it again");
}

bool Attachment::HasCallOf(const Operator& op) const {
  const ReaderLock lock(mutex_);
  return std::ranges::any_of(
      calls_, [&](const auto& kept) { return &kept.second->call.plan().op() == &op; });
}

}  // namespace outboard::server
