#pragma once

#include <absl/synchronization/notification.h>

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
  Service(Device& device, Device& host, Attachments& attachments, const Limits& limits,
          Metrics& metrics);

  // GetServerInfo waits for this: ports are only known once gRPC is serving.
  void SetAddresses(const std::vector<std::string>& addresses, const std::string& metrics_address);

  // Ends the Attach streams, which would otherwise hold up a drain.
  void EndAttachments() { stopping_.Notify(); }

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
  grpc::Status Prepare(grpc::ServerContext* context, const v1::PrepareRequest* request,
                       v1::PrepareResponse* response) override;
  grpc::Status Attach(grpc::ServerContext* context, const v1::AttachRequest* request,
                      grpc::ServerWriter<v1::AttachResponse>* stream) override;
  grpc::Status Allocate(grpc::ServerContext* context, const v1::AllocateRequest* request,
                        v1::AllocateResponse* response) override;
  grpc::Status Release(grpc::ServerContext* context, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* response) override;

 private:
  // Fills `response`, hands the plan to `keep`, and counts a refusal.
  grpc::Status Describe(const v1::Call& call, v1::PlanResponse& response,
                        const std::function<void(outboard::Plan)>& keep);
  // Makes the calls' job, hands it to `serve`, and counts the outcome.
  grpc::Status Serve(const grpc::ServerContext& context, const Job::Calls& calls, bool chunked,
                     const std::function<void(Job&)>& serve);
  std::vector<double> Run(Job& job);

  Device& device_;
  Device& host_;
  Attachments& attachments_;
  const Limits& limits_;
  Metrics& metrics_;
  absl::Notification info_complete_, stopping_;
  v1::GetServerInfoResponse info_;
};

}  // namespace outboard::server
