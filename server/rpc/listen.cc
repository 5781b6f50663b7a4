#include "server/rpc/listen.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

namespace outboard::server {
namespace {

std::string LockPathOf(const std::string& path) { return path + ".lock"; }

Descriptor Lock(const std::string& socket_path) {
  const std::string path = LockPathOf(socket_path);
  for (;;) {
    Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!file) throw SystemError(Code::kUnavailable, Text("listen on ", Printable(socket_path)));
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
      throw Error(Code::kUnavailable,
                  Text("another server is listening on unix:", Printable(socket_path),
                       "; use that one, or give another --listen address"));
    }
    // A server that was leaving may have unlinked the file in the meantime.
    struct stat status = {};
    if (fstat(file.get(), &status) != 0 || status.st_nlink > 0) return file;
  }
}

}  // namespace

SocketClaim::SocketClaim(std::string path) : path_(std::move(path)), lock_(Lock(path_)) {
  for (const std::string& socket : {path_, AttachmentPathOf(path_)}) {
    const auto status = std::filesystem::symlink_status(socket);
    if (exists(status) && !is_socket(status)) {
      unlink(LockPathOf(path_).c_str());
      throw InvalidArgument("--listen", "'", Printable(socket),
                            "' exists and is not a socket; choose another path");
    }
    unlink(socket.c_str());
  }
}

SocketClaim::~SocketClaim() {
  for (const std::string& file : {path_, AttachmentPathOf(path_), LockPathOf(path_)}) {
    unlink(file.c_str());
  }
}

void PrepareDefaultDirectory() {
  const std::string path = DefaultDirectory();
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    throw SystemError(Code::kUnavailable, Text("create ", Printable(path)));
  }
  CheckDefaultDirectory();
}

std::string HostOf(std::string_view flag, const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > UINT16_MAX) {
    throw InvalidArgument(flag, "is '", Printable(address), "'; give ",
                          flag == "--listen" ? "unix:/path or " : "", "HOST:PORT");
  }
  return address.substr(0, colon);
}

bool IsLoopback(const std::string& host) {
  in_addr ipv4 = {};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &ipv4) == 1 && ntohl(ipv4.s_addr) >> 24 == 127);
}

bool IsFree(const std::string& address) {
  const std::string host = HostOf("--listen", address);
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  const addrinfo wanted = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(bare.c_str(), &address[host.size() + 1], &wanted, &found) != 0) return false;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (const int on = 1; found != nullptr; found = found->ai_next) {
    const Descriptor probe(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(probe.get(), found->ai_addr, found->ai_addrlen) == 0) return true;
  }
  return false;
}

}  // namespace outboard::server
