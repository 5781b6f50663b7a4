#include "client/native/frameworks/xla_handler.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <list>
#include <numeric>
#include <string>

#include "client/native/frameworks/gpu_memory.h"
#include "client/native/frameworks/gpu_of.h"
#include "client/native/frameworks/plans.h"
#include "client/native/status.h"

namespace outboard::native {
namespace {

constexpr std::string_view kTarget = "outboard_call_v1";
// The most that XLA's allocator promises, and what the kernels need.
constexpr size_t kScratchAlignment = 16;

template <class... Parts>
Error Malformed(const Parts&... problem) {
  return {Code::kInvalidArgument, Text(kTarget, " ", problem...)};
}

// A newer XLA says for itself, as a handler is registered, whether it still speaks our version.
void CheckKnown(const xla::Api& api) {
  if (api.version.major != xla::kMajorVersion || api.version.minor < xla::kOldestMinorVersion ||
      api.header.size < sizeof(xla::Api)) {
    throw Error(Code::kFailedPrecondition,
                Text("Outboard does not know version ", api.version.major, ".", api.version.minor,
                     " of XLA's interface"));
  }
}

void Drop(const xla::Api& api, xla::Failure* failure) {
  xla::DropFailure drop{.failure = failure};
  if (failure != nullptr) api.drop_failure(&drop);
}

void Check(const xla::Api& api, xla::Failure* failure, Code code, std::string_view action) {
  if (failure == nullptr) return;
  xla::FailureDetails details{.failure = failure};
  api.failure_details(&details);
  const std::string message = Text(action, ": ", details.message);
  Drop(api, failure);
  throw Error(code, message);
}

// GPU memory from XLA, which hands it out again only to later work on the call's stream.
class Scratch {
 public:
  Scratch(const xla::CallFrame& frame, size_t bytes) : frame_(frame), bytes_(bytes) {
    if (bytes == 0) return;
    xla::Allocate request{.context = frame.context, .bytes = bytes, .alignment = kScratchAlignment};
    Check(*frame.api, frame.api->allocate(&request), Code::kResourceExhausted,
          "allocating the workspace");
    data_ = request.data;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    xla::Free request{.context = frame_.context, .bytes = bytes_, .data = data_};
    if (data_ != nullptr) Drop(*frame_.api, frame_.api->free(&request));
  }

  uint64_t address() const { return std::bit_cast<uint64_t>(data_); }

 private:
  const xla::CallFrame& frame_;
  size_t bytes_;
  void* data_ = nullptr;
};

struct Request {
  std::string_view description;
  int64_t loop_axes = 0;
};

Request RequestOf(const xla::Attributes& attributes) {
  Request request;
  for (int64_t i = 0; i < attributes.count; ++i) {
    const std::string_view name = attributes.names[i]->text();
    const auto* scalar = static_cast<const xla::Scalar*>(attributes.values[i]);
    if (name == "description" && attributes.kinds[i] == xla::AttributeKind::kString) {
      request.description = static_cast<const xla::Bytes*>(attributes.values[i])->text();
    } else if (name == "loop_axes" && attributes.kinds[i] == xla::AttributeKind::kScalar &&
               scalar->type == xla::Type::kInt64) {
      request.loop_axes = *static_cast<const int64_t*>(scalar->value);
    } else {
      throw Malformed("does not know the attribute ", Printable(name), "; upgrade Outboard");
    }
  }
  if (request.description.empty()) throw Malformed("has no description");
  return request;
}

DType DTypeOf(xla::Type type) {
  using enum xla::Type;
  // In the order of DType.
  static constexpr std::array kTypes = {kFloat16, kBFloat16, kFloat32, kFloat64, kInt32,
                                        kUint8,   kInt64,    kBool,    kInt8,    kInt16,
                                        kUint16,  kUint32,   kUint64};
  static_assert(kTypes.size() == kTypeNames.size());
  const auto index = std::ranges::find(kTypes, type) - kTypes.begin();
  if (index == std::ssize(kTypes))
    throw Malformed("cannot take XLA's element type ", static_cast<int>(type));
  return static_cast<DType>(index);
}

int64_t Product(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

// The inputs and then the results. The shapes are those that one turn of the loop sees.
class Tensors {
 public:
  Tensors(const xla::CallFrame& frame, int64_t loop_axes) : frame_(frame), loop_axes_(loop_axes) {
    if (frame.inputs.count == 0 || frame.results.count == 0) throw Malformed("lacks tensors");
    tensors_.reserve(frame.inputs.count + frame.results.count);
    starts_.reserve(tensors_.capacity());
    for (const xla::Operands* side : {&frame.inputs, &frame.results}) {
      for (int64_t i = 0; i < side->count; ++i) {
        if (side->kinds[i] != xla::OperandKind::kBuffer) throw Malformed("takes only arrays");
        Add(*side->buffers[i]);
      }
    }
    CheckLoop();
  }

  size_t size() const { return tensors_.size(); }
  std::span<const DenseTensor> inputs() const {
    return std::span(tensors_).first(frame_.inputs.count);
  }
  std::span<const DenseTensor> results() const {
    return std::span(tensors_).last(frame_.results.count);
  }
  int64_t turns() const { return Product(loop()); }

  // Null if no result has elements.
  const void* AnyResult() const {
    for (size_t i = inputs().size(); i < size() && turns() > 0; ++i) {
      if (tensors_[i].bytes() > 0) return BufferOf(i).data;
    }
    return nullptr;
  }

  // Of all the turns together.
  int64_t WholeBytesOf(size_t tensor) const {
    return Product(std::span(BufferOf(tensor).shape, loop_axes_)) * tensors_[tensor].bytes();
  }

  void Move(size_t tensor, uint64_t copy) { starts_[tensor] = copy; }

  uint64_t AddressOf(size_t tensor, int64_t turn) const {
    const xla::Buffer& buffer = BufferOf(tensor);
    uint64_t address = starts_[tensor];
    int64_t stride = tensors_[tensor].bytes();
    for (int64_t axis = loop_axes_; axis-- > 0; turn /= loop()[axis]) {
      if (buffer.shape[axis] > 1) address += turn % loop()[axis] * stride;
      stride *= buffer.shape[axis];
    }
    return address;
  }

 private:
  std::span<const int64_t> loop() const {
    return {frame_.results.buffers[0]->shape, static_cast<size_t>(loop_axes_)};
  }

  const xla::Buffer& BufferOf(size_t tensor) const {
    return tensor < inputs().size() ? *frame_.inputs.buffers[tensor]
                                    : *frame_.results.buffers[tensor - inputs().size()];
  }

  void Add(const xla::Buffer& buffer) {
    if (buffer.header.size < sizeof(xla::Buffer)) throw Malformed("cannot read XLA's arrays");
    if (loop_axes_ < 0 || loop_axes_ > buffer.rank) throw Malformed("lacks the axes of its loop");
    const std::span shape(buffer.shape, buffer.rank);
    tensors_.push_back({DTypeOf(buffer.type), shape.subspan(loop_axes_)});
    starts_.push_back(std::bit_cast<uint64_t>(buffer.data));
  }

  void CheckLoop() const {
    for (int64_t axis = 0; axis < loop_axes_; ++axis) {
      for (size_t i = 0; i < size(); ++i) {
        const int64_t members = BufferOf(i).shape[axis];
        const bool shared = members == 1 && i < inputs().size();
        if (members != loop()[axis] && !shared) {
          throw Malformed("has tensors that differ in the axes of its loop");
        }
      }
    }
  }

  const xla::CallFrame& frame_;
  int64_t loop_axes_;
  std::vector<DenseTensor> tensors_;
  std::vector<uint64_t> starts_;
};

// The program may have been compiled beside a server whose operator of this name was another.
void CheckResults(std::span<const DenseTensor> results, const DensePlan& plan) {
  const auto agree = [](const DenseTensor& result, const TensorSpec& output) {
    return result.dtype == output.dtype && std::ranges::equal(result.shape, output.shape);
  };
  if (!std::ranges::equal(results, plan.outputs(), agree)) {
    throw Error(Code::kFailedPrecondition,
                "this program was compiled for an Outboard operator whose results had other shapes "
                "or types; trace it again");
  }
}

void* StreamOf(const xla::CallFrame& frame) {
  xla::GetStream request{.context = frame.context};
  Check(*frame.api, frame.api->get_stream(&request), Code::kInternal, "finding XLA's stream");
  return request.stream;
}

// XLA keeps constants, such as most filters, in its CUDA modules, which no server can map. So they
// are copied to memory from XLA's allocator. Returns a bit for each input that was.
uint64_t StageConstants(const xla::CallFrame& frame, int gpu, void* stream, Tensors& tensors,
                        std::list<Scratch>& copies) {
  // With some allocators nothing can be shared, and then Python stages it all.
  if (!IsShareable(gpu, std::bit_cast<uint64_t>(tensors.AnyResult()))) return 0;
  uint64_t staged = 0;
  for (size_t i = 0; i < tensors.inputs().size(); ++i) {
    const int64_t bytes = tensors.WholeBytesOf(i);
    if (bytes == 0 || IsShareable(gpu, tensors.AddressOf(i, 0))) continue;
    const uint64_t copy = copies.emplace_back(frame, bytes).address();
    CopyOnGpu(gpu, stream, copy, tensors.AddressOf(i, 0), bytes);
    tensors.Move(i, copy);
    staged |= uint64_t{1} << i;
  }
  return staged;
}

void Execute(const xla::CallFrame& frame, bool on_gpu) {
  CheckKnown(*frame.api);
  if (frame.header.size < sizeof(xla::CallFrame) || frame.stage != xla::Stage::kExecute) {
    throw Malformed("cannot read XLA's call");
  }
  const Request request = RequestOf(frame.attributes);
  Tensors tensors(frame, request.loop_axes);
  const void* result = tensors.AnyResult();
  if (result == nullptr) return;
  const int gpu = on_gpu ? GpuOf(result) : kHost;
  const auto plan = FindPlan(request.description, tensors.inputs(), gpu);
  CheckResults(tensors.results(), *plan);
  void* stream = on_gpu ? StreamOf(frame) : nullptr;
  const Scratch workspace(frame, plan->workspace_bytes());
  std::vector<uint64_t> addresses(tensors.size() + 1, workspace.address());
  const auto addresses_in = [&](int64_t turn) {
    for (size_t i = 0; i < tensors.size(); ++i) addresses[i] = tensors.AddressOf(i, turn);
    return std::span(addresses);
  };
  std::list<Scratch> copies;
  const bool started = on_gpu && plan->TryRun(stream, addresses_in(0));
  const bool may_stage = on_gpu && !started && plan->is_native();
  const uint64_t staged = may_stage ? StageConstants(frame, gpu, stream, tensors, copies) : 0;
  for (int64_t turn = started ? 1 : 0; turn < tensors.turns(); ++turn) {
    plan->Run(stream, addresses_in(turn), staged);
  }
}

// An old XLA takes only its own version, and may not say which that is.
void Describe(const xla::Api* api, xla::Metadata& metadata) {
  const int minor = api == nullptr ? xla::kOldestMinorVersion : api->version.minor;
  metadata.version = {{sizeof(xla::Version)},
                      xla::kMajorVersion,
                      std::clamp(minor, xla::kOldestMinorVersion, xla::kNewestMinorVersion)};
  // Not for command buffers: a replay would neither tell the server, nor follow a new connection.
  metadata.traits = 0;
}

xla::Failure* Handle(const xla::CallFrame& frame, bool on_gpu) {
  xla::Extension* extension = frame.header.extension;
  if (extension != nullptr && extension->kind == xla::ExtensionKind::kMetadata) {
    Describe(frame.api, *reinterpret_cast<xla::MetadataExtension*>(extension)->metadata);
    return nullptr;
  }
  const int status = StatusOf([&] { Execute(frame, on_gpu); });
  if (status == 0) return nullptr;
  xla::NewFailure failure{.message = latest_error.what(), .code = status};
  return frame.api->new_failure(&failure);
}

void Register(const xla::Api& api, std::string_view platform, xla::Handler* handler) {
  xla::Registration registration{
      .name = xla::Bytes::Of(kTarget), .platform = xla::Bytes::Of(platform), .execute = handler};
  Check(api, api.register_handler(&registration), Code::kFailedPrecondition,
        "registering with XLA");
}

}  // namespace
}  // namespace outboard::native

using namespace outboard::native;

xla::Failure* outboard_xla_on_host(xla::CallFrame* frame) { return Handle(*frame, false); }

xla::Failure* outboard_xla_on_gpu(xla::CallFrame* frame) { return Handle(*frame, true); }

int outboard_xla_register(const xla::Api* api) {
  return StatusOf([&] {
    CheckKnown(*api);
    Register(*api, "Host", outboard_xla_on_host);
    Register(*api, "CUDA", outboard_xla_on_gpu);
  });
}
