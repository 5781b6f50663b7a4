// The part of outboard.h that reaches a server on this machine.

#include <cstring>
#include <ranges>

#include "client/native/embedded/python_signals.h"
#include "client/native/lane/memory_pressure.h"
#include "client/native/status.h"
#include "kernels/cuda/context.h"

using namespace outboard;
using namespace outboard::native;

struct OutboardHostLane : RingWriter {
  using RingWriter::RingWriter;
};

struct OutboardLink : std::shared_ptr<Link> {};

int outboard_ring_version() { return ring::kVersion; }

int outboard_ring_file(int* file) {
  return StatusOf([&] { *file = MakeRingFile(); });
}

int outboard_host_lane_new(int socket, int file, OutboardHostLane** lane) {
  return StatusOf([&] { *lane = new OutboardHostLane(socket, file); });
}

int outboard_host_lane_run(OutboardHostLane* lane, const uint64_t* words) {
  return StatusOf([&] {
    if (words != nullptr) {
      lane->Publish(words[0], words[1],
                    {reinterpret_cast<const ring::Place*>(words + 3), words[2]});
    }
    return lane->Await(kMillisecondsBetweenSignalChecks);
  });
}

void outboard_host_lane_free(OutboardHostLane* lane) { delete lane; }

int outboard_link_new(int socket, int file, OutboardLink** link) {
  return StatusOf([&] { *link = new OutboardLink{std::make_shared<Link>(socket, file)}; });
}

OutboardCall* outboard_link_call(OutboardLink* link, uint64_t id, const uint64_t* extents,
                                 uint32_t count) {
  return new ServedCall(*link, id, {extents, count});
}

OutboardCall* outboard_link_staged_call(OutboardLink* link, uint64_t id, const uint64_t* places,
                                        uint32_t inputs, uint32_t count, double timeout_seconds) {
  const auto* tensors = reinterpret_cast<const Staging::Tensor*>(places);
  return new StagedCall(*link, {.prepared = id,
                                .inputs = inputs,
                                .tensors = {tensors, tensors + count},
                                .timeout = std::chrono::duration<double>(timeout_seconds),
                                .check_signals = EndIfInterrupted});
}

int outboard_link_add_staging_lane(OutboardLink* link, int socket, int file, uint64_t region,
                                   void* block, uint64_t bytes) {
  return StatusOf([&] {
    (*link)->staging_lanes().Add(socket, file, region, {static_cast<std::byte*>(block), bytes});
  });
}

int outboard_link_drop_staging_lane(OutboardLink* link, uint64_t bytes) {
  return (*link)->staging_lanes().TakeUnfit(bytes).value_or(-1);
}

int outboard_link_wants_lane(OutboardLink* link, int gpu, void* stream, bool* wanted) {
  return StatusOf([&] {
    const ContextScope scope(PrimaryContext(gpu));
    GpuLaneWriters& lanes = (*link)->lanes();
    *wanted = !lanes.full() && lanes.Take(static_cast<CUstream>(stream)).lane() == nullptr;
  });
}

int outboard_link_add_gpu_lane(OutboardLink* link, int gpu, int socket, int file) {
  return StatusOf([&] {
    (*link)->lanes().Add(gpu, socket, file);
    EvictWhenOutOfMemory(*link);
  });
}

int outboard_link_locate(OutboardLink* link, uint64_t address, uint64_t bytes, uint64_t* found) {
  return StatusOf([&] {
    std::vector<Piece> pieces;
    if (!FindPieces(address, bytes, pieces)) {
      throw Error(Code::kFailedPrecondition, "the driver does not know this memory");
    }
    SharedPieces& shared = (*link)->pieces();
    const ReaderLock lock(shared.mutex());
    for (const Piece& piece : std::views::reverse(pieces)) {
      const std::optional<uint64_t> region = shared.RegionOf(piece);
      if (!region) {
        std::memcpy(found, &piece, sizeof piece);
        return false;
      }
      found[0] = *region;
      found[1] = address - piece.base;
    }
    return true;
  });
}

void outboard_link_remember(OutboardLink* link, uint64_t identity, uint64_t base, uint64_t region) {
  (*link)->pieces().Add(identity, base, region);
}

int outboard_link_sweep(OutboardLink* link) {
  return StatusOf([&] { (*link)->Sweep(); });
}

bool outboard_driver_reports_failures() { return DriverReportsFailures(); }

bool outboard_watch_pytorchs_allocator(bool expandable_segments) {
  return WatchPyTorchsAllocator(expandable_segments);
}

bool outboard_link_lost(OutboardLink* link) { return (*link)->lost(); }

void outboard_link_close(OutboardLink* link) { (*link)->Close(); }

void outboard_link_free(OutboardLink* link) { delete link; }
