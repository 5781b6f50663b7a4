#pragma once

#include <string>

#include "server/memory/attachment.h"

namespace outboard::server {

// Every client's attachment, by its secret token. Thread-safe.
class Attachments {
 public:
  // A new attachment, which ends with this object.
  class Membership {
   public:
    explicit Membership(Attachments& attachments);
    Membership(const Membership&) = delete;
    Membership& operator=(const Membership&) = delete;
    ~Membership();

    const std::string& token() const { return token_; }
    Attachment& attachment() const { return *attachment_; }

   private:
    Attachments& attachments_;
    std::shared_ptr<void> place_;
    std::string token_;
    std::shared_ptr<Attachment> attachment_;
    Counted count_;
  };

  Attachments(const Limits& limits, Metrics& metrics) : limits_(limits), metrics_(metrics) {}

  // Throws NOT_FOUND.
  std::shared_ptr<Attachment> Find(const std::string& token) const;
  // Whether an attachment with another token has prepared a call of `op`.
  bool AnotherHasCallOf(const Operator& op, const std::string& token) const;

 private:
  const Limits& limits_;
  Metrics& metrics_;
  Quota clients_{limits_.clients, "clients", "--max-clients"};
  mutable SharedMutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Attachment>> by_token_
      OUTBOARD_GUARDED_BY(mutex_);
};

}  // namespace outboard::server
