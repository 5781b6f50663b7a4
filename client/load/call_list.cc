#include "client/load/call_list.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "kernels/core/planner.h"
#include "proto/wire/local.h"

namespace outboard::load {
namespace {

using google::protobuf::Struct;
using google::protobuf::Value;

// Beside an operator's own names. All but the first four are notes in the benchmark's call lists.
constexpr auto kOtherKeys = NameList("op", "shape", "dtype", "forward_calls", "backward_calls",
                                     "workload", "out_shape", "bytes", "h100_us", "h200_us");
constexpr int64_t kMostTimes = 100'000;

// JSON if it parses, and else a word.
Value ValueOf(const std::string& text) {
  Value value;
  if (!google::protobuf::util::JsonStringToMessage(text, &value).ok()) value.set_string_value(text);
  return value;
}

bool IsWhole(const Value& value) {
  return value.has_number_value() && std::abs(value.number_value()) < 1e18 &&
         value.number_value() == std::floor(value.number_value());
}

Dims DimsOf(std::string_view name, const Value& value) {
  if (!value.has_list_value() || !std::ranges::all_of(value.list_value().values(), IsWhole)) {
    throw InvalidArgument(name, "is not a list of integers; give one, as in [4,4]");
  }
  Dims dims;
  for (const Value& size : value.list_value().values())
    dims.push_back(static_cast<int64_t>(size.number_value()));
  return dims;
}

// Takes `:LEAST..GREATEST` off the end of a tensor's description.
std::optional<Range> TakeRange(std::string_view name, Value& value) {
  const size_t colon = value.string_value().find(':');
  if (colon == std::string::npos) return std::nullopt;
  const std::string text = value.string_value();
  const std::pair<std::string, std::string> ends =
      absl::StrSplit(text.substr(colon + 1), absl::MaxSplits("..", 1));
  int32_t least = 0;
  int32_t greatest = 0;
  if (!absl::SimpleAtoi(ends.first, &least) || !absl::SimpleAtoi(ends.second, &greatest) ||
      least > greatest) {
    throw InvalidArgument(name, "'", Printable(text),
                          "' has no range of integers; give one as in [4,5]:0..7");
  }
  value.set_string_value(text.substr(0, colon));
  return Range(least, greatest);
}

TensorSpec SpecOf(std::string_view name, Value value, DType dtype) {
  if (value.has_string_value()) {
    const std::string text = value.string_value();
    const size_t bracket = std::min(text.find('['), text.size());
    if (bracket > 0) dtype = static_cast<DType>(IndexOf(name, text.substr(0, bracket), kTypeNames));
    value = ValueOf(text.substr(bracket));
  }
  const Dims shape = DimsOf(name, value);
  ValidateShape(name, shape);
  return TensorSpec::Contiguous(dtype, shape);
}

Attribute AttributeOf(std::string_view name, const Value& value) {
  if (value.has_bool_value()) return value.bool_value();
  if (IsWhole(value)) return static_cast<int64_t>(value.number_value());
  if (value.has_number_value()) return value.number_value();
  if (value.has_string_value()) return value.string_value();
  const auto& items = value.list_value().values();
  if (std::ranges::all_of(items, &Value::has_number_value) &&
      !std::ranges::all_of(items, IsWhole)) {
    NumberList numbers;
    for (const Value& item : items) numbers.push_back(item.number_value());
    return numbers;
  }
  if (items.empty() || !items[0].has_string_value()) return DimsOf(name, value);
  Names names;
  for (const Value& item : items) names.push_back(item.string_value());
  return names;
}

ListedCall CallOf(Struct row, const v1::ListOperatorsResponse& operators) {
  auto& fields = *row.mutable_fields();
  std::vector<std::string_view> names;
  for (const v1::OperatorInfo& op : operators.operators()) names.emplace_back(op.name());
  const v1::OperatorInfo& op =
      operators.operators(IndexOf("op", fields["op"].string_value(), names));
  const auto dtype =
      fields.contains("dtype")
          ? static_cast<DType>(IndexOf("dtype", fields["dtype"].string_value(), kTypeNames))
          : DType::kFloat32;
  ListedCall call = {.signature = {.op = op.name()}};
  const TensorSpec first = call.signature.inputs[op.inputs(0)] =
      SpecOf("shape", fields["shape"], dtype);
  for (auto& [name, value] : fields) {
    if (value.has_null_value() || std::ranges::count(kOtherKeys, name) > 0) continue;
    if (std::ranges::count(op.inputs(), name) == 0) {
      call.signature.attributes[name] = AttributeOf(name, value);
      continue;
    }
    // Biases and filters are usually in the type that the data is computed in.
    const bool small = IsFloating(dtype) && value.list_value().values_size() < first.rank();
    if (const auto range = TakeRange(name, value)) call.ranges[name] = *range;
    call.signature.inputs[name] = SpecOf(name, value, small ? ComputeType(dtype) : dtype);
  }
  if (fields.contains("forward_calls")) {
    const Value& times = fields["forward_calls"];
    call.times = IsWhole(times) ? static_cast<int64_t>(times.number_value()) : -1;
    if (call.times < 0 || call.times > kMostTimes)
      throw InvalidArgument("forward_calls", "is not a count; give 0 to ", kMostTimes);
  }
  return call;
}

Struct RowOfFlags(const Options& options) {
  Struct row;
  auto& fields = *row.mutable_fields();
  fields["op"].set_string_value(options.op);
  fields["dtype"].set_string_value(options.dtype);
  fields["shape"] =
      ValueOf(options.shape.starts_with('[') ? options.shape : "[" + options.shape + "]");
  // A value ends where the next name begins, so a list may hold spaces.
  std::string rest(absl::StripAsciiWhitespace(options.arguments));
  for (size_t equals = rest.rfind('='); equals != std::string::npos && equals > 0;
       equals = rest.rfind('=')) {
    const size_t name = rest.find_last_of(" ,", equals) + 1;
    fields[rest.substr(name, equals - name)] = ValueOf(rest.substr(equals + 1));
    rest.resize(name);
    rest.resize(rest.find_last_not_of(" ,") + 1);
  }
  if (!rest.empty() || fields.contains("")) {
    throw InvalidArgument("--with", "is '", Printable(options.arguments),
                          "'; give NAME=VALUE, without spaces around =");
  }
  return row;
}

}  // namespace

std::vector<ListedCall> ReadCalls(const Options& options,
                                  const v1::ListOperatorsResponse& operators) {
  if (options.calls_file.empty()) return {CallOf(RowOfFlags(options), operators)};
  std::ifstream file(options.calls_file);
  if (!file)
    throw SystemError(Code::kInvalidArgument, Text("read '", Printable(options.calls_file), "'"));
  std::vector<ListedCall> calls;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    const std::string text(absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xef\xbb\xbf")));
    if (text.empty() || text.starts_with('#')) continue;
    const std::string origin = Text(Printable(options.calls_file), ", line ", number, ": ");
    Struct row;
    if (!google::protobuf::util::JsonStringToMessage(text, &row).ok()) {
      throw Error(Code::kInvalidArgument,
                  origin +
                      "is not a JSON object; write one call a line, start comments with #, "
                      "and save as UTF-8 rather than UTF-16");
    }
    try {
      calls.emplace_back(CallOf(row, operators)).origin = origin;
    } catch (const Error& error) {
      throw Error(error.code(), origin + error.what());
    }
  }
  std::erase_if(calls, [](const ListedCall& call) { return call.times == 0; });
  if (calls.empty())
    throw InvalidArgument("--calls", "'", Printable(options.calls_file),
                          "' lists no call; add one");
  return calls;
}

}  // namespace outboard::load
