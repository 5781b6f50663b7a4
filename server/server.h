#pragma once

#include <absl/time/time.h>
#include <grpcpp/server.h>

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "server/rpc/adopter.h"
#include "server/rpc/attachment_socket.h"
#include "server/rpc/listen.h"
#include "server/rpc/service.h"

namespace outboard::server {

// The whole server: it serves from its construction on.
class Server {
 public:
  static constexpr absl::Duration kTendingPeriod = absl::Milliseconds(100);

  // Throws an Error that says what to change.
  explicit Server(Options options);

  // Gives unused memory back. Throws if the device has failed for good.
  void Tend();

  // Refuses new calls, and cancels those that are still in progress at the deadline.
  void Drain(absl::Time deadline);

 private:
  void Listen();
  std::string ListenForHealthChecks();
  void ListenLocally(const std::string& path);

  Options options_;
  Security security_;
  Peers peers_;
  Core core_;
  Service service_;
  std::list<SocketClaim> claims_;
  std::list<AttachmentSocket> attachment_sockets_;
  std::unique_ptr<grpc::Server> grpc_, health_;
  Adopter adopt_;
  std::list<UnixListener> grpc_sockets_;
  int64_t tendings_ = 0, runs_seen_ = 0, runs_trimmed_ = 0;
};

}  // namespace outboard::server
