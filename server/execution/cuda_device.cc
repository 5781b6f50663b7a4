#include <absl/synchronization/mutex.h>

#include "kernels/core/copy.h"
#include "kernels/core/cuda_check.h"
#include "server/execution/device.h"
#include "server/execution/stopwatch.h"
#include "server/memory/region.h"

namespace outboard::server {
namespace {

// One call's stream and GPU memory. Its end waits for the GPU.
class Session {
 public:
  explicit Session(cudaStream_t stream) : stream_(stream) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    for (void* memory : allocations_) cudaFreeAsync(memory, stream_);
    cudaStreamSynchronize(stream_);
  }

  cudaStream_t stream() const { return stream_; }

  std::byte* Allocate(int64_t bytes) {
    if (bytes == 0) return nullptr;
    void* memory = nullptr;
    CheckCuda(cudaMallocAsync(&memory, bytes, stream_), Text("allocating ", bytes, " bytes"));
    allocations_.push_back(memory);
    return static_cast<std::byte*>(memory);
  }

  void Transfer(const TensorView& from, const TensorView& to) const {
    CheckCuda(
        cudaMemcpyAsync(to.data, from.data, to.spec.extent_bytes(), cudaMemcpyDefault, stream_),
        "copying a tensor");
  }

  void Wait() const { CheckCuda(cudaStreamSynchronize(stream_), "running the call"); }

 private:
  cudaStream_t stream_;
  std::vector<void*> allocations_;
};

// A host tensor's twin on the GPU. One with gaps travels by way of a dense copy on the host.
struct Mirror {
  TensorView host, packed, gpu;
  std::shared_ptr<std::byte> packing;
};

Mirror MirrorOf(const TensorView& host, Session& session, Traffic& traffic) {
  Mirror mirror{host, host, {}, nullptr};
  if (host.spec.extent_bytes() > host.spec.elements() * SizeOf(host.spec.dtype)) {
    mirror.packed.spec = host.spec.Densified();
    mirror.packing = AllocateHost(mirror.packed.spec.extent_bytes());
    mirror.packed.data = mirror.packing.get();
    traffic.rearranged_bytes += mirror.packed.spec.extent_bytes();
  }
  mirror.gpu = {mirror.packed.spec, session.Allocate(mirror.packed.spec.extent_bytes())};
  traffic.transferred_bytes += mirror.packed.spec.extent_bytes();
  return mirror;
}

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
    // Mapping memory takes milliseconds, so calls reuse it until Trim.
    uint64_t keep = UINT64_MAX;
    CheckCuda(cudaDeviceGetDefaultMemPool(&memory_, gpu), "opening the memory pool");
    CheckCuda(cudaMemPoolSetAttribute(memory_, cudaMemPoolAttrReleaseThreshold, &keep),
              "configuring the memory pool");
  }

  const DeviceInfo& info() const override { return info_; }

  std::vector<double> Run(Work& work) override {
    Select();
    const auto stream = BorrowStream();
    std::vector<Mirror> inputs;
    std::vector<Mirror> outputs;
    Session session(stream.get());
    Operands operands = work.operands;
    for (auto [tensors, mirrors] :
         {std::pair{&operands.inputs, &inputs}, {&operands.outputs, &outputs}}) {
      for (auto& [name, view] : *tensors) {
        if (view.spec.elements() == 0 || work.on_gpu.contains(view.data)) continue;
        view = mirrors->emplace_back(MirrorOf(view, session, work.traffic)).gpu;
      }
    }
    const Call call(work.plan, operands);
    std::byte* workspace = session.Allocate(call.workspace_bytes());
    std::byte* flush = session.Allocate(work.timed_runs > 0 ? kCacheFlushBytes : 0);
    work.traffic.rearranged_bytes += call.rearranged_bytes();
    ReportMemory();

    for (const Mirror& input : inputs) {
      if (input.packing) Copy(input.host, input.packed, pool_);
      session.Transfer(input.packed, input.gpu);
    }
    const auto enqueue = [&] { call.Run(workspace, session.stream()); };
    enqueue();
    std::vector<double> seconds(work.timed_runs);
    for (double& time : seconds) time = TimeOnGpu(enqueue, flush, session.stream());
    for (const Mirror& output : outputs) session.Transfer(output.gpu, output.packed);
    session.Wait();
    for (const Mirror& output : outputs) {
      if (output.packing) Copy(output.packed, output.host, pool_);
    }
    return seconds;
  }

  void Trim() override {
    cudaMemPoolTrimTo(memory_, 0);
    ReportMemory();
  }

 private:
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
