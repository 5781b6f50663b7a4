#include "kernels/user_ops/source.h"

#include <algorithm>

#include "kernels/core/operator.h"
#include "kernels/user_ops/headers.h"
#include "kernels/user_ops/text.h"

namespace outboard::user_ops {
namespace {

// By DType.
constexpr auto kCudaTypes =
    NameList("__half", "__nv_bfloat16", "float", "double", "int", "unsigned char", "int64_t",
             "bool", "int8_t", "int16_t", "uint16_t", "uint32_t", "uint64_t");
static_assert(kCudaTypes.size() == kTypeNames.size());
constexpr auto kCudaHeaders = NameList("cuda_fp16.h", "cuda_bf16.h");
// The headers that are CCCL's, or include it, start with these.
constexpr auto kOfCccl = NameList("cub/", "cuda/", "cooperative_groups");

std::string_view CudaType(DType dtype) { return kCudaTypes[static_cast<int>(dtype)]; }

bool IncludesCccl(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::erase_if(line, [](char c) { return c == ' ' || c == '\t'; });
    std::ranges::replace(line, '"', '<');
    if (std::ranges::any_of(kOfCccl,
                            [&](auto start) { return line.starts_with(Text("#include<", start)); }))
      return true;
  }
  return false;
}

std::string MemberFor(const std::string& name, const Attribute& value) {
  if (std::holds_alternative<bool>(value)) return Text("alignas(8) bool ", name, "; ");
  const bool whole = std::holds_alternative<int64_t>(value) || std::holds_alternative<Dims>(value);
  const size_t items = ItemsIn(value);
  return Text(whole ? "long long " : "double ", items > 0 ? NameOfItem(name, items) : name, "; ");
}

// After the includes that its types need.
std::string DeclarationOfArgs(const Manifest& manifest, DType type) {
  std::vector<DType> types = {type};
  std::string members;
  for (const auto* tensors : {&manifest.inputs, &manifest.outputs, &manifest.scratch}) {
    for (const Manifest::Tensor& tensor : *tensors) {
      members += Text(tensors == &manifest.inputs ? "const " : "",
                      CudaType(types.emplace_back(tensor.dtype.value_or(type))), "* __restrict__ ",
                      tensor.name, "; ");
    }
  }
  for (const auto& [name, value] : manifest.attributes) members += MemberFor(name, value);
  for (const std::string& name : manifest.sizes) members += Text("long long ", name, "; ");
  std::string includes;
  for (const DType half : {DType::kFloat16, DType::kBFloat16}) {
    if (std::ranges::count(types, half) > 0)
      includes += Text("#include <", kCudaHeaders[static_cast<int>(half)], ">\n");
  }
  return Text(includes, "using T = ", CudaType(type), ";\n#line 1 \"", manifest.name,
              ".toml\"\nstruct Args { ", members, "long long count; };\n");
}

}  // namespace

ByName<std::string> FilesReachedFrom(const std::string& first, const ByName<std::string>& files) {
  ByName<std::string> reached = {*files.find(first)};
  for (Names unread = {first}; !unread.empty();) {
    const std::string& text = files.at(unread.back());
    unread.pop_back();
    for (const auto& file : files) {
      if (text.find(file.first) != std::string::npos && reached.insert(file).second)
        unread.push_back(file.first);
    }
  }
  return reached;
}

KernelSource KernelSourceFor(const Manifest& manifest, DType type, ByName<std::string> files,
                             int architecture) {
  const bool uses_cccl =
      std::ranges::any_of(files, [](const auto& file) { return IncludesCccl(file.second); });
  files.insert(StandardHeaders().begin(), StandardHeaders().end());
  std::string source = Text(Preamble(uses_cccl), DeclarationOfArgs(manifest, type), "#include \"",
                            manifest.name, ".cu\"\n");
  Names kernels;
  for (const Manifest::Launch& launch : manifest.launches) {
    // The #line directives blame the user's files for what follows from them.
    source += Text("#line 1 \"", manifest.name, ".cu\"\nstatic_assert(outboard_same<decltype(&",
                   launch.kernel, "), void (*)(Args)>, \"define __global__ void ", launch.kernel,
                   "(Args a)\");\n");
    kernels.push_back(launch.kernel);
  }
  return {source, std::move(files), kernels, uses_cccl, architecture};
}

}  // namespace outboard::user_ops
