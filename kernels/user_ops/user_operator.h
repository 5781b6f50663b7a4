#pragma once

#include <map>

#include "kernels/core/operator.h"
#include "kernels/cpu/mutex.h"
#include "kernels/user_ops/gpu.h"
#include "kernels/user_ops/manifest.h"

namespace outboard::user_ops {

// What calls name a user's operator by. It gets a prefix if Outboard has one of that name, which
// may have come in a later release than the user's.
std::string NameInCalls(const std::string& name);

// One version of a user's operator. An edit of its files makes another. Thread-safe.
class UserOperator {
 public:
  // `files` are its .cu and the headers. Without a GPU it checks its arguments, and then refuses.
  UserOperator(Manifest manifest, ByName<std::string> files, std::string fingerprint, bool has_gpu);
  UserOperator(const UserOperator&) = delete;
  UserOperator& operator=(const UserOperator&) = delete;

  const Operator& op() const { return op_; }
  const Manifest& manifest() const { return manifest_; }
  const std::string& fingerprint() const { return fingerprint_; }  // Of all its files.
  bool has_gpu() const { return has_gpu_; }

  // These two are slow the first time, and throw an Error that says what is wrong.
  const Module& CompiledFor(DType type, int architecture) const;
  // On the current context, in the order of the launches.
  const std::vector<Function>& FunctionsFor(DType type) const;

 private:
  // No lock is held while a value is made, so two threads may both make it.
  template <class Key, class Value>
  class Kept {
   public:
    template <class Make>
    const Value& FindOrMake(const Key& key, Make make) {
      {
        const Lock lock(mutex_);
        if (const auto found = values_.find(key); found != values_.end()) return found->second;
      }
      Value made = make();
      const Lock lock(mutex_);
      return values_.try_emplace(key, std::move(made)).first->second;
    }

   private:
    Mutex mutex_;
    std::map<Key, Value> values_ OUTBOARD_GUARDED_BY(mutex_);
  };

  Manifest manifest_;
  ByName<std::string> files_;
  std::string fingerprint_, name_;
  bool has_gpu_;
  std::vector<std::string_view> inputs_, outputs_, attributes_;
  Operator op_;
  mutable Kept<std::pair<DType, int>, Module> modules_;
  mutable Kept<std::pair<DType, CUcontext>, std::vector<Function>> functions_;
};

}  // namespace outboard::user_ops
