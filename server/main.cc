#include <absl/time/clock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sysexits.h>

#include <csignal>
#include <iostream>

#include "server/log.h"
#include "server/server.h"

namespace outboard::server {
namespace {

constexpr absl::Duration kDrainAfterFault = absl::Milliseconds(200);
constexpr absl::Duration kTimeToEndAfterDrain = absl::Seconds(1);

int Stop(Server& server, absl::Duration drain, int status) {
  const absl::Time deadline = absl::Now() + drain;
  // A kernel that has been launched, or the reference, cannot be cancelled.
  std::thread([=] {
    absl::SleepFor(deadline + kTimeToEndAfterDrain - absl::Now());
    _exit(status);
  }).detach();
  server.Drain(deadline);
  return status;
}

int ServeUntilStopped(const Options& options) {
  setenv("GRPC_VERBOSITY", "NONE", 0);  // Its lines quote clients, and are not JSON.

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
  const timespec period = absl::ToTimespec(Server::kTendingPeriod);
  try {
    while (sigtimedwait(&stops, nullptr, &period) < 0) server.Tend();
  } catch (const Error& error) {
    Log(Severity::kError, "device_failed",
        Text(error.what(), "; stopping, as only a new process can use the GPU"));
    return Stop(server, kDrainAfterFault, EX_SOFTWARE);
  }
  Log(Severity::kInfo, "draining", "draining");
  return Stop(server, options.drain, 0);
}

}  // namespace
}  // namespace outboard::server

int main(int argc, char** argv) {
  using namespace outboard::server;
  try {
    const Options options = ParseOptions(argc, argv);
    if (!options.check) return ServeUntilStopped(options);
    const auto [working, problems] =
        outboard::user_ops::Check(options.ops_dir, options.check_architecture, options.threads);
    std::cout << working;
    std::cerr << problems;
    return problems.empty() ? 0 : 1;
  } catch (const std::exception& error) {
    Log(Severity::kError, "start_failed", error.what());
    return 1;
  }
}
