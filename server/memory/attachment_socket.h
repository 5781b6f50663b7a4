#pragma once

#include <atomic>
#include <list>
#include <optional>
#include <string>
#include <thread>

#include "outboard/v1/attachment.pb.h"
#include "server/memory/attachments.h"

namespace outboard::server {

// Serves outboard/v1/attachment.proto at one path, with a thread per client. A connection's end,
// whatever its cause, releases what was registered on it.
class AttachmentSocket {
 public:
  // `gpu` is the server's, if it has one. Throws if the path cannot be bound.
  AttachmentSocket(const std::string& path, Attachments& attachments, std::optional<int> gpu);
  ~AttachmentSocket();

 private:
  struct Connection {
    Descriptor socket;
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  void Accept(const std::stop_token& stop);
  void Serve(const Descriptor& socket);
  v1::AttachmentResponse Answer(const v1::AttachmentRequest& request, const Descriptor& file,
                                std::string& token);

  Attachments& attachments_;
  std::optional<int> gpu_;
  Descriptor listener_;
  std::list<Connection> connections_;  // The acceptor's own.
  std::jthread acceptor_;
};

}  // namespace outboard::server
