#include "client/load/workload.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/core/numeric.h"
#include "kernels/cpu/host.h"
#include "proto/wire/convert.h"

namespace outboard::load {
namespace {

constexpr size_t kSampledCalls = 3;

// Relative L2 error. Integers are exact, except for pixels, which are rounded from floats.
double ToleranceOf(DType dtype) {
  constexpr std::array kOfFloats = {4e-3, 3e-2, 1e-4, 1e-10};
  if (IsFloating(dtype)) return kOfFloats[static_cast<int>(dtype)];
  return dtype == DType::kUint8 ? 4e-3 : 0;
}

// Inputs that agree in this share their memory.
struct Contents {
  std::string name;
  DType dtype;
  std::optional<Range> range;

  auto operator<=>(const Contents&) const = default;
};

Contents ContentsOf(const Workload::Call& call, const v1::Tensor& input) {
  const DType dtype = SpecOf(input).dtype;
  if (call.ranges.contains(input.name()))
    return {input.name(), dtype, call.ranges.at(input.name())};
  if (IsFloating(dtype)) return {input.name(), dtype, std::nullopt};
  return {input.name(), dtype, Range(0, dtype == DType::kBool ? 1 : 255)};
}

void FillAtRandom(const Contents& contents, std::span<std::byte> bytes, std::minstd_rand& random) {
  VisitAnyType(contents.dtype, [&]<class T>() {
    std::uniform_real_distribution<float> fractions(-1, 1);
    const auto [least, greatest] = contents.range.value_or(Range());
    std::uniform_int_distribution<int32_t> integers(least, greatest);
    for (T& element : std::span(reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T))) {
      element =
          contents.range ? static_cast<T>(integers(random)) : static_cast<T>(fractions(random));
    }
  });
}

}  // namespace

bool Workload::Call::Matches(std::span<const std::byte> result) const {
  return VisitAnyType(output.dtype, [&]<class T>() {
    double error = 0;
    double size = 0;
    for (int64_t i = 0; i < output.elements(); ++i) {
      const auto truth = static_cast<double>(reinterpret_cast<const T*>(expected.data())[i]);
      error +=
          std::pow(static_cast<double>(reinterpret_cast<const T*>(result.data())[i]) - truth, 2);
      size += truth * truth;
    }
    return std::sqrt(error) <= ToleranceOf(output.dtype) * std::sqrt(size);
  });
}

std::pair<Channel::Payloads, std::span<std::byte>> Workload::Call::Within(std::byte* arena) const {
  Channel::Payloads inputs;
  for (size_t i = 0; i + 1 < offsets.size(); ++i)
    inputs.emplace_back(arena + offsets[i], extents[i]);
  return {inputs, {arena + offsets.back(), static_cast<size_t>(extents.back())}};
}

Workload::Workload(const Options& options, const Channel& channel) {
  for (const ListedCall& listed :
       ReadCalls(options, channel.Ask(&Channel::Stub::ListOperators, {}))) {
    v1::PlanRequest request;
    *request.mutable_call() = ToMessage(listed.signature);
    Call call = {.message = request.call(), .ranges = listed.ranges};
    try {
      *call.message.add_outputs() = channel.Ask(&Channel::Stub::Plan, request).outputs(0);
    } catch (const Error& error) {
      throw Error(error.code(), listed.origin + error.what());
    }
    call.output = SpecOf(call.message.outputs(0));
    sequence_.insert(sequence_.end(), listed.times, calls_.size());
    calls_.push_back(std::move(call));
  }
  LayOut();
}

void Workload::LayOut() {
  struct Block {
    int64_t bytes = 0, offset = 0;
  };
  std::map<Contents, Block> inputs;
  Block output;
  for (Call& call : calls_) {
    for (const v1::Tensor& input : call.message.inputs()) {
      const TensorSpec spec = SpecOf(input);
      Block& block = inputs[ContentsOf(call, input)];
      block.bytes = std::max(block.bytes, call.extents.emplace_back(spec.extent_bytes()));
    }
    output.bytes = std::max(output.bytes, call.extents.emplace_back(call.output.extent_bytes()));
  }
  for (auto& [key, block] : inputs)
    block.offset = std::exchange(output.offset, output.offset + RoundUp(block.bytes, kAlignment));
  const int64_t bytes = output.offset + RoundUp(output.bytes + 1, kAlignment);
  if (bytes > InstalledMemory() / 2)
    throw OutOfRange("shape", "the tensors take ", bytes, " bytes; use smaller ones");
  arena_.resize(bytes);
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): runs are to be alike.
  for (const auto& [key, block] : inputs)
    FillAtRandom(key, std::span(arena_).subspan(block.offset, block.bytes), random);
  for (Call& call : calls_) {
    for (const v1::Tensor& input : call.message.inputs())
      call.offsets.push_back(inputs[ContentsOf(call, input)].offset);
    call.offsets.push_back(output.offset);
  }
}

void Workload::ComputeSample(const Channel& channel) {
  std::vector<Call*> by_size;
  by_size.reserve(calls_.size());
  for (Call& call : calls_) by_size.push_back(&call);
  std::ranges::sort(by_size, {},
                    [](const Call* call) { return std::pair(call->extents.back(), call); });
  // Each operator's smallest calls, so that one with small tensors does not fill the sample.
  std::map<std::string, size_t> sampled;
  for (Call* call : by_size) {
    if (++sampled[call->message.operator_()] > kSampledCalls) continue;
    v1::Call message = call->message;
    message.set_use_reference(true);
    std::vector<std::byte> expected(call->extents.back());
    try {
      channel.Execute(message, call->Within(arena_.data()).first, {expected});
      call->expected = std::move(expected);
    } catch (const Error& error) {
      // Too large for the reference, or a user's kernel. The report shows if nothing was checked.
      if (error.code() != Code::kResourceExhausted && error.code() != Code::kFailedPrecondition)
        throw;
    }
  }
}

}  // namespace outboard::load
