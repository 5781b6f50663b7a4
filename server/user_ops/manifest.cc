#include "server/user_ops/manifest.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <toml++/toml.h>

#include <algorithm>
#include <set>

#include "kernels/core/planner.h"

namespace outboard::server {
namespace {

constexpr auto kFields = NameList("inputs", "outputs", "types", "attributes", "gradient", "threads",
                                  "block", "zero_outputs");
// The kernel's arguments and the Python function have these already.
constexpr auto kReservedNames = NameList("count", "out", "T", "Args");
constexpr int kLargestBlock = 1024;
constexpr size_t kMostAttributes = 64;

std::string Stripped(std::string_view text) {
  return std::string(absl::StripAsciiWhitespace(std::string(text)));
}

toml::table Parse(std::string_view text) {
  if (text.find('\0') != std::string_view::npos)
    throw Error(Code::kInvalidArgument, "the file is UTF-16 or binary; save it as UTF-8");
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw Error(Code::kInvalidArgument,
                Text("line ", error.source().begin.line, ": ", error.description()));
  }
}

template <class Value>
std::optional<Value> Field(const toml::table& table, std::string_view field,
                           std::string_view expected) {
  if (!table.contains(field)) return std::nullopt;
  if (auto value = table[field].value_exact<Value>()) return value;
  throw InvalidArgument(field, "is of type ", table[field].type(), "; give ", expected);
}

Names Strings(const toml::table& table, std::string_view field, std::string_view example) {
  const toml::array* items = table[field].as_array();
  if (items == nullptr || !items->is_homogeneous<std::string>()) {
    throw InvalidArgument(field, "needs a list of one or more strings, as in ", field, " = ",
                          example);
  }
  Names strings;
  for (const toml::node& item : *items)
    strings.push_back(Stripped(item.value_or(std::string_view())));
  return strings;
}

DType TypeNamed(std::string_view field, std::string_view name) {
  return static_cast<DType>(IndexOf(field, name, kTypeNames));
}

// NAME, then optionally `: TYPE`, then optionally `[SIZES]`.
Manifest::Tensor TensorOf(std::string_view field, const std::string& text) {
  const size_t bracket = std::min(text.find('['), text.size());
  const size_t colon = std::min(text.find(':'), bracket);
  Manifest::Tensor tensor{.name = Stripped(text.substr(0, colon))};
  if (colon < bracket) {
    if (const std::string type = Stripped(text.substr(colon + 1, bracket - colon - 1)); type != "T")
      tensor.dtype = TypeNamed(field, type);
  }
  if (bracket == text.size()) return tensor;
  if (!text.ends_with(']'))
    throw InvalidArgument(field, "'", Printable(text),
                          "' does not end with its shape; write it as x: float32[n, 3]");
  const std::string shape = Stripped(text.substr(bracket + 1, text.size() - bracket - 2));
  const Names sizes = shape.empty() ? Names() : Names(absl::StrSplit(shape, ','));
  tensor.has_leading_axes = !sizes.empty() && Stripped(sizes[0]) == "...";
  for (size_t i = tensor.has_leading_axes ? 1 : 0; i < sizes.size(); ++i)
    tensor.sizes.emplace_back(field, sizes[i]);
  return tensor;
}

std::vector<Manifest::Tensor> TensorsOf(const toml::table& table, std::string_view field) {
  std::vector<Manifest::Tensor> tensors;
  for (const std::string& text : Strings(table, field, field == "inputs" ? R"(["x"])" : R"(["y"])"))
    tensors.push_back(TensorOf(field, text));
  if (tensors.size() > kMaxTensors)
    throw InvalidArgument(field, "has ", tensors.size(), " tensors; give at most ", kMaxTensors);
  return tensors;
}

std::vector<std::pair<std::string, Attribute>> AttributesOf(const toml::table& manifest) {
  std::vector<std::pair<std::string, Attribute>> attributes;
  if (!manifest.contains("attributes")) return attributes;
  const toml::table* table = manifest["attributes"].as_table();
  if (table == nullptr || table->size() > kMostAttributes) {
    throw InvalidArgument("attributes", "needs a table of up to ", kMostAttributes,
                          " defaults, as in attributes = { scale = 1.0 }");
  }
  for (const auto& [key, node] : *table) {
    if (std::ranges::count(kFields, key.str()) > 0) {
      throw InvalidArgument("attributes", "holds the field ", key.str(),
                            "; move that above [attributes], or rename the attribute");
    }
    Attribute& value = attributes.emplace_back(key.str(), false).second;
    if (node.is_boolean()) {
      value = node.as_boolean()->get();
    } else if (node.is_integer()) {
      value = node.as_integer()->get();
    } else if (node.is_floating_point()) {
      value = node.as_floating_point()->get();
    } else {
      throw InvalidArgument(Text("attributes.", key.str()), "is of type ", node.type(),
                            "; give a default that is a float, an integer or a boolean");
    }
  }
  return attributes;
}

// Checks that each name is declared once and before its use, and returns those of sizes.
class Scope {
 public:
  static Names SizesOf(const Manifest& manifest) {
    Scope scope;
    for (const auto& [name, value] : manifest.attributes) {
      scope.Declare("attributes", name);
      if (std::holds_alternative<int64_t>(value)) scope.integers_.insert(name);
    }
    for (const Manifest::Tensor& input : manifest.inputs) scope.Add("inputs", input);
    for (const Manifest::Tensor& output : manifest.outputs) scope.Add("outputs", output);
    if (manifest.threads) scope.Use("threads", *manifest.threads);
    return scope.sizes_;
  }

 private:
  void Declare(std::string_view field, const std::string& name) {
    if (!IsIdentifier(name))
      throw InvalidArgument(field, "'", Printable(name),
                            "' is not a name; use a letter, then letters, digits and _");
    if (std::ranges::count(kReservedNames, name) > 0 || !declared_.insert(name).second) {
      throw InvalidArgument(field, "the name '", Printable(name), "' is taken; choose another");
    }
  }

  void Use(std::string_view field, const Size& size) const {
    for (const std::string& name : size.names()) {
      if (!integers_.contains(name)) {
        throw InvalidArgument(field, "'", Printable(name),
                              "' is neither an integer attribute nor a size; name it alone in an "
                              "earlier input's shape");
      }
    }
  }

  void Add(std::string_view field, const Manifest::Tensor& tensor) {
    Declare(field, tensor.name);
    const bool is_input = field == "inputs";
    if (tensor.has_leading_axes && !is_input && !has_leading_axes_) {
      throw InvalidArgument(field, tensor.name,
                            " has the axes ..., which no input has; give its whole shape, as in ",
                            tensor.name, "[n, 3]");
    }
    has_leading_axes_ |= tensor.has_leading_axes;
    for (const Size& size : tensor.sizes) {
      if (is_input && IsIdentifier(size.text()) && integers_.insert(size.text()).second)
        Declare(field, sizes_.emplace_back(size.text()));
      Use(field, size);
    }
  }

  std::set<std::string> declared_, integers_;
  Names sizes_;
  bool has_leading_axes_ = false;
};

}  // namespace

Manifest::Manifest(std::string name, std::string_view toml) : name(std::move(name)) {
  const toml::table table = Parse(toml);
  for (const auto& [key, value] : table) IndexOf("field", key.str(), kFields);
  attributes = AttributesOf(table);
  inputs = TensorsOf(table, "inputs");
  outputs = TensorsOf(table, "outputs");
  if (table.contains("types")) {
    types.clear();
    for (const std::string& type : Strings(table, "types", R"(["float32"])"))
      types.push_back(TypeNamed("types", type));
  }
  gradient = Field<std::string>(table, "gradient", "an operator's name").value_or("");
  if (const auto text = Field<std::string>(table, "threads", "a size in quotes"))
    threads.emplace("threads", *text);
  const int64_t per_block = Field<int64_t>(table, "block", "an integer").value_or(block);
  if (per_block < 1 || per_block > kLargestBlock)
    throw InvalidArgument("block", "is ", per_block, "; give 1 to ", kLargestBlock, " threads");
  block = static_cast<int>(per_block);
  zero_outputs = Field<bool>(table, "zero_outputs", "true or false").value_or(zero_outputs);
  sizes = Scope::SizesOf(*this);
}

void CheckGradient(const Manifest& forward, const Manifest& gradient) {
  if (forward.name == gradient.name) {
    if (forward.inputs.size() == 1 && forward.outputs.size() == 1) return;
    throw InvalidArgument("gradient",
                          "names the operator itself, which then needs one input and one output");
  }
  Names offered;
  Names wanted;
  for (const Manifest::Tensor& input : forward.inputs) {
    offered.push_back(input.name);
    wanted.push_back("d" + input.name);
  }
  for (const Manifest::Tensor& output : forward.outputs)
    offered.insert(offered.end(), {output.name, "d" + output.name});
  const auto check = [&](const auto& tensors, const Names& allowed, std::string_view role) {
    for (const Manifest::Tensor& tensor : tensors) {
      if (std::ranges::count(allowed, tensor.name) == 1) continue;
      throw InvalidArgument("gradient", gradient.name, " has the ", role, " ", tensor.name,
                            "; name it as just one of ", Join(allowed));
    }
  };
  check(gradient.inputs, offered, "input");
  check(gradient.outputs, wanted, "output");
  for (const auto& attribute : gradient.attributes) {
    if (std::ranges::count(forward.attributes, attribute) == 0) {
      throw InvalidArgument("gradient", gradient.name, " has the attribute ", attribute.first,
                            "; declare it here too, with the same default");
    }
  }
}

}  // namespace outboard::server
