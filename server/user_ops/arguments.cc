#include "server/user_ops/arguments.h"

#include <algorithm>
#include <bit>

namespace outboard::server {
namespace {

// By DType.
constexpr auto kCudaTypes =
    NameList("__half", "__nv_bfloat16", "float", "double", "int", "unsigned char", "int64_t",
             "bool", "int8_t", "int16_t", "uint16_t", "uint32_t", "uint64_t");
static_assert(kCudaTypes.size() == kTypeNames.size());
constexpr auto kCudaHeaders = NameList("cuda_fp16.h", "cuda_bf16.h");
// By the index of an Attribute.
constexpr auto kAttributeTypes = NameList("bool", "long long", "double");

// NVRTC has these headers' functions built in, but not the headers, which people include by habit.
constexpr auto kHabitualHeaders =
    NameList("cstdint", "stdint.h", "cstddef", "stddef.h", "cmath", "math.h", "cstdio", "stdio.h",
             "cuda.h", "cuda_runtime.h");
constexpr std::string_view kPreamble = R"(
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long int64_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;
typedef unsigned long uint64_t;
namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
}
template <class, class> constexpr bool outboard_same = false;
template <class A> constexpr bool outboard_same<A, A> = true;
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#endif
)";

std::string_view CudaType(DType dtype) { return kCudaTypes[static_cast<int>(dtype)]; }

// The sizes that names stand for, and the leading axes, as the inputs give them.
class Shapes {
 public:
  void Set(const std::string& name, int64_t value) { values_[name] = value; }
  const ByName<int64_t>& values() const { return values_; }

  void Match(const Manifest::Tensor& declared, const Dims& shape) {
    const auto leading = std::ssize(shape) - std::ssize(declared.sizes);
    if (leading < 0 || (leading > 0 && !declared.has_leading_axes))
      throw Mismatch(declared, shape, "");
    if (declared.has_leading_axes && !leading_)
      leading_ = Dims(shape.begin(), shape.begin() + leading);
    for (size_t i = 0; i < declared.sizes.size(); ++i) {
      if (IsIdentifier(declared.sizes[i].text()))
        values_.try_emplace(declared.sizes[i].text(), shape[leading + i]);
    }
    if (const Dims expected = Of(declared); shape != expected)
      throw Mismatch(declared, shape, ", which here is " + ToString(expected));
  }

  Dims Of(const Manifest::Tensor& declared) const {
    Dims shape = declared.has_leading_axes ? leading_.value_or(Dims()) : Dims();
    for (const Size& size : declared.sizes) shape.push_back(size.Evaluate(declared.name, values_));
    ValidateShape(declared.name, shape);
    return shape;
  }

 private:
  static Error Mismatch(const Manifest::Tensor& declared, const Dims& shape,
                        const std::string& hint) {
    Names sizes(declared.has_leading_axes ? 1 : 0, "...");
    for (const Size& size : declared.sizes) sizes.push_back(size.text());
    return InvalidArgument(declared.name, "has shape ", ToString(shape), "; pass [", Join(sizes),
                           "]", hint);
  }

  ByName<int64_t> values_;
  std::optional<Dims> leading_;
};

DType TypeOfCall(const Manifest& manifest, const Planner& planner) {
  for (int slot = 0; slot < std::ssize(manifest.inputs); ++slot) {
    if (manifest.inputs[slot].dtype) continue;
    const DType type = planner.AnyInput(slot).dtype;
    if (std::ranges::count(manifest.types, type) > 0) return type;
    throw InvalidArgument(manifest.inputs[slot].name, "is ", type, "; convert it to one of ",
                          Join(manifest.types));
  }
  return manifest.types.front();
}

}  // namespace

KernelSource KernelSourceFor(const Manifest& manifest, DType type, ByName<std::string> files,
                             int architecture) {
  std::string includes;
  std::string members;
  const auto add = [&](const Manifest::Tensor& tensor, std::string_view qualifier) {
    members += Text(qualifier, CudaType(tensor.dtype.value_or(type)), "* __restrict__ ",
                    tensor.name, "; ");
  };
  std::vector<DType> types = {type};
  for (const Manifest::Tensor& input : manifest.inputs) {
    add(input, "const ");
    types.push_back(input.dtype.value_or(type));
  }
  for (const Manifest::Tensor& output : manifest.outputs) {
    add(output, "");
    types.push_back(output.dtype.value_or(type));
  }
  for (const DType used : types) {
    if (IsFloating(used) && SizeOf(used) == 2)
      includes += Text("#include <", kCudaHeaders[static_cast<int>(used)], ">\n");
  }
  for (const auto& [name, value] : manifest.attributes)
    members += Text("alignas(8) ", kAttributeTypes[value.index()], " ", name, "; ");
  for (const std::string& name : manifest.sizes) members += Text("long long ", name, "; ");
  for (const std::string_view name : kHabitualHeaders) files.try_emplace(std::string(name), "");
  const std::string& name = manifest.name;
  // The #line directives blame the user's files for what follows from them.
  return {Text(kPreamble, includes, "using T = ", CudaType(type), ";\n", "#line 1 \"", name,
               ".toml\"\nstruct Args { ", members, "long long count; };\n", "#include \"", name,
               ".cu\"\n", "#line 1 \"", name, ".cu\"\nstatic_assert(outboard_same<decltype(", name,
               "), void(Args)>, \"define __global__ void ", name, "(Args a)\");\n"),
          std::move(files), name, architecture};
}

Arguments::Arguments(const Manifest& manifest, Planner& planner)
    : type(TypeOfCall(manifest, planner)), inputs(manifest.inputs.size()) {
  Shapes shapes;
  for (const auto& [name, fallback] : manifest.attributes) {
    if (const auto* flag = std::get_if<bool>(&fallback)) {
      scalars.push_back(planner.Bool(name, *flag) ? 1 : 0);
    } else if (const auto* integer = std::get_if<int64_t>(&fallback)) {
      shapes.Set(name, planner.Int(name, *integer));
      scalars.push_back(shapes.values().at(name));
    } else {
      scalars.push_back(
          std::bit_cast<uint64_t>(planner.Number(name).value_or(std::get<double>(fallback))));
    }
  }
  for (int slot = 0; const Manifest::Tensor& input : manifest.inputs) {
    shapes.Match(input, planner.AnyInput(slot).shape);
    const auto layout = TensorSpec::Contiguous(input.dtype.value_or(type), shapes.Of(input));
    planner.InputLike(slot, layout);
    planner.Read(slot++, layout);
  }
  for (int slot = 0; const Manifest::Tensor& output : manifest.outputs) {
    const auto layout = TensorSpec::Contiguous(output.dtype.value_or(type), shapes.Of(output));
    output_bytes.push_back(layout.extent_bytes());
    if (slot == 0) threads = layout.elements();
    planner.Write(slot++, layout);
  }
  if (manifest.threads) threads = manifest.threads->Evaluate("threads", shapes.values());
  if (threads < 0 || threads / manifest.block >= INT32_MAX) {
    throw OutOfRange("threads", "would be ", threads, "; split the call, or check the attributes");
  }
  planner.AddCost({.operations = static_cast<double>(threads)});
  for (const std::string& name : manifest.sizes) scalars.push_back(shapes.values().at(name));
  scalars.push_back(threads);
}

std::vector<uint64_t> Arguments::Words(const Buffers& buffers) const {
  std::vector<uint64_t> words;
  words.reserve(inputs + output_bytes.size() + scalars.size());
  for (size_t slot = 0; slot < inputs; ++slot)
    words.push_back(std::bit_cast<uint64_t>(buffers.inputs[slot]));
  for (size_t slot = 0; slot < output_bytes.size(); ++slot)
    words.push_back(std::bit_cast<uint64_t>(buffers.outputs[slot]));
  words.insert(words.end(), scalars.begin(), scalars.end());
  return words;
}

}  // namespace outboard::server
