#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace outboard {

// The wire and the native library carry these numbers, so new types go at the end.
enum class DType : uint8_t {
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kInt32,
  kUint8,
  kInt64,
  kBool,
  kInt8,
  kInt16,
  kUint16,
  kUint32,
  kUint64
};

inline constexpr std::array<std::string_view, 13> kTypeNames = {
    "float16", "bfloat16", "float32", "float64", "int32",  "uint8", "int64",
    "bool",    "int8",     "int16",   "uint16",  "uint32", "uint64"};

std::ostream& operator<<(std::ostream& stream, DType dtype);

constexpr int64_t SizeOf(DType dtype) {
  constexpr std::array<int, kTypeNames.size()> kSizes = {2, 2, 4, 8, 4, 1, 8, 1, 1, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

constexpr bool IsFloating(DType dtype) { return dtype <= DType::kFloat64; }

// The type in which data of `dtype` is computed.
constexpr DType ComputeType(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

using Dims = std::vector<int64_t>;

std::string ToString(const Dims& dims);

inline constexpr int kMaxRank = 32;
// Far above any memory, and low enough that no byte count overflows.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// A tensor without its data. Strides count elements. The methods assume a valid spec.
struct TensorSpec {
  DType dtype = DType::kFloat32;
  Dims shape;
  Dims strides;

  static TensorSpec Contiguous(DType dtype, Dims shape);
  // Row-major, except that `axis` varies fastest: channels-last when it is the channel axis.
  static TensorSpec WithInnermost(DType dtype, Dims shape, int axis);
  // Row-major, except that `axis` comes right after the batch axis in memory.
  static TensorSpec WithPlanes(DType dtype, Dims shape, int axis);

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const;
  // The bytes from the first element to the end of the last, gaps included.
  int64_t extent_bytes() const;
  // Whether the elements fill their extent exactly once, in any axis order.
  bool dense() const;
  // Whether two elements may share an address.
  bool overlaps_itself() const;

  // Whether `other`, of the same shape, has the same type and puts each element at the same place.
  bool SameLayout(const TensorSpec& other) const;
  // This layout if it is dense, else row-major.
  TensorSpec Densified() const;
  TensorSpec As(DType type) const { return {type, shape, strides}; }
};

// These throw an Error that names `field`.
void ValidateShape(std::string_view field, const Dims& shape);
void ValidateSpec(std::string_view field, const TensorSpec& spec);

// Memory that somebody else owns, on the host or the GPU.
struct TensorView {
  TensorSpec spec;
  std::byte* data = nullptr;
};

}  // namespace outboard
