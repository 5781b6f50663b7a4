#include "server/options.h"

#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/flags/reflection.h>
#include <absl/flags/usage.h>
#include <absl/flags/usage_config.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "kernels/core/host.h"

using outboard::server::Limits;

ABSL_FLAG(std::vector<std::string>, listen, {},
          "Addresses, separated by commas: unix:/path or HOST:PORT. "
          "The default is a Unix socket that clients find by themselves.");
ABSL_FLAG(std::string, device, "auto", "cpu, cuda:N, or auto: the first GPU if usable, else cpu.");
ABSL_FLAG(std::string, metrics, "", "HOST:PORT at which to serve /metrics.");
ABSL_FLAG(int, threads, 0, "Threads of the CPU back end. The default is one per usable core.");
ABSL_FLAG(absl::Duration, drain, absl::Seconds(30),
          "How long calls in progress get to finish after SIGTERM.");
ABSL_FLAG(bool, insecure, false, "Allow TCP addresses beyond loopback. Anyone may connect.");
ABSL_FLAG(int64_t, max_regions, Limits().regions, "Memory regions per client.");
ABSL_FLAG(int64_t, max_prepared_calls, Limits().prepared_calls, "Prepared calls per client.");
ABSL_FLAG(int64_t, max_resident_bytes, Limits().resident_bytes,
          "Bytes of tensors that a client may keep on the server.");
ABSL_FLAG(int64_t, max_program_calls, Limits().program_calls, "Calls in one program.");

namespace outboard::server {
namespace {

void DescribeUsage() {
  absl::SetProgramUsageMessage("serves Outboard's operators from one GPU, or from the CPU.");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](absl::string_view file) {
    return absl::EndsWith(file, "options.cc");
  };
  usage.normalize_filename = [](absl::string_view file) {
    return std::string(file.substr(file.rfind('/') + 1));
  };
  usage.version_string = [] { return "outboard-server " OUTBOARD_VERSION "\n"; };
  absl::SetFlagsUsageConfig(usage);
}

// Abseil spells flags with underscores alone.
void AcceptDashes(std::span<char*> arguments) {
  for (char* argument : arguments) {
    if (!absl::StartsWith(argument, "--")) continue;
    std::replace(argument + 2, argument + std::strcspn(argument, "="), '-', '_');
  }
}

int64_t Limit(const absl::Flag<int64_t>& flag) {
  const int64_t limit = absl::GetFlag(flag);
  if (limit < 0) {
    throw InvalidArgument(Text("--", absl::GetFlagReflectionHandle(flag).Name()), "is ", limit,
                          "; give a limit from 0 up");
  }
  return limit;
}

}  // namespace

Options ParseOptions(int argc, char** argv) {
  DescribeUsage();
  AcceptDashes({argv + 1, argv + argc});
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
          .drain = absl::GetFlag(FLAGS_drain),
          .insecure = absl::GetFlag(FLAGS_insecure),
          .limits = {.regions = Limit(FLAGS_max_regions),
                     .prepared_calls = Limit(FLAGS_max_prepared_calls),
                     .resident_bytes = Limit(FLAGS_max_resident_bytes),
                     .program_calls = Limit(FLAGS_max_program_calls)}};
}

}  // namespace outboard::server
