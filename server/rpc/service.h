#pragma once

#include <absl/synchronization/notification.h>

#include "outboard/v1/service.grpc.pb.h"
#include "server/core.h"
#include "server/rpc/security.h"
#include "server/user_ops.h"

namespace outboard::server {

// Each call runs on its own gRPC thread.
class Service final : public v1::OperatorService::Service {
 public:
  using Stream = grpc::ServerReaderWriter<v1::ExecuteStreamResponse, v1::ExecuteStreamRequest>;

  Service(Core& core, const Security& security, const std::string& ops_dir);

  // GetServerInfo waits for this: ports are only known once gRPC is serving.
  void SetAddresses(const std::vector<std::string>& addresses, const std::string& metrics_address,
                    const std::string& health_address);

  // Ends the Attach streams, which would otherwise hold up a drain.
  void EndAttachments() { stopping_.Notify(); }

  grpc::Status GetServerInfo(grpc::ServerContext* context, const v1::GetServerInfoRequest* request,
                             v1::GetServerInfoResponse* response) override;
  grpc::Status ListOperators(grpc::ServerContext* context, const v1::ListOperatorsRequest* request,
                             v1::ListOperatorsResponse* response) override;
  grpc::Status ReloadOperators(grpc::ServerContext* context,
                               const v1::ReloadOperatorsRequest* request,
                               v1::ReloadOperatorsResponse* response) override;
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
  grpc::Status Cancel(grpc::ServerContext* context, const v1::CancelRequest* request,
                      v1::CancelResponse* response) override;
  grpc::Status GetStatistics(grpc::ServerContext* context, const v1::GetStatisticsRequest* request,
                             v1::GetStatisticsResponse* response) override;

 private:
  // Runs `body` for a permitted caller, and turns what it throws into a status.
  grpc::Status Handle(const grpc::ServerContext* context, const std::function<void()>& body) const;

  Core& core_;
  const Security& security_;
  UserOps user_ops_;
  absl::Notification info_complete_, stopping_;
  v1::GetServerInfoResponse info_;
};

}  // namespace outboard::server
