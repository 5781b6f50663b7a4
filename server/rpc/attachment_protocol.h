#pragma once

#include <optional>

#include "outboard/v1/attachment.pb.h"
#include "outboard/v1/service.grpc.pb.h"
#include "server/lane/lanes.h"
#include "server/memory/attachments.h"

namespace outboard::server {

// The server's side of outboard/v1/attachment.proto. Thread-safe.
class AttachmentProtocol {
 public:
  // `gpu` is the server's, if it has one.
  AttachmentProtocol(Attachments& attachments, Lanes& lanes, v1::OperatorService::Service& service,
                     std::optional<int> gpu)
      : attachments_(attachments), lanes_(lanes), service_(service), gpu_(gpu) {}

  // Returns when the connection ends. Whatever the cause, all that it held is then released.
  void Serve(const Descriptor& socket) const;

 private:
  void ServeAttachment(const Descriptor& socket) const;

  Attachments& attachments_;
  Lanes& lanes_;
  v1::OperatorService::Service& service_;
  std::optional<int> gpu_;
};

}  // namespace outboard::server
