#pragma once

#include <absl/time/time.h>
#include <grpcpp/server.h>

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "server/options.h"
#include "server/rpc/attachment_socket.h"
#include "server/rpc/listen.h"
#include "server/rpc/service.h"

namespace outboard::server {

// The whole server: it serves from its construction on.
class Server {
 public:
  // Throws an Error that says what to change.
  explicit Server(Options options);

  // To be called about once a second. Gives memory back when calls have paused.
  void Tend();

  // Refuses new calls, and gives those in progress the drain time before it cancels them.
  void Drain();

 private:
  void Listen();

  Options options_;
  Metrics metrics_;
  ThreadPool pool_;
  std::unique_ptr<Device> host_, gpu_;
  Device& device_;
  Attachments attachments_;
  Lanes lanes_;
  Service service_;
  AttachmentProtocol attachment_protocol_;
  std::list<SocketClaim> claims_;
  std::list<AttachmentSocket> attachment_sockets_;
  std::unique_ptr<grpc::Server> grpc_;
  int64_t runs_seen_ = 0, runs_trimmed_ = 0;
};

}  // namespace outboard::server
