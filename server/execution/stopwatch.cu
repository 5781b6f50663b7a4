#include <memory>

#include "kernels/core/device.cuh"
#include "server/execution/stopwatch.h"

namespace outboard::server {
namespace {

constexpr int64_t kDelayCycles = 400'000;
constexpr int kThreads = 256;

__global__ void Delay(int64_t cycles) {
  const int64_t start = clock64();
  while (clock64() - start < cycles) {
  }
}

// Reading, unlike writing, leaves no dirty lines for the timed work to write back. The rare store
// keeps the compiler from dropping the load.
__global__ void ReadAll(uint4* packs) {
  constexpr unsigned kUnlikely = 0x9e3779b9;
  const uint4 pack = packs[GridIndex()];
  if ((pack.x ^ pack.y ^ pack.z ^ pack.w) == kUnlikely) packs[GridIndex()] = {};
}

using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

Event MakeEvent() {
  cudaEvent_t event = nullptr;
  CheckCuda(cudaEventCreate(&event), "creating an event");
  return {event, cudaEventDestroy};
}

}  // namespace

double TimeOnGpu(const std::function<void()>& enqueue, std::byte* flush, cudaStream_t stream) {
  const Event start = MakeEvent();
  const Event stop = MakeEvent();
  Launch(Delay, {1, 1}, stream, kDelayCycles);
  Launch(ReadAll, {kCacheFlushBytes / kPackBytes / kThreads, kThreads}, stream,
         reinterpret_cast<uint4*>(flush));
  CheckCuda(cudaEventRecord(start.get(), stream), "recording an event");
  enqueue();
  CheckCuda(cudaEventRecord(stop.get(), stream), "recording an event");
  CheckCuda(cudaEventSynchronize(stop.get()), "running the call");
  float milliseconds = 0;
  CheckCuda(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "reading the time");
  return milliseconds / 1000.0;
}

void CheckKernelsRunHere() {
  cudaFuncAttributes attributes;
  CheckCuda(cudaFuncGetAttributes(&attributes, Delay), "loading the kernels");
}

}  // namespace outboard::server
