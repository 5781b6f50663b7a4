// Plans requests for every back end, and executes those that are accepted: inline, where the
// sanitizer guards each tensor, and in a region, between guard bytes.

#include "kernels/operators.h"
#include "tests/fuzz/fuzz.h"
#include "tests/kernels/cases.h"

namespace outboard::testing {
namespace {

constexpr int64_t kRegionBytes = 1 << 20, kGuardBytes = 128;

template <class List>
auto& Pick(List& list, FuzzedDataProvider& data) {
  return *std::next(list.begin(),
                    data.ConsumeIntegralInRange<int>(0, static_cast<int>(list.size()) - 1));
}

void Mutate(v1::Attribute& attribute, FuzzedDataProvider& data) {
  if (attribute.has_int_value()) return attribute.set_int_value(Edgy(data));
  if (attribute.has_float_value())
    return attribute.set_float_value(std::bit_cast<double>(data.ConsumeIntegral<uint64_t>()));
  if (attribute.has_string_value())
    return attribute.set_string_value(data.ConsumeRandomLengthString(12));
  if (attribute.has_strings())
    return attribute.mutable_strings()->add_values(data.ConsumeRandomLengthString(12));
  if (data.ConsumeIntegralInRange(0, 15) == 15)
    return attribute.mutable_floats()->add_values(data.ConsumeFloatingPoint<double>());
  auto& values = *attribute.mutable_ints()->mutable_values();
  (values.empty() || data.ConsumeIntegralInRange(0, 7) == 7 ? *values.Add() : Pick(values, data)) =
      Edgy(data);
}

void Mutate(v1::Call& call, const Operator& op, FuzzedDataProvider& data) {
  v1::TensorSpec& spec = *Pick(*call.mutable_inputs(), data).mutable_spec();
  switch (data.ConsumeIntegralInRange(0, 6)) {
    case 0:  // One size changes in all tensors, so that they may still agree.
      if (!spec.shape().empty()) {
        const int64_t from = Pick(spec.shape(), data);
        const int64_t to = Edgy(data);
        for (v1::Tensor& input : *call.mutable_inputs()) {
          std::ranges::replace(*input.mutable_spec()->mutable_shape(), from, to);
          input.mutable_spec()->clear_strides();
        }
      }
      return;
    case 1:
      if (!spec.shape().empty()) Pick(*spec.mutable_shape(), data) = Edgy(data);
      return;
    case 2:
      if (!spec.strides().empty()) Pick(*spec.mutable_strides(), data) = Edgy(data);
      return;
    case 3:
      return spec.set_dtype(
          static_cast<v1::DataType>(data.ConsumeIntegralInRange(0, v1::DataType_MAX + 1)));
    case 4:
      return call.set_use_reference(true);
    default:
      if (!op.attributes.empty())
        Mutate((*call.mutable_attributes())[std::string(Pick(op.attributes, data))], data);
  }
}

// Random bytes would hardly ever make a table of integers that is accepted. One entry may be wild.
void KeepTable(v1::Tensor& input, const Case& drawn, FuzzedDataProvider& data) {
  const TensorSpec& spec = drawn.signature.inputs.at(input.name());
  if (IsFloating(spec.dtype) || !spec.SameLayout(TensorSpec::Contiguous(spec.dtype, spec.shape)))
    return;
  const std::vector<double>& values = drawn.values.at(input.name());
  std::vector<int64_t> entries(values.begin(), values.end());
  if (!entries.empty() && data.ConsumeBool()) Pick(entries, data) = Edgy(data);
  for (const int64_t& entry : entries)  // The low bytes come first.
    input.mutable_content()->append(reinterpret_cast<const char*>(&entry), SizeOf(spec.dtype));
}

v1::Call NearlyValidCall(FuzzedDataProvider& data) {
  const auto operators = AllOperators();
  const Operator& op = Pick(operators, data);
  Random random(data.ConsumeIntegral<uint32_t>());
  const auto dtype = static_cast<DType>(data.ConsumeIntegralInRange(0, 3));
  const Case drawn = RandomCase(op.name, dtype, Size::kSmall, random);
  v1::Call call = ToMessage(drawn.signature);
  if (data.ConsumeBool()) {
    for (v1::Tensor& input : *call.mutable_inputs()) KeepTable(input, drawn, data);
  }
  for (int changes = data.ConsumeIntegralInRange(0, 5); changes > 0; --changes)
    Mutate(call, op, data);
  return call;
}

// The fuzzer's own bytes, repeated: they make NaNs, infinities and wild coordinates.
void FillInputs(v1::Call& call, std::string_view pattern) {
  for (v1::Tensor& input : *call.mutable_inputs()) {
    const int64_t bytes = SpecOf(input).extent_bytes();
    if (input.data_case() != v1::Tensor::DATA_NOT_SET || bytes > kRegionBytes) continue;
    std::string& content = *input.mutable_content();
    while (std::ssize(content) < bytes) content += pattern.empty() ? "?" : pattern;
    content.resize(bytes);
  }
}

v1::ExecuteResponse Execute(const v1::ExecuteRequest& request) {
  return FuzzedCore().requests.Execute(
      request, {1, {.local = true, .chunked = false}, [] { return false; }});
}

// Returns the outputs' bytes, which start as `stale`.
std::vector<std::byte> ExecuteBetweenGuards(v1::ExecuteRequest request,
                                            const v1::ExecuteResponse& described, std::byte stale) {
  static const SharedFile shared(kRegionBytes);
  const server::Attachments::Membership member(FuzzedCore().attachments);
  const uint64_t region = shared.RegisterOn(member.attachment(), kRegionBytes);
  v1::Call& call = *request.mutable_call();
  call.set_attachment(member.token());
  *call.mutable_outputs() = described.outputs();
  std::vector<std::span<std::byte>> outputs;
  int64_t end = kGuardBytes;
  for (v1::Tensor& output : *call.mutable_outputs()) {
    const int64_t bytes = std::ssize(output.content());
    if (end + bytes + 2 * kGuardBytes > kRegionBytes) return {};
    output.mutable_slice()->set_region(region);
    output.mutable_slice()->set_offset(end);
    outputs.push_back(shared.bytes().subspan(end, bytes));
    end += (bytes / kGuardBytes + 2) * kGuardBytes;
  }
  std::ranges::fill(shared.bytes().first(end), kGuard);
  for (const auto output : outputs) std::ranges::fill(output, stale);
  Execute(request);
  std::vector<std::byte> written;
  for (const auto output : outputs) {
    written.insert(written.end(), output.begin(), output.end());
    std::ranges::fill(output, kGuard);
  }
  Require(IsGuard(shared.bytes().first(end)), "a write beside an output");
  return written;
}

void Try(FuzzedDataProvider& data) {
  v1::ExecuteRequest request;
  if (data.ConsumeIntegralInRange(0, 7) == 7) {
    if (!request.ParseFromString(data.ConsumeRemainingBytesAsString())) return;
  } else {
    *request.mutable_call() = NearlyValidCall(data);
    FillInputs(*request.mutable_call(), data.ConsumeRemainingBytesAsString());
  }
  try {
    if (request.has_call()) server::PlanCall(request.call(), Backend::kCuda);
  } catch (const Error& error) {
    if (error.code() != Code::kFailedPrecondition) throw;  // cuDNN plans only on a GPU.
  }
  const v1::ExecuteResponse response = Execute(request);
  if (!request.has_call() || response.outputs().empty()) return;
  Require(ExecuteBetweenGuards(request, response, std::byte{0}) ==
              ExecuteBetweenGuards(request, response, std::byte{0xff}),
          "an output shows what its memory held before");
}

}  // namespace
}  // namespace outboard::testing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  const google::protobuf::LogSilencer quiet;
  FuzzedDataProvider data(bytes, size);
  try {
    outboard::testing::Try(data);
  } catch (const outboard::Error& error) {
    outboard::testing::RequireClear(error);
  }
  return 0;
}
