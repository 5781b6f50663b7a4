#include "client/native/lane/link.h"

#include <poll.h>
#include <sys/socket.h>
#include <sysexits.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>

#include "kernels/cuda/context.h"

namespace outboard::native {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kTidyPeriod = 100ms;
constexpr int kWatchMilliseconds = 200;
constexpr Clock::time_point kNever = Clock::time_point::max();

// The process's later kernels are queued behind the call. Raising an error would let them, or a
// handler that saves a checkpoint, use an output that was never written.
[[noreturn]] void StopProcess(const RingWriter& lane) {
  const std::string cause = lane.LatestFailure().value_or(LostServer()).what();
  std::fprintf(stderr,
               "outboard: %s, with calls outstanding on the GPU. Their outputs were never written, "
               "so this process stops before anything reads or saves them.\n",
               cause.c_str());
  _exit(EX_UNAVAILABLE);
}

}  // namespace

Link::Link(int socket, int file)
    : control_socket_(socket),
      control_(socket, file),
      watcher_([this] { Watch(); }),
      tidier_([this](const std::stop_token& stop) { Tidy(stop); }) {}

bool Link::Run(uint64_t prepared, std::span<const uint64_t> extents, CUstream stream,
               uint64_t staged, const uint64_t* addresses) {
  if (lost_) throw LostServer();
  if (lanes_.context() == nullptr) return false;
  const ContextScope scope(lanes_.context());
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  CheckDriver(Driver().cuStreamIsCapturing(stream, &capture), "examining the stream");
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return false;

  thread_local std::vector<Piece> pieces;
  pieces.clear();
  CheckPlacesFit(extents.size());
  // Tensor i lies on the pieces from firsts[i] up to firsts[i + 1].
  std::array<size_t, ring::kMostPlaces + 1> firsts;
  firsts[0] = 0;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (!FindPieces(addresses[i], extents[i], pieces)) return false;
    firsts[i + 1] = pieces.size();
  }

  const GpuLaneWriters::Turn turn = lanes_.Take(stream);
  if (turn.lane() == nullptr) return false;
  uint32_t call = 0;
  {
    const ReaderLock lock(pieces_.mutex());
    std::array<ring::Place, ring::kMostPlaces> places;
    for (size_t i = 0; i < extents.size(); ++i) {
      places[i] = {};  // An empty tensor has no piece.
      // Backwards, so that the place ends up in the tensor's first piece.
      for (size_t piece = firsts[i + 1]; piece-- > firsts[i];) {
        const std::optional<uint64_t> region = pieces_.RegionOf(pieces[piece]);
        if (!region) return false;
        places[i] = {*region, addresses[i] - pieces[piece].base};
      }
    }
    call = turn.lane()->writer().Publish(prepared, staged, {places.data(), extents.size()});
  }
  turn.lane()->Enqueue(stream, call);
  return true;
}

void Link::Forget(uint64_t prepared) {
  const Lock lock(forgetting_);
  forgotten_.push_back(prepared);
}

bool Link::Release(std::span<const uint64_t> ids, Clock::time_point deadline) {
  unreleased_.insert(unreleased_.end(), ids.begin(), ids.end());
  while (!unreleased_.empty()) {
    if (in_flight_ == 0) {
      std::array<ring::Place, ring::kMostPlaces> places = {};
      const size_t count = std::min(unreleased_.size(), places.size());
      for (size_t i = 0; i < count; ++i) places[i].region = unreleased_[i];
      control_.Publish(ring::kRelease, 0, {places.data(), count});
      in_flight_ = count;
    }
    // If the server reports a failure, these are sent again. Releasing twice is harmless.
    const size_t count = std::exchange(in_flight_, 0);
    while (!control_.Await(kWatchMilliseconds)) {
      if (Clock::now() < deadline) continue;
      in_flight_ = count;
      return false;
    }
    unreleased_.erase(unreleased_.begin(), unreleased_.begin() + static_cast<ptrdiff_t>(count));
  }
  return true;
}

void Link::ReleaseCalls(std::span<const uint64_t> ids) {
  const Lock lock(releasing_);
  Release(ids, kNever);
}

void Link::Sweep() {
  const Lock lock(releasing_);  // Another sweep may have taken the pieces already.
  Release(pieces_.TakeFreed(), kNever);
}

bool Link::Evict(Clock::time_point deadline) {
  if (!releasing_.try_lock_until(deadline)) return false;
  const Lock releasing(releasing_, std::adopt_lock);
  if (!pieces_.mutex().try_lock_until(deadline)) return false;
  const Lock lock(pieces_.mutex(), std::adopt_lock);
  const GpuLaneWriters::Fence fence = lanes_.Published();
  while (!lanes_.Finished(fence)) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(100us);
  }
  return Release(pieces_.TakeAll(), deadline);
}

void Link::Watch() {
  std::vector<pollfd> sockets;
  do {
    sockets = {{control_socket_, POLLRDHUP, 0}};
    for (const auto& lane : lanes_.all())
      sockets.push_back({lane->writer().socket(), POLLRDHUP, 0});
  } while (poll(sockets.data(), sockets.size(), kWatchMilliseconds) <= 0);
  if (closing_) return;
  lost_ = true;
  for (const auto& lane : lanes_.all()) {
    lane->writer().Close();
    if (lane->writer().LatestFailure()) StopProcess(lane->writer());
  }
  for (const auto& lane : lanes_.all()) {
    if (!lane->writer().Drained()) StopProcess(lane->writer());
  }
}

void Link::Tidy(const std::stop_token& stop) {
  std::vector<uint64_t> retiring;
  GpuLaneWriters::Fence fence;
  Mutex mutex;
  const Lock lock(mutex);
  std::condition_variable_any never;
  try {
    while (!never.wait_for(mutex, stop, kTidyPeriod, [&] { return stop.stop_requested(); })) {
      Sweep();
      if (!lanes_.Finished(fence)) continue;
      ReleaseCalls(retiring);
      const Lock forgetting(forgetting_);
      retiring = std::exchange(forgotten_, {});
      fence = lanes_.Published();
    }
  } catch (const Error&) {
    return;  // A server that is gone holds nothing.
  }
}

void Link::Close() {
  std::call_once(closed_, [this] {
    lost_ = true;
    for (const auto& lane : lanes_.all()) lane->writer().Close();
    const GpuLaneWriters::Fence fence = lanes_.Published();
    // Asking the driver also ends the wait if a kernel of this process has broken its streams.
    // Another thread may have published a call whose flags it has yet to enqueue.
    const Clock::time_point deadline = Clock::now() + 1s;
    for (bool more = true; more && !lanes_.Finished(fence);
         more = more && Clock::now() < deadline) {
      const ContextScope scope(lanes_.context());
      more = Driver().cuCtxSynchronize() == CUDA_SUCCESS;
    }
    closing_ = true;
    shutdown(control_socket_, SHUT_RDWR);
    tidier_ = {};
    watcher_ = {};
  });
}

}  // namespace outboard::native
