#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "kernels/core/tensor.h"
#include "outboard/v1/attachment.pb.h"
#include "outboard/v1/tensor.pb.h"
#include "proto/local.h"

namespace outboard {

// The client's end of the attachment socket, and the memory registered on it. Thread-safe.
class Attachment : public std::enable_shared_from_this<Attachment> {
 public:
  explicit Attachment(const std::string& socket_path);

  const std::string& token() const { return token_; }

  // Registers `memory` by `request`. The region lasts as long as the returned pointer.
  std::shared_ptr<std::byte> Register(const std::shared_ptr<std::byte>& memory, size_t bytes,
                                      const v1::AttachmentRequest& request, const Descriptor* file);

  // Where the tensor starts, if that is in registered memory.
  std::optional<v1::RegionSlice> Find(const TensorView& tensor) const;

 private:
  struct Region {
    uint64_t id;
    size_t bytes;
  };

  v1::AttachmentResponse Ask(const v1::AttachmentRequest& request, const Descriptor* file);
  void Release(uintptr_t start);

  Descriptor socket_;
  std::string token_;
  mutable std::mutex mutex_;
  std::map<uintptr_t, Region> regions_;  // By start address. Guarded by mutex_.
};

}  // namespace outboard
