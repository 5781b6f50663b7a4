#include "tests/kernels/harness.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <list>

#include "kernels/core/call.h"
#include "kernels/core/numeric.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cuda/cuda_check.h"

namespace outboard::testing {
namespace {

// All ones is a NaN in every type, so reading poison shows in the result.
constexpr std::byte kPoison{0xff};
constexpr int64_t kGuardBytes = 256;

// Each element's offset, in row-major order. Independent of the copy routines under test.
std::vector<int64_t> OffsetsOf(const TensorSpec& spec) {
  std::vector<int64_t> offsets = {0};
  for (int axis = 0; axis < spec.rank(); ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < spec.shape[axis]; ++i)
        longer.push_back(offset + i * spec.strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

class Buffer {
 public:
  Buffer(int64_t size, int64_t before, int64_t after)
      : before_(before), bytes_(before + size + after, kPoison) {}

  std::byte* host() { return bytes_.data() + before_; }

  // Returns the address for `backend` to use.
  std::byte* Lend(Backend backend) {
    lent_ = bytes_;
    if (backend != Backend::kCuda) return host();
    void* memory = nullptr;
    CheckCuda(cudaMalloc(&memory, bytes_.size()), "allocating");
    gpu_.reset(static_cast<std::byte*>(memory), cudaFree);
    CheckCuda(cudaMemcpy(memory, bytes_.data(), bytes_.size(), cudaMemcpyDefault), "uploading");
    return gpu_.get() + before_;
  }

  void TakeBack() {
    if (!gpu_) return;
    CheckCuda(cudaMemcpy(bytes_.data(), gpu_.get(), bytes_.size(), cudaMemcpyDefault), "running");
  }

  bool Unchanged() const { return bytes_ == lent_; }

 private:
  int64_t before_;
  std::vector<std::byte> bytes_, lent_;
  std::shared_ptr<std::byte> gpu_;
};

int64_t RandomLead(DType dtype, Random& random) {
  return kGuardBytes + (random.OneIn(4) ? random.Int(1, 7) * SizeOf(dtype) : 0);
}

void Fill(Buffer& buffer, const TensorSpec& spec, const std::vector<double>& values) {
  VisitAnyType(spec.dtype, [&]<class T>() {
    auto value = values.begin();
    for (const int64_t offset : OffsetsOf(spec)) {
      reinterpret_cast<T*>(buffer.host())[offset] = static_cast<T>(*value++);
    }
  });
}

// Leaves poison in the elements' place.
Result Extract(Buffer& buffer, const TensorSpec& spec) {
  Result result{spec.dtype, {}};
  VisitAnyType(spec.dtype, [&]<class T>() {
    for (const int64_t offset : OffsetsOf(spec)) {
      result.values.push_back(static_cast<double>(reinterpret_cast<T*>(buffer.host())[offset]));
      std::fill_n(buffer.host() + offset * sizeof(T), sizeof(T), kPoison);
    }
  });
  return result;
}

}  // namespace

ByName<Result> Run(const Case& test_case, Backend backend, Random& random, int threads) {
  const Plan plan = MakePlan(test_case.signature, backend);
  ByName<Buffer> buffers;
  Operands operands;
  for (const auto& [name, spec] : test_case.signature.inputs) {
    // Ending with its allocation lets a memory checker see reads past an input.
    Buffer input(spec.extent_bytes(), RandomLead(spec.dtype, random),
                 random.OneIn(2) ? 0 : kGuardBytes);
    Fill(input, spec, test_case.values.at(name));
    operands.inputs[name] = {spec, buffers.emplace(name, input).first->second.Lend(backend)};
  }
  for (const auto& [name, planned] : plan.outputs()) {
    const TensorSpec spec =
        random.OneIn(6) ? RandomLayout(planned.dtype, planned.shape, random) : planned;
    const Buffer output(spec.extent_bytes(), RandomLead(spec.dtype, random), kGuardBytes);
    operands.outputs[name] = {spec, buffers.emplace(name, output).first->second.Lend(backend)};
  }

  const Call call(plan, operands);
  Buffer& workspace =
      buffers.emplace("workspace", Buffer(call.workspace_bytes(), kGuardBytes, kGuardBytes))
          .first->second;
  if (backend == Backend::kCuda) {
    call.Run(workspace.Lend(backend), cudaStream_t{});
  } else {
    ThreadPool pool(threads);
    call.Run(workspace.Lend(backend), pool);
  }

  for (auto& [name, buffer] : buffers) buffer.TakeBack();
  std::fill_n(workspace.host(), call.workspace_bytes(), kPoison);
  ByName<Result> results;
  for (const auto& [name, view] : operands.outputs) {
    results[name] = Extract(buffers.at(name), view.spec);
  }
  for (const auto& [name, buffer] : buffers) {
    EXPECT_TRUE(buffer.Unchanged()) << "a stray write in or around " << name;
  }
  return results;
}

void ExpectClose(const std::string& name, const Result& actual, const Result& expected) {
  if (actual.dtype == DType::kInt32) {
    EXPECT_EQ(actual.values, expected.values) << name;
    return;
  }
  if (actual.dtype == DType::kUint8) {  // One level, since it rounds down.
    EXPECT_THAT(actual.values, ::testing::Pointwise(::testing::DoubleNear(1), expected.values))
        << name;
    return;
  }
  const double rounding = std::array{0x1p-10, 0x1p-7, 0.0, 0.0}[static_cast<int>(actual.dtype)];
  double largest = 1;
  for (const double value : expected.values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const double arithmetic = largest * (actual.dtype == DType::kFloat64 ? 1e-12 : 2e-5);
  ASSERT_EQ(actual.values.size(), expected.values.size());
  for (size_t i = 0; i < actual.values.size(); ++i) {
    const double got = actual.values[i];
    const double want = expected.values[i];
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
    ASSERT_NEAR(got, want, rounding * std::abs(want) + arithmetic) << name << "[" << i << "]";
  }
}

void ExpectCloseInNorm(const std::string& name, const Result& actual, const Result& expected,
                       DType data, std::string_view op) {
  double error = 0;
  double norm = 1;
  for (size_t i = 0; i < actual.values.size(); ++i) {
    error += std::pow(actual.values[i] - expected.values[i], 2);
    norm += std::pow(expected.values[i], 2);
  }
  // A modulated layer rounds at up to six stages, and the terms of its derivatives partly cancel.
  const double stages = op.starts_with("modulated_conv2d") ? 4 : 1;
  EXPECT_LT(std::sqrt(error / norm), stages * (data == DType::kFloat16 ? 1e-3 : 8e-3)) << name;
}

std::optional<std::string> MissingGpu() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaSuccess) return std::nullopt;
  return Text("no usable GPU: ", cudaGetErrorString(result));
}

int Repetitions(int usual) {
  const char* effort = std::getenv("OUTBOARD_TEST_EFFORT");
  return static_cast<int>(std::ceil(usual * (effort != nullptr ? std::stod(effort) : 1)));
}

}  // namespace outboard::testing
