#include "kernels/cuda/driver.h"

#include <cstdlib>

#include "kernels/core/error.h"
#include "kernels/cpu/system.h"

namespace outboard {
namespace {

constexpr int kOldestDriver = CUDA_VERSION >= 13000 ? 580 : kOnWindows ? 528 : 525;

}  // namespace

void* FindDriverFunction(const char* name) {
  static void* const library = OpenLibrary(kOnWindows ? "nvcuda.dll" : "libcuda.so.1");
  return library != nullptr ? FindSymbol(library, name) : nullptr;
}

int DriverVersion() {
  if (const auto posed = Variable("OUTBOARD_TEST_DRIVER_VERSION")) {
    return static_cast<int>(std::strtol(posed->c_str(), nullptr, 10));
  }
  OUTBOARD_DRIVER_FUNCTION(cuDriverGetVersion);
  int version = 0;
  if (cuDriverGetVersion != nullptr) cuDriverGetVersion(&version);
  return version;
}

// Any driver of a major version runs what its later toolkits have compiled to machine code.
void CheckDriverVersion() {
  const int version = DriverVersion();
  if (version / 1000 >= CUDA_VERSION / 1000) return;
  const std::string found = version == 0 ? "no NVIDIA driver is installed"
                                         : Text("the NVIDIA driver supports only CUDA ",
                                                version / 1000, ".", version % 1000 / 10);
  throw Error(Code::kFailedPrecondition, Text(found, ", and this CUDA ", CUDA_VERSION / 1000,
                                              " build needs driver ", kOldestDriver, " or later"));
}

const DriverFunctions& Driver() {
  static const DriverFunctions functions;
  static const bool started = functions.cuInit != nullptr && functions.cuInit(0) == CUDA_SUCCESS;
  if (!started) throw Error(Code::kFailedPrecondition, "CUDA does not start; check nvidia-smi");
  return functions;
}

void CheckDriver(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  Driver().cuGetErrorString(result, &reason);
  throw Error(result == CUDA_ERROR_OUT_OF_MEMORY ? Code::kResourceExhausted : Code::kInternal,
              Text("CUDA failed ", action, ": ", reason != nullptr ? reason : "unknown error"));
}

}  // namespace outboard
