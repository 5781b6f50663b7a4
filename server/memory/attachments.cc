#include "server/memory/attachments.h"

#include <sys/random.h>

namespace outboard::server {
namespace {

constexpr size_t kTokenBytes = 16;

// Leaves the count of regions only once it is unmapped.
struct CountedMapping {
  CountedMapping(prometheus::Gauge& gauge, std::shared_ptr<std::byte> mapping)
      : count(gauge), base(std::move(mapping)) {}

  Counted count;
  std::shared_ptr<std::byte> base;
};

}  // namespace

std::string Attachments::Attach() {
  std::string token(kTokenBytes, '\0');
  if (getentropy(token.data(), token.size()) != 0) {
    throw SystemError(Code::kInternal, "draw a random token");
  }
  const absl::MutexLock lock(&mutex_);
  clients_[token];
  metrics_.clients().Increment();
  return token;
}

void Attachments::Detach(const std::string& token) {
  Regions released;  // Unmapping can wait for the GPU, so it happens outside the lock.
  const absl::MutexLock lock(&mutex_);
  if (auto client = clients_.extract(token)) {
    released = std::move(client.mapped());
    metrics_.clients().Decrement();
  }
}

uint64_t Attachments::Register(const std::string& token, Region region) {
  const auto mapping = std::make_shared<CountedMapping>(metrics_.regions(), region.base);
  region.base = {mapping, mapping->base.get()};
  const absl::MutexLock lock(&mutex_);
  clients_.at(token).emplace(++last_id_, std::move(region));
  return last_id_;
}

void Attachments::Release(const std::string& token, uint64_t id) {
  Regions::node_type released;  // Likewise.
  const absl::MutexLock lock(&mutex_);
  released = clients_.at(token).extract(id);
}

Region Attachments::Lease(const std::string& token, uint64_t id, std::string_view tensor) const {
  const absl::ReaderMutexLock lock(&mutex_);
  if (const auto client = clients_.find(token); client != clients_.end()) {
    if (const auto region = client->second.find(id); region != client->second.end()) {
      return region->second;
    }
  }
  throw FieldError(Code::kNotFound, tensor, "region ", id,
                   " is not registered on this attachment; register the memory again");
}

}  // namespace outboard::server
