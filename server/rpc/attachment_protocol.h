#pragma once

#include <optional>

#include "outboard/v1/attachment.pb.h"
#include "server/lane/lanes.h"
#include "server/rpc/requests.h"

namespace outboard::server {

// The server's side of outboard/v1/attachment.proto. Thread-safe.
class AttachmentProtocol {
 public:
  // `gpu` is the server's, if it has one.
  AttachmentProtocol(Attachments& attachments, Lanes& lanes, const Requests& requests,
                     std::optional<int> gpu)
      : attachments_(attachments), lanes_(lanes), requests_(requests), gpu_(gpu) {}

  // Returns when the connection ends. Whatever the cause, all that it held is then released.
  void Serve(const Descriptor& socket) const;

 private:
  void ServeAttachment(const Descriptor& socket) const;

  Attachments& attachments_;
  Lanes& lanes_;
  const Requests& requests_;
  std::optional<int> gpu_;
};

}  // namespace outboard::server
