#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include "server/options.h"

namespace outboard::server {

// Who may call over TCP.
class Security {
 public:
  // Reads the files. Throws an Error that names the flag at fault.
  explicit Security(const Options::Tcp& options);

  const std::shared_ptr<grpc::ServerCredentials>& credentials() const { return credentials_; }

  // Throws unless the server may listen on `address`.
  void CheckAddress(const std::string& address) const;
  // Throws UNAUTHENTICATED unless the call has the token, or needs none.
  void CheckCall(const grpc::ServerContext& context) const;

 private:
  std::shared_ptr<grpc::ServerCredentials> credentials_ = grpc::InsecureServerCredentials();
  std::string authorization_;
  bool beyond_loopback_;
};

// Whether the call came through a Unix socket, whose listener has checked the peer.
bool IsLocal(const grpc::ServerContext& context);

}  // namespace outboard::server
