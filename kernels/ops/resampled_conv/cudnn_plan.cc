#include "kernels/ops/resampled_conv/cudnn_plan.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>

#include "kernels/core/numeric.h"
#include "kernels/cuda/cuda_check.h"
#include "kernels/cuda/private_scratch.h"

namespace outboard::resampled_conv {
namespace {

using namespace cudnn;

constexpr int64_t kAlignment = 16, kMostEngines = 128;
constexpr size_t kPlansKept = 512, kEntrants = 10;
constexpr double kProductsWorthARace = 1 << 26;
// Beyond twice the tensors, which an engine may need to transpose them.
constexpr int64_t kSpareScratchBytes = 256 << 20;
// Room to copy misaligned tensors up to this size costs less than an engine of their own.
constexpr int64_t kMostCopiedBytes = 16 << 20;
constexpr int64_t kCopyAlignment = 256;
// Engines that took up to this many times as long as the fastest are timed again.
constexpr float kCloseRace = 2;
constexpr std::array<int64_t, 3> kTensorIds = {1, 2, 3};  // By Factor.

class BorrowedHandle {
 public:
  BorrowedHandle(int gpu, Purpose purpose) : entry_(EntryFor(gpu, purpose)), lock_(entry_.mutex) {
    if (entry_.handle == nullptr) Check(Library().create(&entry_.handle), "to start");
    handle_ = entry_.handle;
  }
  void* get() const { return handle_; }

 private:
  struct Entry {
    Mutex mutex;
    void* handle OUTBOARD_GUARDED_BY(mutex) = nullptr;
  };

  static Entry& EntryFor(int gpu, Purpose purpose) {
    static Mutex mutex;
    static std::map<std::pair<int, Purpose>, Entry> entries OUTBOARD_GUARDED_BY(mutex);
    const Lock lock(mutex);
    return entries[{gpu, purpose}];
  }

  Entry& entry_;
  Lock<Mutex> lock_;
  void* handle_;
};

int TypeOf(DType dtype) {
  return std::array{DATA_HALF, DATA_BFLOAT16, DATA_FLOAT, DATA_DOUBLE}[static_cast<int>(dtype)];
}

Descriptor TensorOf(const Correlation& correlation, Factor factor, int64_t alignment) {
  const TensorSpec layout = correlation.Layout(factor);
  return Descriptor(BACKEND_TENSOR_DESCRIPTOR)
      .Set(ATTR_TENSOR_DATA_TYPE, TYPE_DATA_TYPE, TypeOf(layout.dtype))
      .SetAll(ATTR_TENSOR_DIMENSIONS, TYPE_INT64, layout.shape)
      .SetAll(ATTR_TENSOR_STRIDES, TYPE_INT64, layout.strides)
      .Set(ATTR_TENSOR_UNIQUE_ID, TYPE_INT64, kTensorIds[factor])
      .Set(ATTR_TENSOR_BYTE_ALIGNMENT, TYPE_INT64, alignment)
      .Finalize();
}

// cuDNN tells the groups from the kernel's shape.
Descriptor ConvolutionOf(const Correlation& correlation) {
  const Dims padding = {correlation.pad_y, correlation.pad_x};
  return Descriptor(BACKEND_CONVOLUTION_DESCRIPTOR)
      .Set(ATTR_CONVOLUTION_COMP_TYPE, TYPE_DATA_TYPE, TypeOf(ComputeType(correlation.dtype)))
      .Set(ATTR_CONVOLUTION_CONV_MODE, TYPE_CONVOLUTION_MODE, CROSS_CORRELATION)
      .Set(ATTR_CONVOLUTION_SPATIAL_DIMS, TYPE_INT64, int64_t{2})
      .SetAll(ATTR_CONVOLUTION_PRE_PADDINGS, TYPE_INT64, padding)
      .SetAll(ATTR_CONVOLUTION_POST_PADDINGS, TYPE_INT64, padding)
      .SetAll(ATTR_CONVOLUTION_DILATIONS, TYPE_INT64, Dims{1, 1})
      .SetAll(ATTR_CONVOLUTION_FILTER_STRIDES, TYPE_INT64, Dims(2, correlation.stride))
      .Finalize();
}

struct Operation {
  int kind, alpha, beta, convolution;
  std::array<int, 3> tensors;  // By Factor.
};

// By the Factor that is the result.
constexpr std::array<Operation, 3> kOperations = {{
    {BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     {ATTR_OPERATION_CONVOLUTION_FORWARD_Y, ATTR_OPERATION_CONVOLUTION_FORWARD_X,
      ATTR_OPERATION_CONVOLUTION_FORWARD_W}},
    {BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     {ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
      ATTR_OPERATION_CONVOLUTION_BWD_DATA_W}},
    {BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     {ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
      ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW}},
}};

Descriptor OperationOf(const Correlation& correlation, int64_t alignment) {
  const Operation& names = kOperations[correlation.result];
  Descriptor operation(names.kind);
  for (const Factor factor : {kNarrow, kWide, kKernel})
    operation.Link(names.tensors[factor], TensorOf(correlation, factor, alignment));
  operation.Link(names.convolution, ConvolutionOf(correlation));
  if (correlation.dtype == DType::kFloat64) {
    operation.Set(names.alpha, TYPE_DOUBLE, 1.0).Set(names.beta, TYPE_DOUBLE, 0.0);
  } else {
    operation.Set(names.alpha, TYPE_FLOAT, 1.0F).Set(names.beta, TYPE_FLOAT, 0.0F);
  }
  return operation.Finalize();
}

bool IsExactEnough(const Descriptor& configuration, const Correlation& correlation) {
  const Descriptor engine =
      configuration.Parts(ATTR_ENGINECFG_ENGINE, BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  std::array<int, 32> notes = {};
  const int64_t count =
      engine.Get(ATTR_ENGINE_NUMERICAL_NOTE, TYPE_NUMERICAL_NOTE, std::ssize(notes), notes.data());
  return std::none_of(notes.begin(), notes.begin() + count, [&](int note) {
    return note == NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           (note == NUMERICAL_NOTE_NONDETERMINISTIC && correlation.deterministic) ||
           (note == NUMERICAL_NOTE_TENSOR_CORE && correlation.dtype == DType::kFloat32 &&
            !correlation.allow_tf32);
  });
}

int64_t ScratchLimit(const Correlation& correlation) {
  int64_t bytes = kSpareScratchBytes;
  for (const Factor factor : {kNarrow, kWide, kKernel})
    bytes += 2 * correlation.Layout(factor).extent_bytes();
  return bytes;
}

bool IsAligned(const std::byte* data) {
  return reinterpret_cast<uintptr_t>(data) % kAlignment == 0;
}

int64_t BytesForCopies(const Correlation& correlation) {
  int64_t bytes = 0;
  for (const Factor factor : {kNarrow, kWide, kKernel})
    bytes += RoundUp(correlation.Layout(factor).extent_bytes(), kCopyAlignment);
  return bytes;
}

// Engines round differently, so a race's result varies from process to process.
size_t EntrantsFor(const Correlation& correlation) {
  const double products = static_cast<double>(correlation.Layout(kNarrow).elements()) *
                          static_cast<double>(correlation.Layout(kKernel).elements()) /
                          static_cast<double>(correlation.shapes[kKernel][0]);
  return correlation.deterministic || products < kProductsWorthARace ? 1 : kEntrants;
}

}  // namespace

std::shared_ptr<const CudnnPlan> CudnnPlan::For(const Correlation& correlation) {
  Library();
  int gpu = 0;
  if (const cudaError_t result = cudaGetDevice(&gpu); result != cudaSuccess) {
    throw Error(Code::kFailedPrecondition, Text("cuDNN needs a GPU: ", cudaGetErrorString(result)));
  }
  static Mutex mutex;
  // Never destroyed: cuDNN may be gone by then.
  static auto& recent OUTBOARD_GUARDED_BY(mutex) =
      *new std::deque<std::shared_ptr<const CudnnPlan>>();
  const Lock lock(mutex);
  for (const auto& plan : recent) {
    if (plan->gpu_ == gpu && plan->correlation_ == correlation) return plan;
  }
  if (recent.size() == kPlansKept) recent.pop_front();
  return recent.emplace_back(std::make_shared<CudnnPlan>(correlation, gpu));
}

CudnnPlan::CudnnPlan(Correlation correlation, int gpu)
    : correlation_(std::move(correlation)),
      gpu_(gpu),
      aligned_(Entrants()),
      race_(aligned_.size()) {
  // Making it allocates, which a launch must not.
  const BorrowedHandle made(gpu, kLaunching);
}

int64_t CudnnPlan::workspace_bytes() const {
  if (!WorkspacesAreTrusted()) return 0;
  return std::ranges::max(aligned_, {}, &Engine::scratch_bytes).scratch_bytes;
}

std::vector<CudnnPlan::Engine> CudnnPlan::Entrants() const {
  const size_t most = EntrantsFor(correlation_);
  std::vector<Engine> engines = Shortlist(most, kAlignment, ScratchLimit(correlation_));
  if (most == 1) return engines;
  if (const auto split = SplitCorrelation::For(correlation_))
    engines.push_back({*split, split->scratch_bytes()});
  return engines;
}

std::vector<CudnnPlan::Engine> CudnnPlan::Shortlist(size_t most, int64_t alignment,
                                                    int64_t most_scratch_bytes) const {
  std::vector<Engine> engines;
  const BorrowedHandle handle(gpu_, kPlanning);
  Descriptor graph(BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.Link(ATTR_OPERATIONGRAPH_OPS, OperationOf(correlation_, alignment))
      .Set(ATTR_OPERATIONGRAPH_HANDLE, TYPE_HANDLE, handle.get())
      .Finalize();
  for (const int mode : {HEUR_MODE_INSTANT, HEUR_MODE_FALLBACK}) {
    Descriptor ranking(BACKEND_ENGINEHEUR_DESCRIPTOR);
    ranking.Link(ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .Set(ATTR_ENGINEHEUR_MODE, TYPE_HEUR_MODE, mode);
    if (!ranking.TryToFinalize()) continue;
    for (const Descriptor& configuration :
         ranking.Parts(ATTR_ENGINEHEUR_RESULTS, BACKEND_ENGINECFG_DESCRIPTOR, kMostEngines)) {
      if (!IsExactEnough(configuration, correlation_)) continue;
      Descriptor plan(BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.Link(ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
          .Set(ATTR_EXECUTION_PLAN_HANDLE, TYPE_HANDLE, handle.get());
      if (!plan.TryToFinalize()) continue;
      int64_t scratch_bytes = 0;
      plan.Get(ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, TYPE_INT64, 1, &scratch_bytes);
      if (scratch_bytes <= most_scratch_bytes) engines.push_back({plan, scratch_bytes});
      if (engines.size() == most) return engines;
    }
  }
  if (!engines.empty()) return engines;
  throw OutOfRange("x", "cuDNN has no engine for ", correlation_.dtype, " ",
                   ToString(correlation_.shapes[kWide]),
                   " on this GPU; split the batch or use float32");
}

void CudnnPlan::Run(const Factors& factors, std::byte* workspace, cudaStream_t stream) const {
  if (!WorkspacesAreTrusted()) return RunChoice(factors, stream);
  if (std::ranges::all_of(factors, IsAligned)) {
    return race_.Run([&](size_t entrant) { Launch(aligned_[entrant], factors, workspace, stream); },
                     stream);
  }
  const Lock lock(choosing_);
  if (unaligned_.empty()) unaligned_ = Shortlist(1, SizeOf(correlation_.dtype), workspace_bytes());
  Launch(unaligned_.front(), factors, workspace, stream);
}

void CudnnPlan::Launch(const Engine& engine, const Factors& factors, std::byte* scratch,
                       cudaStream_t stream, Purpose purpose) const {
  if (const auto* split = std::get_if<SplitCorrelation>(&engine.plan))
    return split->Run(factors, scratch, stream);
  Descriptor pointers(BACKEND_VARIANT_PACK_DESCRIPTOR);
  pointers.SetAll(ATTR_VARIANT_PACK_DATA_POINTERS, TYPE_VOID_PTR, factors)
      .SetAll(ATTR_VARIANT_PACK_UNIQUE_IDS, TYPE_INT64, kTensorIds)
      .Set(ATTR_VARIANT_PACK_WORKSPACE, TYPE_VOID_PTR, engine.scratch_bytes > 0 ? scratch : nullptr)
      .Finalize();
  const BorrowedHandle handle(gpu_, purpose);
  Check(Library().set_stream(handle.get(), stream), "choosing a stream");
  Check(Library().execute(handle.get(), std::get<Descriptor>(engine.plan).get(), pointers.get()),
        "launching a convolution");
}

int64_t CudnnPlan::WarmUp() const {
  const Lock lock(choosing_);
  if (choice_) return choice_->scratch_bytes;
  Rehearsal rehearsal(correlation_);
  const Engine aligned = Fastest(rehearsal);
  // A handle may set things up at its first use of an engine.
  rehearsal.Run(ActOf(aligned, kLaunching));
  const std::optional<Engine> unaligned = ForMisalignedTensors(rehearsal, aligned);
  const int64_t scratch_bytes = unaligned
                                    ? std::max(aligned.scratch_bytes, unaligned->scratch_bytes)
                                    : BytesForCopies(correlation_) + aligned.scratch_bytes;
  choice_ = std::make_unique<Choice>(Choice{aligned, unaligned, scratch_bytes});
  chosen_ = choice_.get();
  return scratch_bytes;
}

Rehearsal::Act CudnnPlan::ActOf(const Engine& engine, Purpose purpose) const {
  return {engine.scratch_bytes,
          [this, engine, purpose](const Factors& factors, std::byte* scratch, cudaStream_t stream) {
            Launch(engine, factors, scratch, stream, purpose);
          }};
}

CudnnPlan::Engine CudnnPlan::Fastest(Rehearsal& rehearsal) const {
  std::vector<float> times(aligned_.size(), INFINITY);
  for (size_t entrant = 0; entrant < times.size(); ++entrant) {
    try {
      times[entrant] = rehearsal.Milliseconds(ActOf(aligned_[entrant], kRehearsing));
    } catch (const Error&) {
      // One that needs more memory than is free drops out, unless it was the last hope.
      if (entrant + 1 == times.size() && std::ranges::min(times) == INFINITY) throw;
    }
  }
  // In a second round, so that a burst of other work on the GPU does not decide.
  const float close = kCloseRace * std::ranges::min(times);
  for (size_t entrant = 0; entrant < times.size() && times.size() > 1; ++entrant) {
    if (times[entrant] > close) continue;
    try {
      times[entrant] =
          std::min(times[entrant], rehearsal.Milliseconds(ActOf(aligned_[entrant], kRehearsing)));
    } catch (const Error& error) {
      if (error.code() != Code::kResourceExhausted) throw;
    }
  }
  return aligned_[std::ranges::min_element(times) - times.begin()];
}

// A call's addresses are known only at its launch, when it is too late to look for this engine.
// It is not run: on a large layer it takes up to seconds, and most processes never need it.
std::optional<CudnnPlan::Engine> CudnnPlan::ForMisalignedTensors(Rehearsal& rehearsal,
                                                                 const Engine& aligned) const {
  if (std::holds_alternative<SplitCorrelation>(aligned.plan)) return aligned;
  if (BytesForCopies(correlation_) <= kMostCopiedBytes) return std::nullopt;
  const auto element = static_cast<int>(SizeOf(correlation_.dtype));
  // Its scratch is held for a rare case, so one that needs little comes first.
  for (const int64_t spare : {kMostCopiedBytes, BytesForCopies(correlation_)}) {
    try {
      Engine engine = Shortlist(1, element, aligned.scratch_bytes + spare).front();
      rehearsal.Load(ActOf(engine, kRehearsing), element);
      return engine;
    } catch (const Error& error) {
      if (error.code() == Code::kResourceExhausted) throw;
    }
  }
  return std::nullopt;
}

void CudnnPlan::RunChoice(const Factors& factors, cudaStream_t stream) const {
  const Choice* choice = chosen_;
  if (choice == nullptr) throw Error(Code::kInternal, "a convolution was not warmed up");
  const bool is_aligned = std::ranges::all_of(factors, IsAligned);
  if (!is_aligned && !choice->unaligned) {
    return UsePrivateScratch(choice->scratch_bytes, stream, [&](std::byte* scratch) {
      LaunchOnCopies(choice->aligned, factors, scratch, stream);
    });
  }
  const Engine& engine = is_aligned ? choice->aligned : *choice->unaligned;
  UsePrivateScratch(engine.scratch_bytes, stream,
                    [&](std::byte* scratch) { Launch(engine, factors, scratch, stream); });
}

// The scratch starts with a place for each factor, and the engine has the rest.
void CudnnPlan::LaunchOnCopies(const Engine& engine, const Factors& factors, std::byte* scratch,
                               cudaStream_t stream) const {
  const auto bytes_of = [&](Factor factor) { return correlation_.Layout(factor).extent_bytes(); };
  const auto copy = [&](Factor factor, const Factors& from, const Factors& to) {
    if (from[factor] == to[factor]) return;
    CheckCuda(
        cudaMemcpyAsync(to[factor], from[factor], bytes_of(factor), cudaMemcpyDefault, stream),
        "copying a misaligned tensor");
  };
  Factors used = factors;
  for (const Factor factor : {kNarrow, kWide, kKernel}) {
    if (!IsAligned(factors[factor])) used[factor] = scratch;
    if (factor != correlation_.result) copy(factor, factors, used);
    scratch += RoundUp(bytes_of(factor), kCopyAlignment);
  }
  Launch(engine, used, scratch, stream);
  copy(correlation_.result, used, factors);
}

}  // namespace outboard::resampled_conv
