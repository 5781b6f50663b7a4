#include <absl/synchronization/mutex.h>

#include "kernels/core/cuda_check.h"
#include "server/execution/device.h"
#include "server/execution/session.h"
#include "server/execution/slices.h"
#include "server/execution/stopwatch.h"

namespace outboard::server {
namespace {

class CudaDevice final : public Device {
 public:
  CudaDevice(int gpu, ThreadPool& pool, Metrics& metrics)
      : gpu_(gpu), pool_(pool), metrics_(metrics) {
    cudaDeviceProp properties = {};
    CheckCuda(cudaGetDeviceProperties(&properties, gpu), Text("opening cuda:", gpu));
    info_ = {Text("cuda:", gpu), properties.name, gpu,
             std::string(properties.uuid.bytes, sizeof properties.uuid.bytes)};
    Select();
    CheckKernelsRunHere();
    int mps = 0;
    cudaDeviceGetAttribute(&mps, cudaDevAttrMpsEnabled, gpu);
    info_.mps = mps != 0;
    // Mapping memory takes milliseconds, so calls reuse it until Trim.
    uint64_t keep = UINT64_MAX;
    CheckCuda(cudaDeviceGetDefaultMemPool(&memory_, gpu), "opening the memory pool");
    CheckCuda(cudaMemPoolSetAttribute(memory_, cudaMemPoolAttrReleaseThreshold, &keep),
              "configuring the memory pool");
  }

  const DeviceInfo& info() const override { return info_; }

  std::unique_ptr<Region> AllocateResident(uint64_t size) override {
    Select();
    void* base = nullptr;
    CheckCuda(cudaMalloc(&base, size), Text("allocating ", size, " bytes"));
    const std::shared_ptr<std::byte> memory(static_cast<std::byte*>(base),
                                            [gpu = gpu_](std::byte* start) {
                                              cudaSetDevice(gpu);
                                              cudaFree(start);
                                            });
    const auto stream = BorrowStream();
    CheckCuda(cudaMemsetAsync(base, 0, size, stream.get()), "clearing memory");
    CheckCuda(cudaStreamSynchronize(stream.get()), "clearing memory");
    return std::make_unique<Region>(memory, size, Region::Traits{.on_gpu = true, .resident = true});
  }

  void Trim() override {
    cudaMemPoolTrimTo(memory_, 0);
    ReportMemory();
  }

 private:
  // Some work with all its memory.
  struct Part {
    Part(Work& work, int gpu, cudaStream_t stream, ThreadPool& pool)
        : stream(stream),
          session(work, gpu, stream, pool),
          bound(work, session.views()),
          workspace(session.Allocate(bound.workspace_bytes())) {}

    void Enqueue() const { bound.Run(workspace, stream); }

    cudaStream_t stream;
    Session session;
    BoundWork bound;
    std::byte* workspace;
  };

  std::vector<double> Execute(Work& work) override {
    Select();
    if (Slices slices(work); !slices.all().empty()) {
      ExecuteOverlapped(slices.all(), work.traffic);
      return {};
    }
    const auto stream = BorrowStream();
    Part part(work, gpu_, stream.get(), pool_);
    std::byte* flush = part.session.Allocate(work.timed_runs > 0 ? kCacheFlushBytes : 0);
    ReportMemory();

    part.session.Upload();
    part.Enqueue();
    std::vector<double> seconds(work.timed_runs);
    for (double& time : seconds) time = TimeOnGpu([&] { part.Enqueue(); }, flush, stream.get());
    part.session.Download();
    part.session.Finish();
    return seconds;
  }

  void ExecuteOverlapped(std::vector<Work>& slices, Traffic& traffic) {
    const std::array streams = {BorrowStream(), BorrowStream(), BorrowStream()};
    std::list<Part> parts;
    for (Work& slice : slices) {
      parts.emplace_back(slice, gpu_, streams[parts.size() % streams.size()].get(), pool_);
      traffic.transferred_bytes += slice.traffic.transferred_bytes;
      traffic.rearranged_bytes += slice.traffic.rearranged_bytes;
    }
    ReportMemory();
    for (const Part& part : parts) {
      part.session.Upload();
      part.Enqueue();
      part.session.Download();
    }
    for (const Part& part : parts) part.session.Finish();
  }

  void Select() const { CheckCuda(cudaSetDevice(gpu_), "selecting the GPU"); }

  void ReportMemory() {
    uint64_t bytes = 0;
    cudaMemPoolGetAttribute(memory_, cudaMemPoolAttrReservedMemCurrent, &bytes);
    metrics_.gpu_bytes().Set(static_cast<double>(bytes));
  }

  // Each call in progress has a stream to itself.
  std::shared_ptr<CUstream_st> BorrowStream() {
    const absl::MutexLock lock(&mutex_);
    cudaStream_t stream = nullptr;
    if (idle_streams_.empty()) {
      CheckCuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    } else {
      stream = idle_streams_.back();
      idle_streams_.pop_back();
    }
    return {stream, [this](cudaStream_t returned) {
              const absl::MutexLock return_lock(&mutex_);
              idle_streams_.push_back(returned);
            }};
  }

  int gpu_;
  ThreadPool& pool_;
  Metrics& metrics_;
  DeviceInfo info_;
  cudaMemPool_t memory_ = nullptr;
  absl::Mutex mutex_;
  std::vector<cudaStream_t> idle_streams_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Device> OpenCuda(int gpu, ThreadPool& pool, Metrics& metrics) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) throw Error(Code::kUnavailable, "no NVIDIA driver is installed");
  return std::make_unique<CudaDevice>(gpu, pool, metrics);
}

}  // namespace outboard::server
