#pragma once

#include <atomic>
#include <list>
#include <string>
#include <thread>

#include "server/rpc/attachment_protocol.h"

namespace outboard::server {

// Accepts connections at one path, and gives each a thread that speaks the attachment protocol.
class AttachmentSocket {
 public:
  // Throws if the path cannot be bound.
  AttachmentSocket(const std::string& path, const AttachmentProtocol& protocol);
  ~AttachmentSocket();

 private:
  struct Connection {
    Descriptor socket;
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  void Accept(const std::stop_token& stop);

  const AttachmentProtocol& protocol_;
  Descriptor listener_;
  std::list<Connection> connections_;  // The acceptor's own.
  std::jthread acceptor_;
};

}  // namespace outboard::server
