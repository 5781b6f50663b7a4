#include "kernels/user_ops/manifest.h"

#include <toml++/toml.h>

#include <algorithm>

#include "kernels/core/planner.h"
#include "kernels/user_ops/scope.h"
#include "kernels/user_ops/text.h"

namespace outboard::user_ops {
namespace {

constexpr auto kFields = NameList("inputs", "outputs", "types", "attributes", "gradient", "threads",
                                  "block", "zero_outputs", "scratch", "launch");
// The others came later than manifests whose attributes may have their names.
constexpr auto kFieldsThatNoAttributeIsNamed = std::span(kFields).first<8>();
constexpr auto kLaunchFields = NameList("kernel", "threads", "grid", "block", "shared_bytes");
constexpr std::string_view kUsualBlock = "256";
constexpr int kDeepestBlock = 64;
// With these, the struct of arguments stays under CUDA's 4,096 bytes.
constexpr size_t kMostAttributes = 64, kMostItemsOfLists = 256;
constexpr size_t kMostLaunches = 64;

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

// At the commas that no brackets enclose.
Names SplitShape(std::string_view shape) {
  Names sizes(shape.empty() ? 0 : 1);
  for (int depth = 0; const char c : shape) {
    depth += static_cast<int>(c == '(') - static_cast<int>(c == ')');
    if (c == ',' && depth == 0) {
      sizes.emplace_back();
    } else {
      sizes.back() += c;
    }
  }
  return sizes;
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
  const Names sizes = SplitShape(Stripped(text.substr(bracket + 1, text.size() - bracket - 2)));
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

Attribute DefaultOf(const std::string& field, const toml::node& node) {
  if (node.is_boolean()) return node.as_boolean()->get();
  if (node.is_integer()) return node.as_integer()->get();
  if (node.is_floating_point()) return node.as_floating_point()->get();
  const toml::array* list = node.as_array();
  if (list == nullptr) {
    throw InvalidArgument(field, "is of type ", node.type(),
                          "; give a default that is a float, an integer, a boolean or a list");
  }
  Dims integers;
  NumberList numbers;
  for (const toml::node& item : *list) {
    if (item.is_integer()) {
      numbers.push_back(static_cast<double>(integers.emplace_back(item.as_integer()->get())));
    } else if (item.is_floating_point()) {
      numbers.push_back(item.as_floating_point()->get());
    }
  }
  if (numbers.empty() || numbers.size() < list->size())
    throw InvalidArgument(field, "needs one or more numbers and nothing else, as in [1, 1]");
  return integers.size() == numbers.size() ? Attribute(integers) : Attribute(numbers);
}

std::vector<std::pair<std::string, Attribute>> AttributesOf(const toml::table& manifest) {
  std::vector<std::pair<std::string, Attribute>> attributes;
  if (!manifest.contains("attributes")) return attributes;
  const toml::table* table = manifest["attributes"].as_table();
  if (table == nullptr || table->size() > kMostAttributes) {
    throw InvalidArgument("attributes", "needs a table of up to ", kMostAttributes,
                          " defaults, as in attributes = { scale = 1.0 }");
  }
  size_t items = 0;
  for (const auto& [key, node] : *table) {
    if (std::ranges::count(kFieldsThatNoAttributeIsNamed, key.str()) > 0 ||
        (std::ranges::count(kFields, key.str()) > 0 && node.is_array())) {
      throw InvalidArgument("attributes", "holds the field ", key.str(),
                            "; move that above [attributes], or rename the attribute");
    }
    attributes.emplace_back(key.str(), DefaultOf(Text("attributes.", key.str()), node));
    items += ItemsIn(attributes.back().second);
  }
  if (items > kMostItemsOfLists) {
    throw InvalidArgument("attributes", "its lists have ", items, " items; give at most ",
                          kMostItemsOfLists, ", and pass more as a tensor");
  }
  return attributes;
}

// One size, or a list of up to three. Each is an integer, or is in quotes.
std::vector<Size> SizesOf(const toml::table& launch, std::string_view field, size_t most = 3) {
  const toml::node* given = launch.get(field);
  if (given == nullptr) return {};
  const toml::array* list = given->as_array();
  const size_t count = list != nullptr ? list->size() : 1;
  if (count < 1 || count > most)
    throw InvalidArgument(field, "has ", count, " sizes; give at least 1 and at most ", most);
  std::vector<Size> sizes;
  for (size_t i = 0; i < count; ++i) {
    const toml::node& item = list != nullptr ? (*list)[i] : *given;
    if (!item.is_integer() && !item.is_string())
      throw InvalidArgument(field, "is of type ", item.type(), "; give a size in quotes");
    sizes.emplace_back(field,
                       item.is_string() ? item.as_string()->get() : Text(item.as_integer()->get()));
  }
  return sizes;
}

// Such as `sum`, or `details::sum<T, 4>`.
bool IsKernelName(std::string_view text) {
  return IsIdentifier(text.substr(0, 1)) && std::ranges::all_of(text, [](char c) {
           return IsIdentifier(Text("a", c)) ||
                  std::string_view(":<>, -").find(c) != std::string_view::npos;
         });
}

// Each size may still turn out wrong for a call, but a plain number is checked at once.
void CheckPlainBlock(const std::vector<Size>& block) {
  Dims sizes;
  for (const Size& size : block)
    sizes.push_back(size.names().empty() ? size.Evaluate("block", {}) : 1);
  CheckBlock(sizes, kLargestBlock);
}

Manifest::Launch LaunchOf(const toml::table& table, const std::string& name) {
  Manifest::Launch launch = {
      .kernel = Stripped(Field<std::string>(table, "kernel", "its name in quotes").value_or(name)),
      .threads = SizesOf(table, "threads"),
      .grid = SizesOf(table, "grid"),
      .block = SizesOf(table, "block")};
  if (!IsKernelName(launch.kernel)) {
    throw InvalidArgument("kernel", "'", Printable(launch.kernel),
                          "' is not a kernel's name; give one such as sum or sum<T, 4>");
  }
  if (!launch.threads.empty() && !launch.grid.empty())
    throw InvalidArgument("grid", "counts blocks, and threads counts threads; give only one");
  if (launch.block.empty()) launch.block.emplace_back("block", kUsualBlock);
  CheckPlainBlock(launch.block);
  if (table.contains("shared_bytes")) launch.shared_bytes = SizesOf(table, "shared_bytes", 1)[0];
  return launch;
}

std::vector<Manifest::Launch> LaunchesOf(const toml::table& manifest, const std::string& name) {
  if (!manifest.contains("launch")) return {LaunchOf(manifest, name)};
  const toml::array* tables = manifest["launch"].as_array();
  if (tables == nullptr || !tables->is_array_of_tables() || tables->size() > kMostLaunches) {
    throw InvalidArgument("launch", "needs 1 to ", kMostLaunches,
                          " tables; start each with the line [[launch]]");
  }
  for (const char* field : {"threads", "block"}) {
    if (manifest.contains(field))
      throw InvalidArgument(field, "stands above the launches; move it under a [[launch]]");
  }
  std::vector<Manifest::Launch> launches;
  for (const toml::node& table : *tables) {
    for (const auto& [key, value] : *table.as_table()) {
      if (std::ranges::count(kLaunchFields, key.str()) > 0) continue;
      if (std::ranges::count(kFields, key.str()) > 0)
        throw InvalidArgument("launch", "holds the field ", key.str(), "; move that above it");
      IndexOf("launch", key.str(), kLaunchFields);
    }
    launches.push_back(LaunchOf(*table.as_table(), name));
  }
  return launches;
}

}  // namespace

Manifest::Manifest(std::string name, std::string_view toml) : name(std::move(name)) {
  const toml::table table = Parse(toml);
  for (const auto& [key, value] : table) {
    if (std::ranges::count(kFields, key.str()) > 0) continue;
    if (std::ranges::count(kLaunchFields, key.str()) > 0)
      throw InvalidArgument(key.str(), "belongs to a launch; move it under a line [[launch]]");
    IndexOf("field", key.str(), kFields);
  }
  attributes = AttributesOf(table);
  inputs = TensorsOf(table, "inputs");
  outputs = TensorsOf(table, "outputs");
  if (table.contains("scratch")) scratch = TensorsOf(table, "scratch");
  if (table.contains("types")) {
    types.clear();
    for (const std::string& type : Strings(table, "types", R"(["float32"])"))
      types.push_back(TypeNamed("types", type));
  }
  gradient = Field<std::string>(table, "gradient", "an operator's name").value_or("");
  launches = LaunchesOf(table, this->name);
  zero_outputs = Field<bool>(table, "zero_outputs", "true or false").value_or(zero_outputs);
  sizes = CheckNames(*this);
}

size_t ItemsIn(const Attribute& value) {
  if (const auto* integers = std::get_if<Dims>(&value)) return integers->size();
  const auto* numbers = std::get_if<NumberList>(&value);
  return numbers != nullptr ? numbers->size() : 0;
}

void CheckBlock(const Dims& block, int most_threads) {
  int64_t threads = 1;
  for (const int64_t size : block) threads *= std::clamp<int64_t>(size, 0, most_threads + 1);
  if (threads >= 1 && threads <= most_threads && (block.size() < 3 || block[2] <= kDeepestBlock))
    return;
  throw InvalidArgument(
      "block", "is ", block.size() == 1 ? Text(block[0]) : ToString(block), "; give 1 to ",
      most_threads, " threads",
      most_threads < kLargestBlock ? ", which is the most that the kernel runs with" : "",
      block.size() < 3 ? "" : Text(", and at most ", kDeepestBlock, " along z"));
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

}  // namespace outboard::user_ops
