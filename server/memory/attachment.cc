#include "server/memory/attachment.h"

namespace outboard::server {
namespace {

// Unique in the server, so that an id used on the wrong attachment never finds anything.
uint64_t NextId() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

// Runs `after` once the region is unmapped.
template <class After>
std::shared_ptr<const Region> Followed(std::unique_ptr<Region> region, After after) {
  return {region.release(), [after = std::move(after)](const Region* ended) {
            delete ended;
            after();
          }};
}

}  // namespace

KeptCall::KeptCall(Plan plan, std::vector<Operand> operands, Metrics& metrics)
    : call(std::move(plan), std::move(operands)),
      counter(metrics.CounterFor(call.plan().op().name)),
      count(metrics.prepared_calls()) {
  for (const Operand& operand : call.route().operands()) {
    extents.push_back(operand.spec.extent_bytes());
  }
}

void Attachment::CheckRoom(size_t held, int64_t limit, std::string_view what,
                           std::string_view flag) const {
  if (closed_) throw Error(Code::kNotFound, "the attachment has ended; connect again");
  if (std::cmp_greater_equal(held, limit)) {
    throw Error(Code::kResourceExhausted, Text("this client has ", held, " ", what,
                                               "; release some, or raise the server's ", flag));
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved.
uint64_t Attachment::Insert(std::shared_ptr<const Region> region) {
  const uint64_t id = NextId();
  const absl::MutexLock lock(&mutex_);
  CheckRoom(regions_.size(), limits_.regions, "regions", "--max-regions");
  if (region->traits().range != nullptr) pieces_[region->base()] = id;
  regions_.emplace(id, std::move(region));
  return id;
}

uint64_t Attachment::Add(std::unique_ptr<Region> region) {
  metrics_.regions().Increment();
  return Insert(Followed(std::move(region), [&gauge = metrics_.regions()] { gauge.Decrement(); }));
}

uint64_t Attachment::AddResident(uint64_t size,
                                 const std::function<std::unique_ptr<Region>()>& allocate) {
  const auto quota = static_cast<uint64_t>(limits_.resident_bytes);
  uint64_t held = *resident_bytes_;
  do {
    if (size > quota - held) {
      throw FieldError(Code::kResourceExhausted, "size", size, " bytes do not fit beside this ",
                       "client's ", held, " in its quota of ", quota,
                       "; free some, or raise the server's --max-resident-bytes");
    }
  } while (!resident_bytes_->compare_exchange_weak(held, held + size));
  prometheus::Gauge& gauge = metrics_.resident_bytes();
  gauge.Increment(static_cast<double>(size));
  const auto refund = [size, bytes = resident_bytes_, &gauge] {
    *bytes -= size;
    gauge.Decrement(static_cast<double>(size));
  };
  std::unique_ptr<Region> region;
  try {
    region = allocate();
  } catch (...) {
    refund();
    throw;
  }
  return Insert(Followed(std::move(region), refund));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved.
uint64_t Attachment::Add(std::shared_ptr<const KeptCall> call) {
  const uint64_t id = NextId();
  const absl::MutexLock lock(&mutex_);
  CheckRoom(calls_.size(), limits_.prepared_calls, "prepared calls", "--max-prepared-calls");
  calls_.emplace(id, std::move(call));
  return id;
}

std::weak_ptr<const Region> Attachment::Release(uint64_t id) {
  std::shared_ptr<const Region> region;  // Unmapping waits for the GPU, so it is outside the lock.
  const absl::MutexLock lock(&mutex_);
  calls_.erase(id);
  if (auto node = regions_.extract(id)) {
    region = std::move(node.mapped());
    pieces_.erase(region->base());
  }
  return region;
}

void Attachment::Close() {
  decltype(regions_) regions;  // Likewise.
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
  regions.swap(regions_);
  pieces_.clear();
  calls_.clear();
}

Lease Attachment::Lend(std::string_view tensor, uint64_t region, uint64_t offset, uint64_t bytes,
                       uint64_t alignment) const {
  Lease lease;
  const absl::ReaderMutexLock lock(&mutex_);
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
  const absl::ReaderMutexLock lock(&mutex_);
  if (const auto found = calls_.find(id); found != calls_.end()) return found->second;
  throw FieldError(Code::kNotFound, "prepared", "call ", id,
                   " is not kept on this attachment; prepare it again");
}

}  // namespace outboard::server
