#include "server/server.h"

#include <absl/strings/numbers.h>
#include <absl/time/clock.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <malloc.h>

#include "server/log.h"

namespace outboard::server {
namespace {

// Null if the server is to run on the CPU.
std::unique_ptr<Device> ChooseGpu(const std::string& choice, ThreadPool& pool, Metrics& metrics) {
  if (choice == "cpu") return nullptr;
  constexpr std::string_view kPrefix = "cuda:";
  int gpu = 0;
  const bool numbered =
      choice.starts_with(kPrefix) && absl::SimpleAtoi(choice.substr(kPrefix.size()), &gpu);
  if (!numbered && choice != "auto" && choice != "cuda") {
    throw InvalidArgument("--device", "is '", Printable(choice), "'; give auto, cpu or cuda:N");
  }
  try {
    return OpenCuda(gpu, pool, metrics);
  } catch (const Error& error) {
    if (choice != "auto") {
      throw FieldError(Code::kUnavailable, "--device", Printable(choice),
                       " cannot be used: ", error.what(),
                       "; check nvidia-smi, or give --device cpu");
    }
    Log("no usable GPU (", error.what(), "), so operators run on the CPU");
    return nullptr;
  }
}

}  // namespace

Server::Server(Options options)
    : options_(std::move(options)),
      pool_(options_.threads),
      host_(OpenCpu(pool_)),
      gpu_(ChooseGpu(options_.device, pool_, metrics_)),
      device_(gpu_ ? *gpu_ : *host_),
      attachments_(options_.limits, metrics_),
      lanes_(device_, metrics_),
      service_(device_, *host_, attachments_, options_.limits, metrics_),
      attachment_protocol_(attachments_, lanes_, service_, device_.info().gpu) {
  metrics_.DescribeBuild(device_.info().id, device_.info().mps);
  if (gpu_ && !device_.info().mps) {
    Log("MPS is off, so each call on GPU tensors costs two context switches; see: outboard doctor");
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
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.RegisterService(&service_);
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (const auto path = UnixPathOf(addresses[i])) {
      claims_.emplace_back(*path);
      attachment_sockets_.emplace_back(AttachmentPathOf(*path), attachment_protocol_);
    } else {
      ValidateTcpAddress(addresses[i], options_.insecure);
    }
    builder.AddListeningPort(addresses[i], grpc::InsecureServerCredentials(), &ports[i]);
  }
  const std::string metrics = options_.metrics.empty() ? "" : metrics_.Expose(options_.metrics);
  grpc_ = builder.BuildAndStart();
  if (!grpc_) {
    throw InvalidArgument("--listen", "cannot listen on ", Printable(Join(addresses)),
                          "; give an address of this machine that is free");
  }
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (UnixPathOf(addresses[i])) continue;
    addresses[i] = Text(addresses[i].substr(0, addresses[i].rfind(':') + 1), ports[i]);
  }
  service_.SetAddresses(addresses, metrics);
  grpc_->GetHealthCheckService()->SetServingStatus(v1::OperatorService::service_full_name(), true);
  if (!metrics.empty()) Log("metrics at http://", metrics, "/metrics");
  Log("serving on ", device_.info().id, " (", device_.info().name, ") at ", Join(addresses));
}

void Server::Tend() {
  const int64_t runs = host_->runs() + (gpu_ ? gpu_->runs() : 0);
  if (runs == std::exchange(runs_seen_, runs) && runs != std::exchange(runs_trimmed_, runs)) {
    device_.Trim();
    malloc_trim(0);
  }
}

void Server::Drain() {
  const absl::Time deadline = absl::Now() + options_.drain;
  grpc_->GetHealthCheckService()->Shutdown();
  lanes_.Close();
  service_.EndAttachments();
  grpc_->Shutdown(absl::ToChronoTime(deadline));
  lanes_.AwaitDrained(deadline);
}

}  // namespace outboard::server
