#pragma once

#include <absl/time/time.h>
#include <grpcpp/server.h>

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "server/memory/attachment_socket.h"
#include "server/rpc/listen.h"
#include "server/rpc/service.h"

namespace outboard::server {

struct Options {
  std::vector<std::string> listen;  // None means the default socket.
  std::string device = "auto";
  std::string metrics;
  int threads = 1;
  bool insecure = false;
};

// The whole server: it serves from its construction on.
class Server {
 public:
  // Throws an Error that says what to change.
  explicit Server(const Options& options);

  // To be called about once a second. Gives memory back when calls have paused.
  void Tend();

  // Refuses new calls, and gives those in progress `grace` before it cancels them.
  void Drain(absl::Duration grace);

 private:
  void Listen(const Options& options);

  Metrics metrics_;
  ThreadPool pool_;
  std::unique_ptr<Device> host_, gpu_;
  Device& device_;
  Attachments attachments_;
  Service service_;
  std::list<SocketClaim> claims_;
  std::list<AttachmentSocket> attachment_sockets_;
  std::unique_ptr<grpc::Server> grpc_;
  int64_t calls_seen_ = 0, calls_trimmed_ = 0;
};

}  // namespace outboard::server
