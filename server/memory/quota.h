#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "server/limits.h"

namespace outboard::server {

// An amount of something that can be held. Thread-safe, and its shares may outlive it.
class Quota {
 public:
  Quota(int64_t limit, std::string_view unit, std::string_view flag)
      : limit_(limit), unit_(unit), flag_(flag) {}

  // Held until the result is dropped. Throws RESOURCE_EXHAUSTED if it does not fit.
  std::shared_ptr<void> Take(uint64_t amount) const {
    uint64_t held = *held_;
    do {
      if (amount > limit_ - held) {
        throw OverLimit(flag_, "size", amount, " more ", unit_, " do not fit beside ", held,
                        " in a quota of ", limit_, "; release some");
      }
    } while (!held_->compare_exchange_weak(held, held + amount));
    return {nullptr, [amount, total = held_](void*) { *total -= amount; }};
  }

 private:
  uint64_t limit_;
  std::string_view unit_, flag_;
  std::shared_ptr<std::atomic<uint64_t>> held_ = std::make_shared<std::atomic<uint64_t>>();
};

}  // namespace outboard::server
