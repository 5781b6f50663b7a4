// Element types and integer arithmetic, for host and device code alike.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "kernels/core/tensor.h"

#ifdef __CUDACC__
#define OUTBOARD_INLINE __host__ __device__ __forceinline__
// For rare branches of hot kernels.
#define OUTBOARD_OUT_OF_LINE __host__ __device__ __noinline__
#else
#define OUTBOARD_INLINE inline
#define OUTBOARD_OUT_OF_LINE
#endif

#ifdef __CUDA_ARCH__
#define OUTBOARD_PRAGMA(text) _Pragma(#text)
#define OUTBOARD_UNROLL OUTBOARD_PRAGMA(unroll)
#define OUTBOARD_UNROLL_BY(copies) OUTBOARD_PRAGMA(unroll copies)
#else
#define OUTBOARD_UNROLL
#define OUTBOARD_UNROLL_BY(copies)
#endif

namespace outboard {

using Half = __half;
using BFloat16 = __nv_bfloat16;

template <class T>
using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls `visit.operator()<T>()` with the element type of `dtype`. An integer comes as a floating
// type of its size, which serves only to move its bits. Not for types of one byte.
template <class Visit>
decltype(auto) VisitType(DType dtype, Visit&& visit) {
  if (dtype == DType::kBFloat16) return visit.template operator()<BFloat16>();
  if (SizeOf(dtype) == 2) return visit.template operator()<Half>();
  if (SizeOf(dtype) == 4) return visit.template operator()<float>();
  return visit.template operator()<double>();
}

// The same with the true type, for any `dtype`.
template <class Visit>
decltype(auto) VisitAnyType(DType dtype, Visit&& visit) {
  if (dtype == DType::kBool) return visit.template operator()<bool>();
  if (dtype == DType::kInt8) return visit.template operator()<int8_t>();
  if (dtype == DType::kInt16) return visit.template operator()<int16_t>();
  if (dtype == DType::kInt32) return visit.template operator()<int32_t>();
  if (dtype == DType::kInt64) return visit.template operator()<int64_t>();
  if (dtype == DType::kUint8) return visit.template operator()<uint8_t>();
  if (dtype == DType::kUint16) return visit.template operator()<uint16_t>();
  if (dtype == DType::kUint32) return visit.template operator()<uint32_t>();
  if (dtype == DType::kUint64) return visit.template operator()<uint64_t>();
  return VisitType(dtype, visit);
}

template <class T>
OUTBOARD_INLINE Compute<T> Widen(T value) {
  return static_cast<Compute<T>>(value);
}

template <class To, class From>
OUTBOARD_INLINE To Convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else {
    return static_cast<To>(Widen(value));
  }
}

// An array that goes with data of type T, and holds either T or its compute type: a bias, say.
template <class T>
struct Companion {
  void* data = nullptr;
  bool wide = false;

  OUTBOARD_INLINE explicit operator bool() const { return data != nullptr; }

  OUTBOARD_INLINE Compute<T> operator[](int64_t index) const {
    if (sizeof(T) > 2 || wide) return static_cast<const Compute<T>*>(data)[index];
    return Widen(static_cast<const T*>(data)[index]);
  }

  OUTBOARD_INLINE void Set(int64_t index, Compute<T> value) const {
    if (sizeof(T) > 2 || wide) {
      static_cast<Compute<T>*>(data)[index] = value;
    } else {
      static_cast<T*>(data)[index] = static_cast<T>(value);
    }
  }
};

// For a non-negative dividend.
template <class Int>
OUTBOARD_INLINE constexpr Int CeilDiv(Int dividend, std::type_identity_t<Int> divisor) {
  return (dividend + divisor - 1) / divisor;
}

template <class Int>
OUTBOARD_INLINE constexpr Int RoundUp(Int value, std::type_identity_t<Int> multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// Calls `visit.operator()<N>()` with N equal to `value`, which is among kValues.
template <int... kValues, class Visit>
void VisitInt(int value, Visit visit) {
  ((value == kValues ? visit.template operator()<kValues>() : void()), ...);
}

// Never negative, for a positive divisor.
template <class Int>
OUTBOARD_INLINE constexpr Int Modulo(Int dividend, std::type_identity_t<Int> divisor) {
  const Int remainder = dividend % divisor;
  return remainder < 0 ? remainder + divisor : remainder;
}

// For a positive divisor.
template <class Int>
OUTBOARD_INLINE constexpr Int FloorDiv(Int dividend, std::type_identity_t<Int> divisor) {
  return (dividend - Modulo(dividend, divisor)) / divisor;
}

// The size of equal parts of `total` that are no larger than `most`.
constexpr int EvenPart(int total, int most) {
  return CeilDiv(total, CeilDiv(total, most > 1 ? most : 1));
}

}  // namespace outboard
