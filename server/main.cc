#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/flags/usage.h>
#include <absl/flags/usage_config.h>
#include <absl/strings/match.h>
#include <sched.h>
#include <sys/stat.h>

#include <csignal>

#include "server/log.h"
#include "server/server.h"

ABSL_FLAG(std::vector<std::string>, listen, {},
          "Addresses, separated by commas: unix:/path or HOST:PORT. "
          "The default is a Unix socket that clients find by themselves.");
ABSL_FLAG(std::string, device, "auto", "cpu, cuda:N, or auto: the first GPU if usable, else cpu.");
ABSL_FLAG(std::string, metrics, "", "HOST:PORT at which to serve /metrics.");
ABSL_FLAG(int, threads, 0, "Threads of the CPU back end. The default is one per usable core.");
ABSL_FLAG(absl::Duration, drain, absl::Seconds(30),
          "How long calls in progress get to finish after SIGTERM.");
ABSL_FLAG(bool, insecure, false, "Allow TCP addresses beyond loopback. Anyone may connect.");

namespace outboard::server {
namespace {

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

Options ParseOptions(int argc, char** argv) {
  absl::SetProgramUsageMessage("serves Outboard's operators from one GPU, or from the CPU.");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](absl::string_view file) {
    return absl::EndsWith(file, "main.cc");
  };
  usage.normalize_filename = [](absl::string_view file) {
    return std::string(file.substr(file.rfind('/') + 1));
  };
  usage.version_string = [] { return "outboard-server " OUTBOARD_VERSION "\n"; };
  absl::SetFlagsUsageConfig(usage);
  if (const auto rest = absl::ParseCommandLine(argc, argv); rest.size() > 1) {
    throw InvalidArgument("arguments", "'", Printable(rest[1]), "' is not a flag; see --help");
  }
  constexpr int kMostThreads = 4096;
  const int threads = absl::GetFlag(FLAGS_threads);
  if (threads < 0 || threads > kMostThreads) {
    throw InvalidArgument("--threads", "is ", threads, "; give 1 to ", kMostThreads);
  }
  return {.listen = absl::GetFlag(FLAGS_listen),
          .device = absl::GetFlag(FLAGS_device),
          .metrics = absl::GetFlag(FLAGS_metrics),
          .threads = threads == 0 ? UsableCores() : threads,
          .insecure = absl::GetFlag(FLAGS_insecure)};
}

void ServeUntilStopped(const Options& options) {
  // Threads inherit the mask, so only the wait below sees these.
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGTERM);
  sigaddset(&stops, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  umask(S_IRWXG | S_IRWXO);  // The sockets are the user's alone.

  Server server(options);
  const timespec second = {.tv_sec = 1, .tv_nsec = 0};
  while (sigtimedwait(&stops, nullptr, &second) < 0) server.Tend();
  Log("draining");
  server.Drain(absl::GetFlag(FLAGS_drain));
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
