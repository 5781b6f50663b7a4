#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "server/log.h"
#include "server/server.h"

namespace outboard::server {
namespace {

void ServeUntilStopped(const Options& options) {
  // Threads inherit the mask, so only the wait below sees these.
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGTERM);
  sigaddset(&stops, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  umask(S_IRWXG | S_IRWXO);  // The sockets are the user's alone.

  // Each lane is a connection, and each piece of GPU memory arrives as a descriptor.
  rlimit files = {};
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }

  Server server(options);
  const timespec second = {.tv_sec = 1, .tv_nsec = 0};
  while (sigtimedwait(&stops, nullptr, &second) < 0) server.Tend();
  Log("draining");
  server.Drain();
}

}  // namespace
}  // namespace outboard::server

int main(int argc, char** argv) {
  using namespace outboard::server;
  try {
    ServeUntilStopped(ParseOptions(argc, argv));
    return 0;
  } catch (const std::exception& error) {
    Log(error.what());
    return 1;
  }
}
