#include "server/memory/attachments.h"

#include <sys/random.h>

#include <algorithm>

namespace outboard::server {
namespace {

constexpr size_t kTokenBytes = 16;

}  // namespace

Attachments::Membership::Membership(Attachments& attachments)
    : attachments_(attachments),
      place_(attachments.clients_.Take(1)),
      token_(kTokenBytes, '\0'),
      attachment_(std::make_shared<Attachment>(attachments.limits_, attachments.metrics_)),
      count_(attachments.metrics_.clients()) {
  if (getentropy(token_.data(), token_.size()) != 0) {
    throw SystemError(Code::kInternal, "draw a random token");
  }
  const Lock lock(attachments_.mutex_);
  attachments_.by_token_.emplace(token_, attachment_);
}

Attachments::Membership::~Membership() {
  attachment_->Close();
  const Lock lock(attachments_.mutex_);
  attachments_.by_token_.erase(token_);
}

std::shared_ptr<Attachment> Attachments::Find(const std::string& token) const {
  const ReaderLock lock(mutex_);
  if (const auto found = by_token_.find(token); found != by_token_.end()) return found->second;
  throw FieldError(Code::kNotFound, "attachment",
                   "the token is unknown or has ended; attach again");
}

bool Attachments::AnotherHasCallOf(const Operator& op, const std::string& token) const {
  const ReaderLock lock(mutex_);
  return std::ranges::any_of(by_token_, [&](const auto& other) {
    return other.first != token && other.second->HasCallOf(op);
  });
}

}  // namespace outboard::server
