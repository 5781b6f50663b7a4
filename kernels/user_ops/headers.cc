#include "kernels/user_ops/headers.h"

#include "kernels/core/error.h"
#include "kernels/cpu/system.h"

namespace outboard::user_ops {
namespace {

// These follow a definition of the two 64-bit types.
constexpr std::string_view kPreamble = R"(
typedef signed char int8_t; typedef short int16_t; typedef int int32_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;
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

// Each is on a line, as NAME VALUE.
constexpr std::string_view kFloatLimits = R"(FLT_MAX 3.402823466e+38F
FLT_MIN 1.175494351e-38F
FLT_EPSILON 1.192092896e-07F
FLT_MANT_DIG 24
DBL_MAX 1.7976931348623157e+308
DBL_MIN 2.2250738585072014e-308
DBL_EPSILON 2.2204460492503131e-16
DBL_MANT_DIG 53)";

constexpr std::string_view kIntegerLimits = R"(CHAR_BIT 8
SCHAR_MIN (-128)
SCHAR_MAX 127
UCHAR_MAX 255
SHRT_MIN (-32768)
SHRT_MAX 32767
USHRT_MAX 65535
INT_MIN (-2147483647 - 1)
INT_MAX 2147483647
UINT_MAX 4294967295U
LONG_MIN (-LONG_MAX - 1)
LONG_MAX ((long)(~0UL >> 1))
ULONG_MAX (~0UL)
LLONG_MIN (-9223372036854775807LL - 1)
LLONG_MAX 9223372036854775807LL
ULLONG_MAX 18446744073709551615ULL)";

constexpr std::string_view kFixedWidthLimits = R"(INT8_MIN (-128)
INT8_MAX 127
UINT8_MAX 255
INT16_MIN (-32768)
INT16_MAX 32767
UINT16_MAX 65535
INT32_MIN (-2147483647 - 1)
INT32_MAX 2147483647
UINT32_MAX 4294967295U
INT64_MIN (-INT64_MAX - 1)
INT64_MAX 9223372036854775807
UINT64_MAX 18446744073709551615U
SIZE_MAX 18446744073709551615U)";

constexpr std::string_view kConstants = R"(M_E 2.7182818284590452354
M_LN2 0.69314718055994530942
M_PI 3.14159265358979323846
M_PI_2 1.57079632679489661923
M_SQRT2 1.41421356237309504880
M_SQRT1_2 0.70710678118654752440)";

// CUB's own cub.cuh has the device-wide parts too, which NVRTC cannot compile.
constexpr std::string_view kPartsOfCub = R"(block/block_adjacent_difference
block/block_discontinuity
block/block_exchange
block/block_histogram
block/block_load
block/block_merge_sort
block/block_radix_sort
block/block_reduce
block/block_scan
block/block_shuffle
block/block_store
warp/warp_exchange
warp/warp_load
warp/warp_merge_sort
warp/warp_reduce
warp/warp_scan
warp/warp_store)";

template <class Write>
std::string ForEachLine(std::string_view lines, Write write) {
  std::istringstream stream((std::string(lines)));
  std::string text;
  for (std::string line; std::getline(stream, line);) text += write(line);
  return text;
}

std::string Macros(std::string_view lines) {
  return ForEachLine(lines, [](const std::string& line) {
    return Text("#ifndef ", line.substr(0, line.find(' ')), "\n#define ", line, "\n#endif\n");
  });
}

ByName<std::string> MakeHeaders() {
  ByName<std::string> headers = {{"cuda.h", ""}, {"cuda_runtime.h", ""}};
  const auto add = [&](std::string_view name, const std::string& text) {
    headers[Text("c", name)] = headers[Text(name, ".h")] = text;
  };
  // NVRTC has their functions built in.
  for (const char* name : {"assert", "stddef", "stdio"}) add(name, "");
  add("float", Macros(kFloatLimits));
  add("limits", Macros(kIntegerLimits));
  add("math", Macros(kConstants));
  add("stdint", Macros(kFixedWidthLimits));
  headers["cub/cub.cuh"] = ForEachLine(
      kPartsOfCub, [](const std::string& part) { return Text("#include <cub/", part, ".cuh>\n"); });
  return headers;
}

}  // namespace

const ByName<std::string>& StandardHeaders() {
  static const ByName<std::string> kHeaders = MakeHeaders();
  return kHeaders;
}

// As under nvcc, except that CCCL insists on `long long`.
std::string Preamble(bool uses_cccl) {
  const char* wide = uses_cccl || kOnWindows ? "long long" : "long";
  return Text("typedef ", wide, " int64_t; typedef unsigned ", wide, " uint64_t;", kPreamble);
}

}  // namespace outboard::user_ops
