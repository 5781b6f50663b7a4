#include "server/memory/attachment_socket.h"

#include <sys/socket.h>

#include <chrono>

#include "proto/convert.h"
#include "server/log.h"

namespace outboard::server {

AttachmentSocket::AttachmentSocket(const std::string& path, Attachments& attachments,
                                   std::optional<int> gpu)
    : attachments_(attachments),
      gpu_(gpu),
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
        Serve(connection.socket);
        shutdown(connection.socket.get(), SHUT_RDWR);
        connection.ended = true;
      });
    } catch (const std::system_error& error) {
      Log("turned a client away: ", error.what());
      connections_.pop_back();
    }
  }
}

void AttachmentSocket::Serve(const Descriptor& socket) {
  std::string token;
  for (;;) {
    v1::AttachmentRequest request;
    Descriptor file;
    if (!ReceivePacket(socket, request, file)) break;
    if (request.has_release()) {
      if (!token.empty()) attachments_.Release(token, request.release().region());
      continue;
    }
    v1::AttachmentResponse response;
    try {
      response = Answer(request, file, token);
    } catch (const std::exception&) {
      *response.mutable_error() = ToMessage(CurrentError());
    }
    if (!SendPacket(socket, response)) break;
  }
  attachments_.Detach(token);
}

v1::AttachmentResponse AttachmentSocket::Answer(const v1::AttachmentRequest& request,
                                                const Descriptor& file, std::string& token) {
  v1::AttachmentResponse response;
  if (request.has_hello() != token.empty()) {
    throw Error(Code::kFailedPrecondition, "send hello once, before anything else");
  }
  if (request.has_hello()) {
    if (request.hello().version() != kAttachmentVersion) {
      throw FieldError(Code::kFailedPrecondition, "version", "the client speaks ",
                       request.hello().version(), " and the server ", kAttachmentVersion,
                       "; install the same release on both sides");
    }
    token = attachments_.Attach();
    response.set_token(token);
  } else if (request.has_register_host()) {
    response.set_region(
        attachments_.Register(token, MapSealedFile(file, request.register_host().size())));
  } else if (!request.has_register_cuda()) {
    throw InvalidArgument("kind", "is unknown to this server; upgrade it");
  } else if (!gpu_) {
    throw Error(Code::kFailedPrecondition, "this server runs on the CPU; pass host memory");
  } else {
    const auto& memory = request.register_cuda();
    response.set_region(
        attachments_.Register(token, OpenCudaHandle(*gpu_, memory.ipc_handle(), memory.size())));
  }
  return response;
}

}  // namespace outboard::server
