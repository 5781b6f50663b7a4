#include "client/native/lane/gpu_lane_writer.h"

#include <array>
#include <thread>

#include "kernels/cuda/context.h"

namespace outboard::native {

GpuLaneWriter::GpuLaneWriter(CUcontext context, int socket, int file)
    : writer_(socket, file), context_(context) {
  const ContextScope scope(context_);
  void* ring = &writer_.header();
  CheckDriver(Driver().cuMemHostRegister(ring, offsetof(ring::Header, server_asleep),
                                         CU_MEMHOSTREGISTER_DEVICEMAP),
              "pinning a lane's flags");
  Driver().cuMemHostGetDevicePointer(&ring_on_gpu_, ring, 0);
}

GpuLaneWriter::~GpuLaneWriter() {
  const ContextScope scope(context_);
  // A stream may not yet have seen its last call finish.
  Driver().cuCtxSynchronize();
  Driver().cuMemHostUnregister(&writer_.header());
}

// No kernel may do the waiting. docs/architecture.md says why, under "The hand-off".
void GpuLaneWriter::Enqueue(CUstream stream, uint32_t call) {
  std::array<CUstreamBatchMemOpParams, 2> operations = {};
  auto& raise = operations[0].writeValue;
  raise.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
  raise.address = ring_on_gpu_ + offsetof(ring::Header, ready);
  raise.value = call;
  auto& wait = operations[1].waitValue;
  wait.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
  wait.address = ring_on_gpu_ + offsetof(ring::Header, done);
  wait.value = call;
  wait.flags = CU_STREAM_WAIT_VALUE_GEQ;
  try {
    CheckDriver(Driver().cuStreamBatchMemOp(stream, operations.size(), operations.data(), 0),
                "ordering a call on its stream");
  } catch (const Error&) {
    // A later call's flag would start this one, on memory that the caller has by then reused.
    writer_.Close();
    throw;
  }
}

GpuLaneWriters::Turn::Turn(GpuLaneWriter* lane) : lane_(lane) {
  if (lane_ == nullptr) return;
  lane_->turn_.lock();
  while (lane_->writer_.Full()) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

GpuLaneWriters::Turn::~Turn() {
  if (lane_ == nullptr) return;
  lane_->turn_.unlock();
  --lane_->users_;
}

void GpuLaneWriters::Add(int gpu, int socket, int file) {
  CUcontext context = PrimaryContext(gpu);
  auto lane = std::make_unique<GpuLaneWriter>(context, socket, file);
  const Lock lock(mutex_);
  if (full()) return;
  context_ = context;
  lanes_[count_] = std::move(lane);
  ++count_;
}

GpuLaneWriters::Turn GpuLaneWriters::Take(CUstream stream) {
  // Unlike a handle, the id tells apart each thread's own stream, and is never used again.
  unsigned long long id = 0;
  CheckDriver(Driver().cuStreamGetId(stream, &id), "identifying the stream");
  GpuLaneWriter* chosen = nullptr;
  {
    const Lock lock(mutex_);
    std::optional<size_t> index;
    for (size_t i = 0; i < count_; ++i) {
      if (streams_[i] == id) {
        index = i;
        break;
      }
      if (!index && lanes_[i]->users_ == 0 && lanes_[i]->writer_.Drained()) index = i;
    }
    if (index) {
      streams_[*index] = id;
      chosen = lanes_[*index].get();
      ++chosen->users_;
    }
  }
  return Turn(chosen);
}

GpuLaneWriters::Fence GpuLaneWriters::Published() const {
  Fence fence;
  for (const auto& lane : all()) fence.push_back(lane->writer_.published());
  return fence;
}

bool GpuLaneWriters::Finished(const Fence& fence) const {
  for (size_t i = 0; i < fence.size(); ++i) {
    if (!lanes_[i]->writer_.Finished(fence[i])) return false;
  }
  return true;
}

}  // namespace outboard::native
