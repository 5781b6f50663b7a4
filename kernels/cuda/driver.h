// The CUDA driver's functions that the runtime does not offer. The driver is loaded on first use,
// so the same binary runs where there is none.
#pragma once

#include <cuda.h>

#include <string_view>

namespace outboard {

// Null if the driver, or the function, is missing.
void* FindDriverFunction(const char* name);

// cuda.h renames a function to its current version, which the second macro lets happen.
#define OUTBOARD_QUOTE(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): a declared name cannot have them.
#define OUTBOARD_DRIVER_FUNCTION(name) \
  decltype(&::name) name =             \
      reinterpret_cast<decltype(&::name)>(FindDriverFunction(OUTBOARD_QUOTE(name)))
// NOLINTEND(bugprone-macro-parentheses)

struct DriverFunctions {
  OUTBOARD_DRIVER_FUNCTION(cuCtxGetCurrent);
  OUTBOARD_DRIVER_FUNCTION(cuCtxPopCurrent);
  OUTBOARD_DRIVER_FUNCTION(cuCtxPushCurrent);
  OUTBOARD_DRIVER_FUNCTION(cuCtxSynchronize);
  OUTBOARD_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain);
  OUTBOARD_DRIVER_FUNCTION(cuGetErrorString);
  OUTBOARD_DRIVER_FUNCTION(cuGraphDestroy);
  OUTBOARD_DRIVER_FUNCTION(cuGraphExecDestroy);
  OUTBOARD_DRIVER_FUNCTION(cuGraphInstantiateWithFlags);
  OUTBOARD_DRIVER_FUNCTION(cuInit);
  OUTBOARD_DRIVER_FUNCTION(cuLogsRegisterCallback);
  OUTBOARD_DRIVER_FUNCTION(cuMemAddressFree);
  OUTBOARD_DRIVER_FUNCTION(cuMemAddressReserve);
  OUTBOARD_DRIVER_FUNCTION(cuMemGetAddressRange);
  OUTBOARD_DRIVER_FUNCTION(cuMemHostGetDevicePointer);
  OUTBOARD_DRIVER_FUNCTION(cuMemHostRegister);
  OUTBOARD_DRIVER_FUNCTION(cuMemHostUnregister);
  OUTBOARD_DRIVER_FUNCTION(cuMemImportFromShareableHandle);
  OUTBOARD_DRIVER_FUNCTION(cuMemMap);
  OUTBOARD_DRIVER_FUNCTION(cuMemRelease);
  OUTBOARD_DRIVER_FUNCTION(cuMemSetAccess);
  OUTBOARD_DRIVER_FUNCTION(cuMemUnmap);
  OUTBOARD_DRIVER_FUNCTION(cuPointerGetAttributes);
  OUTBOARD_DRIVER_FUNCTION(cuStreamBatchMemOp);
  OUTBOARD_DRIVER_FUNCTION(cuStreamBeginCapture);
  OUTBOARD_DRIVER_FUNCTION(cuStreamEndCapture);
  OUTBOARD_DRIVER_FUNCTION(cuStreamGetId);
  OUTBOARD_DRIVER_FUNCTION(cuStreamIsCapturing);
  OUTBOARD_DRIVER_FUNCTION(cuStreamWriteValue32);
  OUTBOARD_DRIVER_FUNCTION(cuThreadExchangeStreamCaptureMode);
};

// The newest CUDA that the driver supports, such as 12020 for 12.2, or 0 without a driver. Tests
// can set it in OUTBOARD_TEST_DRIVER_VERSION.
int DriverVersion();

// Throws, and says which driver is needed, if there is none or it is too old for the kernels.
void CheckDriverVersion();

// Throws unless the driver starts.
const DriverFunctions& Driver();

void CheckDriver(CUresult result, std::string_view action);

}  // namespace outboard
