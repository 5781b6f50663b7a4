#include "client/load/caller.h"

#include <algorithm>
#include <thread>

#include "kernels/cuda/context.h"

namespace outboard::load {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Nothing wakes a host for a GPU's flag. Callers can outnumber the cores, so they spin only
// briefly.
constexpr auto kSpin = 40us, kNap = 20us;
constexpr auto kLossCheckAfter = 5ms;

}  // namespace

Caller::Caller(const Options& options, const Workload& workload, Path path)
    : workload_(workload),
      timeout_(options.client.timeout),
      channel_(options.address, options.client) {
  for (const Workload::Call& call : workload.calls()) messages_.push_back(call.message);
  if (path == Path::kInline) {
    unshared_ = workload.arena();
    arena_ = unshared_.data();
    return;
  }
  attachment_ = std::make_shared<AttachmentClient>(UnixPathOf(channel_.address()).value_or(""));
  for (v1::Call& message : messages_) message.set_attachment(attachment_->Token());
  const bool lane = path == Path::kLane || path == Path::kLaneGpu;
  const int64_t workspace_bytes = lane ? Prepare() : 0;
  const std::vector<std::byte>& contents = workload.arena();
  if (path >= Path::kSharedGpu) {
    gpu_ = std::make_unique<GpuArena>(*attachment_, channel_.info().gpu_uuid(),
                                      std::ssize(contents) + workspace_bytes);
    arena_ = gpu_->base();
    gpu_->Copy(arena_, contents.data(), contents.size());
  } else {
    shared_ = attachment_->Allocate(contents.size());
    arena_ = shared_.get();
    std::ranges::copy(contents, arena_);
  }
  const uint64_t region = attachment_->Find({{}, arena_}).value_or(v1::RegionSlice()).region();
  for (size_t index = 0; index < messages_.size(); ++index) {
    v1::Call& message = messages_[index];
    for (int i = 0; const int64_t offset : workload.calls()[index].offsets) {
      v1::Tensor& tensor =
          i < message.inputs_size() ? *message.mutable_inputs(i) : *message.mutable_outputs(0);
      tensor.mutable_slice()->set_region(region);
      tensor.mutable_slice()->set_offset(offset);
      if (lane) lane_calls_[index].places.push_back({region, static_cast<uint64_t>(offset)});
      ++i;
    }
    if (lane && gpu_) lane_calls_[index].places.push_back({region, contents.size()});
  }
  if (lane) OpenLane(gpu_ != nullptr);
}

Caller::~Caller() {
  // The stream waits for the call, and the lane's end for the stream. Nothing will read the output.
  if (gpu_lane_ && !lane_->Drained()) lane_->header().done = lane_->published();
}

int64_t Caller::Prepare() {
  int64_t workspace_bytes = 0;
  for (const v1::Call& message : messages_) {
    v1::PrepareRequest request;
    *request.mutable_call() = message;
    const v1::PrepareResponse prepared = channel_.Ask(&Channel::Stub::Prepare, request);
    lane_calls_.push_back({.prepared = prepared.id()});
    workspace_bytes = std::max(workspace_bytes, static_cast<int64_t>(prepared.workspace_bytes()));
  }
  return workspace_bytes;
}

void Caller::OpenLane(bool gpu) {
  const Descriptor file(native::MakeRingFile());
  lane_socket_ = attachment_->OpenLane(file, gpu);
  if (gpu) {
    gpu_lane_ = std::make_unique<native::GpuLaneWriter>(PrimaryContext(gpu_->gpu()),
                                                        lane_socket_.get(), file.get());
    lane_ = &gpu_lane_->writer();
  } else {
    lane_ = &host_lane_.emplace(lane_socket_.get(), file.get());
  }
}

void Caller::Run(size_t call) {
  if (lane_ != nullptr) {
    const uint32_t number = lane_->Publish(lane_calls_[call].prepared, 0, lane_calls_[call].places);
    if (gpu_lane_) gpu_lane_->Enqueue(gpu_->stream(), number);
    AwaitLane();
  } else if (attachment_) {
    channel_.Execute(messages_[call], {}, {});
  } else {
    const auto [inputs, output] = workload_.calls()[call].Within(arena_);
    channel_.Execute(messages_[call], inputs, {output});
  }
}

void Caller::AwaitLane() const {
  const Clock::time_point start = Clock::now();
  while (gpu_lane_ ? !lane_->Drained() : !lane_->Await(100)) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > timeout_)
      throw Error(Code::kDeadlineExceeded, "a call took longer than --timeout");
    if (waited > kLossCheckAfter && HasHungUp(lane_socket_))
      throw lane_->LatestFailure().value_or(native::LostServer());
    if (waited > kSpin) std::this_thread::sleep_for(kNap);
  }
}

void Caller::SpoilOutput(size_t call) {
  const std::span<std::byte> output = workload_.calls()[call].Within(arena_).second;
  const std::vector<std::byte> not_numbers(output.size(), std::byte{0xff});
  if (gpu_) return gpu_->Copy(output.data(), not_numbers.data(), output.size());
  std::ranges::copy(not_numbers, output.begin());
}

bool Caller::OutputIsRight(size_t call) const {
  const Workload::Call& made = workload_.calls()[call];
  const std::span<std::byte> output = made.Within(arena_).second;
  if (!gpu_) return made.Matches(output);
  std::vector<std::byte> copy(output.size());
  gpu_->Copy(copy.data(), output.data(), output.size());
  return made.Matches(copy);
}

}  // namespace outboard::load
