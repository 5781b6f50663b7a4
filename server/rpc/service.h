#pragma once

#include <absl/synchronization/notification.h>

#include <atomic>

#include "outboard/v1/service.grpc.pb.h"
#include "server/execution/device.h"
#include "server/memory/attachments.h"
#include "server/rpc/job.h"

namespace outboard::server {

// Knows no operator by name. Each call runs on its own gRPC thread.
class Service final : public v1::OperatorService::Service {
 public:
  using Stream = grpc::ServerReaderWriter<v1::ExecuteStreamResponse, v1::ExecuteStreamRequest>;

  // `host` runs the reference.
  Service(Device& device, Device& host, const Attachments& attachments, Metrics& metrics);

  // GetServerInfo waits for this: ports are only known once gRPC is serving.
  void SetAddresses(const std::vector<std::string>& addresses, const std::string& metrics_address);

  // How many calls have ended.
  int64_t calls() const { return calls_; }

  grpc::Status GetServerInfo(grpc::ServerContext* context, const v1::GetServerInfoRequest* request,
                             v1::GetServerInfoResponse* response) override;
  grpc::Status ListOperators(grpc::ServerContext* context, const v1::ListOperatorsRequest* request,
                             v1::ListOperatorsResponse* response) override;
  grpc::Status Plan(grpc::ServerContext* context, const v1::PlanRequest* request,
                    v1::PlanResponse* response) override;
  grpc::Status Execute(grpc::ServerContext* context, const v1::ExecuteRequest* request,
                       v1::ExecuteResponse* response) override;
  grpc::Status ExecuteStream(grpc::ServerContext* context, Stream* stream) override;
  grpc::Status Measure(grpc::ServerContext* context, const v1::MeasureRequest* request,
                       v1::MeasureResponse* response) override;

 private:
  // Makes the call's job, hands it to `serve`, and counts the outcome.
  grpc::Status Serve(const grpc::ServerContext& context, const v1::Call& call, bool chunked,
                     const std::function<void(Job&)>& serve);
  std::vector<double> Run(Job& job);

  Device& device_;
  Device& host_;
  const Attachments& attachments_;
  Metrics& metrics_;
  std::atomic<int64_t> calls_ = 0;
  absl::Notification info_complete_;
  v1::GetServerInfoResponse info_;
};

}  // namespace outboard::server
