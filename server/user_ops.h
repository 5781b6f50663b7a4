// The operators of --ops-dir.
#pragma once

#include "kernels/user_ops/folder.h"
#include "server/core.h"

namespace outboard::server {

// Thread-safe.
class UserOps {
 public:
  struct Offer {
    user_ops::Folder folder;
    std::string real_path;
  };

  // Compiles the folder for the server's GPU, publishes its operators, and logs what is wrong.
  // `path` may be empty.
  UserOps(Core& core, std::string path);

  // Null without a folder.
  std::shared_ptr<const Offer> offer() const;

  // Takes up what has been edited. Throws, and changes nothing, if that would leave a prepared call
  // of old code with any attachment but this one. No lane waits for the compiler.
  void Reload(const std::string& token);

 private:
  void Read(const std::string& token, bool is_serving);

  Core& core_;
  std::string path_;
  Mutex reading_;
  mutable Mutex mutex_;
  std::shared_ptr<const Offer> offer_ OUTBOARD_GUARDED_BY(mutex_);
};

}  // namespace outboard::server
