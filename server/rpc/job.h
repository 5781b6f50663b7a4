#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "outboard/v1/service.pb.h"
#include "server/execution/device.h"
#include "server/memory/attachments.h"

namespace outboard::server {

// The plan for a call on a device with `backend`. Throws an Error that names what is wrong.
Plan PlanCall(const v1::Call& call, Backend backend);

// The call's outputs in the order asked for, with their specs and no data.
std::vector<v1::Tensor> DescribeOutputs(const v1::Call& call, const Plan& plan);

// One call, with each tensor checked and given memory. It keeps the client's regions mapped.
class Job {
 public:
  struct Origin {
    bool local;    // Came over a Unix socket.
    bool chunked;  // Inline tensors can travel in chunks.
  };

  // Throws an Error that names what is wrong. `call` must outlive the job.
  Job(const v1::Call& call, Backend backend, const Attachments& attachments, Origin origin);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  struct Payload {
    std::string name;
    std::span<std::byte> bytes;
  };

  Work& work() { return work_; }
  // To be filled before the work runs.
  const std::vector<Payload>& chunked_inputs() const { return chunked_inputs_; }
  // One for each of outputs(); empty for those in regions.
  const std::vector<Payload>& inline_outputs() const { return inline_outputs_; }
  const std::vector<v1::Tensor>& outputs() const { return outputs_; }

 private:
  void BindInput(const v1::Tensor& input);
  void BindOutputs();
  std::byte* InRegion(const std::string& name, const TensorSpec& spec,
                      const v1::RegionSlice& slice);
  Payload Allocate(const std::string& name, const TensorSpec& spec);

  const v1::Call& call_;
  const Attachments& attachments_;
  Origin origin_;
  Plan plan_;
  Work work_;
  std::vector<v1::Tensor> outputs_;
  std::vector<Payload> chunked_inputs_, inline_outputs_;
  std::vector<std::shared_ptr<std::byte>> memory_;
};

}  // namespace outboard::server
