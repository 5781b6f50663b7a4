#pragma once

#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "outboard/v1/service.pb.h"
#include "server/execution/device.h"
#include "server/memory/attachments.h"

namespace outboard::server {

// The plan for a call on a device with `backend`, whatever its cost. Throws an Error that names
// what is wrong.
Plan PlanCall(const v1::Call& call, Backend backend);

// The call's outputs in the order asked for, with their specs and no data.
std::vector<v1::Tensor> DescribeOutputs(const v1::Call& call, const Plan& plan);

// One request, with each tensor checked and given memory. It keeps the client's regions mapped.
class Job {
 public:
  using Calls = std::vector<const v1::Call*>;

  struct Origin {
    bool local;    // Came over a Unix socket.
    bool chunked;  // Inline tensors can travel in chunks.
  };

  struct Payload {
    std::string name;
    std::span<std::byte> bytes;
  };

  // Throws an Error that names what is wrong. The calls must outlive the job.
  Job(const Calls& calls, Backend backend, const Attachments& attachments, const Limits& limits,
      Admission::Ticket& ticket, Origin origin);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  Work& work() { return work_; }
  // To be filled before the work runs.
  const std::vector<Payload>& chunked_inputs() const { return chunked_inputs_; }
  // One for each of outputs(); empty for those in regions.
  const std::vector<Payload>& inline_outputs() const { return inline_outputs_; }
  // Without the temporaries.
  const std::vector<v1::Tensor>& outputs() const { return outputs_; }

 private:
  void AddStep(const v1::Call& call, Backend backend);
  // These two return the index of the tensor's value.
  size_t BindInput(const v1::Call& call, const v1::Tensor& input);
  size_t BindOutput(const v1::Call& call, const v1::Tensor& asked, const v1::Tensor& described);
  size_t Earlier(const v1::Tensor& input, const TensorSpec& spec) const;
  Value InRegion(const v1::Call& call, const v1::Tensor& tensor, const TensorSpec& spec,
                 bool is_output);
  Payload Allocate(const std::string& name, const TensorSpec& spec);
  size_t Add(Value value);

  const Attachments& attachments_;
  const Limits& limits_;
  Origin origin_;
  double operations_ = 0;
  std::list<Plan> plans_;
  Work work_;
  std::vector<size_t> value_of_tensor_;  // For the calls before the one being added.
  std::vector<v1::Tensor> outputs_;
  int64_t reply_bytes_ = 0;
  std::vector<Payload> chunked_inputs_, inline_outputs_;
};

}  // namespace outboard::server
