#include "server/rpc/attachment_socket.h"

#include <sys/socket.h>

#include <chrono>

#include "server/log.h"

namespace outboard::server {

AttachmentSocket::AttachmentSocket(const std::string& path, const AttachmentProtocol& protocol)
    : protocol_(protocol),
      listener_(ListenForPackets(path)),
      acceptor_([this](const std::stop_token& stop) { Accept(stop); }) {}

AttachmentSocket::~AttachmentSocket() {
  acceptor_.request_stop();
  shutdown(listener_.get(), SHUT_RDWR);
  acceptor_.join();
  for (const Connection& connection : connections_) shutdown(connection.socket.get(), SHUT_RDWR);
}

void AttachmentSocket::Accept(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    connections_.remove_if([](const Connection& connection) { return connection.ended.load(); });
    if (!socket) {
      // Out of descriptors, most likely: let some close.
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      continue;
    }
    Connection& connection = connections_.emplace_back();
    connection.socket = std::move(socket);
    try {
      connection.thread = std::jthread([this, &connection] {
        protocol_.Serve(connection.socket);
        shutdown(connection.socket.get(), SHUT_RDWR);
        connection.ended = true;
      });
    } catch (const std::system_error& error) {
      Log("turned a client away: ", error.what());
      connections_.pop_back();
    }
  }
}

}  // namespace outboard::server
