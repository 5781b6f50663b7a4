#include "server/lane/gpu_lane.h"

#include <sys/socket.h>

#include <algorithm>
#include <bit>

#include "kernels/core/cuda_check.h"
#include "kernels/core/driver.h"
#include "kernels/core/host.h"
#include "server/log.h"

namespace outboard::server {
namespace {

// A call's input is ready only after the call before it, so an honest lane's stream is empty. One
// that forges its flags could fill CUDA's queue and so block the launches of all lanes.
constexpr uint32_t kLaunchesBetweenChecks = 32;

}  // namespace

GpuLane::GpuLane(Lane& lane, int gpu, Metrics& metrics)
    : lane_(lane), metrics_(metrics), done_flag_(lane.memory().Pin(gpu)) {
  if (done_flag_ == nullptr) throw Error(Code::kResourceExhausted, "cannot pin the lane's ring");
  done_flag_ += offsetof(ring::Ring, done);
  CheckCuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
}

GpuLane::~GpuLane() {
  cudaStreamSynchronize(stream_);
  cudaStreamDestroy(stream_);
}

GpuLane::State GpuLane::Poll() {
  try {
    return failed_ ? State::kIdle : Advance();
  } catch (const std::exception&) {
    Fail(CurrentError());
    return State::kIdle;
  }
}

GpuLane::State GpuLane::Advance() {
  if (!call_.kept) {
    if (!lane_.HasSlot()) return State::kIdle;
    lane_.Bind(lane_.TakeSlot(), true, call_);
  }
  const uint32_t number = lane_.current();
  if (!ring::Reached(lane_.ring().ready.load(std::memory_order_acquire), number) ||
      (number % kLaunchesBetweenChecks == 0 && cudaStreamQuery(stream_) == cudaErrorNotReady)) {
    return State::kAwaitingInput;
  }
  std::array<std::byte*, ring::kMostPlaces> addresses = {};
  std::ranges::transform(call_.leases, addresses.begin(), &Lease::data);
  call_.kept->call.route().Run(addresses, call_.leases.back().data, stream_);
  CheckDriver(
      Driver().cuStreamWriteValue32(stream_, std::bit_cast<CUdeviceptr>(done_flag_), number, 0),
      "signalling a call's end");
  metrics_.CountLaneCall(call_.kept->counter, call_.traffic);
  call_.kept = nullptr;
  call_.leases.clear();
  return State::kLaunched;
}

// The client's later kernels are queued behind this call. Finishing it would feed them an output
// that was never written, so the lane ends instead.
void GpuLane::Fail(const Error& error) {
  failed_ = true;
  metrics_.CountRequest(call_.kept ? call_.kept->call.plan().op().name : "unknown", "lane",
                        static_cast<int>(error.code()), 0);
  if (error.code() == Code::kInternal) Log(error.what());
  lane_.ReportFailure(error);
  lane_.Close();
  shutdown(lane_.socket().get(), SHUT_RDWR);
}

}  // namespace outboard::server
