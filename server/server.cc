#include "server/server.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server_builder.h>
#include <malloc.h>

#include "server/log.h"

namespace outboard::server {
namespace {

constexpr int kTendingsPerTrim = 10, kTendingsPerHeapTrim = 50;
// Pings find clients whose machine has gone. The silence is long, because one in a debugger is
// silent too.
constexpr int kKeepaliveMilliseconds = 10'000, kSilenceMilliseconds = 600'000;
// Streams beyond the queue's depth, so that a full queue refuses rather than holds up.
constexpr int64_t kSpareStreams = 32;
// Time for a watcher of the server's health to hear of its end.
constexpr absl::Duration kLastWord = absl::Milliseconds(20);

int AsArgument(int64_t value) { return static_cast<int>(std::min<int64_t>(value, INT32_MAX)); }

Error CannotListen(std::string_view flag, const std::string& address) {
  return InvalidArgument(flag, "cannot listen on ", Printable(address),
                         "; give an address of this machine that is free");
}

void Configure(grpc::ServerBuilder& builder, const Options& options) {
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS,
                             AsArgument(AsArgument(options.limits.queue_depth) + kSpareStreams));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepaliveMilliseconds / 2);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kSilenceMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                             AsArgument(absl::ToInt64Milliseconds(options.connection_age)));
}

}  // namespace

Server::Server(Options options)
    : options_(std::move(options)),
      security_(options_.tcp),
      peers_(Peers::OfGroup(options_.socket_group)),
      core_(options_.device, options_.threads, options_.limits),
      service_(core_, security_, options_.ops_dir) {
  if (core_.gpu && !core_.device.info().mps) {
    Log(Severity::kWarning, "no_mps",
        "MPS is off, so each call on GPU tensors costs two context switches; see: outboard doctor");
  }
  Listen();
}

void Server::Listen() {
  std::vector<std::string> addresses = options_.listen;
  if (addresses.empty()) {
    PrepareDefaultDirectory();
    addresses = {DefaultAddress()};
  }
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  Configure(builder, options_);
  builder.RegisterService(&service_);
  adopt_ = MakeAdopter(builder);
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (const auto path = UnixPathOf(addresses[i])) {
      claims_.emplace_back(*path);
    } else {
      security_.CheckAddress(addresses[i]);
      // Current gRPC aborts if it finds out by itself, beside an adopter.
      if (!IsFree(addresses[i])) throw CannotListen("--listen", addresses[i]);
      builder.AddListeningPort(addresses[i], security_.credentials(), &ports[i]);
    }
  }
  const std::string metrics =
      options_.metrics.empty() ? "" : core_.metrics.Expose(options_.metrics);
  grpc_ = builder.BuildAndStart();
  if (!grpc_) throw CannotListen("--listen", Join(addresses));
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (!UnixPathOf(addresses[i]))
      addresses[i] = Text(HostOf("--listen", addresses[i]), ":", ports[i]);
  }
  std::string health;
  {
    // Also on a failure, or calls that wait for the addresses would keep gRPC from stopping.
    const absl::Cleanup announce = [&] { service_.SetAddresses(addresses, metrics, health); };
    for (const std::string& address : addresses) {
      if (const auto path = UnixPathOf(address)) ListenLocally(*path);
    }
    if (!options_.health.empty()) health = ListenForHealthChecks();
    for (grpc::Server* server : {grpc_.get(), health_.get()}) {
      if (server == nullptr) continue;
      server->GetHealthCheckService()->SetServingStatus(v1::OperatorService::service_full_name(),
                                                        true);
    }
  }
  const DeviceInfo& device = core_.device.info();
  if (!metrics.empty())
    Log(Severity::kInfo, "metrics", Text("metrics at http://", metrics, "/metrics"),
        {{"address", metrics}});
  Log(Severity::kInfo, "serving",
      Text("serving on ", device.id, " (", device.name, ") at ", Join(addresses)),
      {{"device", device.id}, {"addresses", Join(addresses)}, {"version", OUTBOARD_VERSION}});
}

// gRPC cannot tell who is calling, so it gets connections that have been checked.
void Server::ListenLocally(const std::string& path) {
  attachment_sockets_.emplace_back(AttachmentPathOf(path), peers_, core_.protocol);
  grpc_sockets_.emplace_back(path, SOCK_STREAM, peers_, [this](Descriptor connection) {
    fcntl(connection.get(), F_SETFL, O_NONBLOCK);
    adopt_(*grpc_, std::move(connection));
  });
}

std::string Server::ListenForHealthChecks() {
  const std::string host = HostOf("--health", options_.health);
  grpc::ServerBuilder builder;
  Configure(builder, options_);
  int port = 0;
  health_ = builder.AddListeningPort(options_.health, grpc::InsecureServerCredentials(), &port)
                .BuildAndStart();
  if (!health_) throw CannotListen("--health", options_.health);
  return Text(host, ":", port);
}

void Server::Tend() {
  core_.device.CheckHealth();
  if (++tendings_ % kTendingsPerTrim != 0) return;
  // Lanes on the GPU pass the device by, but their convolutions use its pool.
  const int64_t runs =
      core_.host->runs() +
      (core_.gpu ? core_.gpu->runs() + static_cast<int64_t>(core_.metrics.Totals().first) : 0);
  const bool became_idle =
      runs == std::exchange(runs_seen_, runs) && runs != std::exchange(runs_trimmed_, runs);
  if (became_idle) core_.device.Trim();
  // Memory is also freed under steady load, and when an idle client leaves.
  if (became_idle || tendings_ % kTendingsPerHeapTrim == 0) malloc_trim(0);
}

void Server::Drain(absl::Time deadline) {
  grpc_->GetHealthCheckService()->Shutdown();
  if (health_) health_->GetHealthCheckService()->Shutdown();
  absl::SleepFor(kLastWord);
  grpc_sockets_.clear();
  core_.lanes.Close();
  service_.EndAttachments();
  grpc_->Shutdown(absl::ToChronoTime(deadline));
  core_.lanes.AwaitDrained(deadline);
  if (health_) health_->Shutdown(std::chrono::system_clock::now());
}

}  // namespace outboard::server
