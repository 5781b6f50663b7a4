#include "client/native/frameworks/tensorflow_call.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "client/native/frameworks/hidden_stream.h"

namespace outboard::native::tensorflow {
namespace {

// In the order of DType.
constexpr std::array kTypes = {Type::kFloat16, Type::kBFloat16, Type::kFloat32, Type::kFloat64,
                               Type::kInt32,   Type::kUint8,    Type::kInt64,   Type::kBool,
                               Type::kInt8,    Type::kInt16,    Type::kUint16,  Type::kUint32,
                               Type::kUint64};
static_assert(kTypes.size() == kTypeNames.size());

Error Malformed(std::string_view problem) {
  return {Code::kInvalidArgument,
          Text("this OutboardCall ", problem, "; make it with outboard.tensorflow")};
}

std::string ReadText(Construction* node, const char* name, Status* status) {
  int32_t count = 0;
  int32_t bytes = 0;
  Api().OpKernelConstruction_GetAttrSize(node, name, &count, &bytes, status);
  Check(status);
  std::string text(bytes, '\0');
  Api().OpKernelConstruction_GetAttrString(node, name, text.data(), text.size(), status);
  Check(status);
  return text;
}

std::vector<std::string> ReadTexts(Construction* node, const char* name, Status* status) {
  int32_t count = 0;
  int32_t bytes = 0;
  Api().OpKernelConstruction_GetAttrSize(node, name, &count, &bytes, status);
  Check(status);
  if (count <= 0) return {};
  std::string storage(bytes, '\0');
  std::vector<char*> starts(count);
  std::vector<size_t> lengths(count);
  Api().OpKernelConstruction_GetAttrStringList(node, name, starts.data(), lengths.data(), count,
                                               storage.data(), storage.size(), status);
  Check(status);
  std::vector<std::string> texts(count);
  for (int i = 0; i < count; ++i) texts[i].assign(starts[i], lengths[i]);
  return texts;
}

bool IsName(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) || c == '_'; });
}

Owned<Tensor> InputOf(Context* context, int index, Status* status) {
  Tensor* tensor = nullptr;
  Api().GetInput(context, index, &tensor, status);
  Check(status);
  return Owned<Tensor>(tensor);
}

// As Python's JSON, which reads it back exactly, and as a float even if it is whole.
std::string RealText(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  std::array<char, 32> text;
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, std::chars_format::scientific).ptr};
}

std::string ElementText(const Tensor* tensor, int64_t index) {
  const void* data = Api().TensorData(tensor);
  switch (Api().TensorType(tensor)) {
    case Type::kInt32:
      return std::to_string(static_cast<const int32_t*>(data)[index]);
    case Type::kInt64:
      return std::to_string(static_cast<const int64_t*>(data)[index]);
    case Type::kFloat32:
      return RealText(static_cast<const float*>(data)[index]);
    case Type::kFloat64:
      return RealText(static_cast<const double*>(data)[index]);
    default:
      throw Malformed("has a late attribute of an unknown type");
  }
}

std::string ValueText(std::string_view name, const Tensor* tensor) {
  const int rank = Api().NumDims(tensor);
  if (rank == 0) return ElementText(tensor, 0);
  if (rank > 1) throw InvalidArgument(name, "has ", rank, " axes; give a number or a list");
  std::string text = "[";
  for (int64_t i = 0; i < Api().Dim(tensor, 0); ++i)
    text += (i > 0 ? ", " : "") + ElementText(tensor, i);
  return text + "]";
}

class KernelMemory final : public CallMemory {
 public:
  KernelMemory(Context* context, Status* status) : context_(context), status_(status) {}

  std::vector<uint64_t> Outputs(const std::vector<TensorSpec>& specs) override {
    if (std::ssize(specs) != Api().NumOutputs(context_))
      throw Malformed("has another number of outputs than it describes");
    std::vector<uint64_t> addresses(specs.size());
    for (int i = 0; i < std::ssize(specs); ++i) {
      const TensorSpec& spec = specs[i];
      const Type type = kTypes[static_cast<size_t>(spec.dtype)];
      if (type != Api().ExpectedOutputDataType(context_, i)) {
        throw Error(Code::kInvalidArgument,
                    Text("output ", i, " is ", spec.dtype, " but was traced as another type; ",
                         "state the inputs' shapes with tf.ensure_shape"));
      }
      addresses[i] = Keep(Api().AllocateOutput(context_, i, type, spec.shape.data(), spec.rank(),
                                               spec.elements() * SizeOf(spec.dtype), status_));
    }
    return addresses;
  }

  uint64_t Scratch(int64_t bytes) override {
    return Keep(Api().AllocateTemp(context_, Type::kUint8, &bytes, 1, nullptr, status_));
  }

 private:
  uint64_t Keep(Tensor* allocated) {
    tensors_.emplace_back(allocated);
    Check(status_);
    return std::bit_cast<uint64_t>(Api().TensorData(allocated));
  }

  Context* context_;
  Status* status_;
  std::vector<Owned<Tensor>> tensors_;
};

}  // namespace

CallKernel::CallKernel(Construction* node, Status* status)
    : description_(ReadText(node, "description", status)),
      late_names_(ReadTexts(node, "late_names", status)) {
  int64_t version = 0;
  Api().OpKernelConstruction_GetAttrInt64(node, "version", &version, status);
  Check(status);
  if (version > kVersion) {
    throw Error(Code::kFailedPrecondition,
                Text("this graph holds version ", version, " of Outboard's operation, and this ",
                     "release knows version ", kVersion, "; upgrade outboard"));
  }
  if (!std::ranges::all_of(late_names_, IsName)) throw Malformed("has a bad late name");
}

std::string CallKernel::WithLateAttributes(Context* context, int first_input,
                                           Status* status) const {
  // They go first in the list of attributes, which the second bracket opens.
  const size_t list = description_.find('[', 1);
  const size_t rest = description_.find_first_not_of(' ', list + 1);
  if (list == std::string::npos || rest == std::string::npos) throw Malformed("has no attributes");
  std::string late;
  for (int i = 0; i < std::ssize(late_names_); ++i) {
    const std::string& name = late_names_[i];
    if (name.empty()) continue;  // It is there only to refuse its gradient.
    late += (late.empty() ? "[\"" : ", [\"") + name + "\", ";
    late += ValueText(name, InputOf(context, first_input + i, status).get()) + "]";
  }
  if (!late.empty() && description_[rest] != ']') late += ", ";
  return std::string(description_).insert(rest, late);
}

void CallKernel::Run(Context* context, bool on_gpu, Status* status) const {
  const int count = Api().NumInputs(context) - static_cast<int>(late_names_.size());
  if (count < 1) throw Malformed("has too few inputs");
  std::vector<Dims> shapes(count);
  std::vector<DenseTensor> inputs(count);
  std::vector<uint64_t> addresses(count);
  for (int i = 0; i < count; ++i) {
    // The context keeps the memory until the kernel returns.
    const Owned<Tensor> tensor = InputOf(context, i, status);
    const auto* type = std::ranges::find(kTypes, Api().TensorType(tensor.get()));
    if (type == kTypes.end()) throw Malformed("has an input of an unknown type");
    shapes[i].resize(Api().NumDims(tensor.get()));
    for (int axis = 0; axis < std::ssize(shapes[i]); ++axis)
      shapes[i][axis] = Api().Dim(tensor.get(), axis);
    inputs[i] = {static_cast<DType>(type - kTypes.begin()), shapes[i]};
    addresses[i] = std::bit_cast<uint64_t>(Api().TensorData(tensor.get()));
  }
  const std::string completed =
      late_names_.empty() ? "" : WithLateAttributes(context, count, status);
  KernelMemory memory(context, status);
  const DenseCall call = {late_names_.empty() ? description_ : completed, inputs, addresses};
  (on_gpu ? RunBesideHiddenStream : RunOnHost)(call, memory);
}

}  // namespace outboard::native::tensorflow
