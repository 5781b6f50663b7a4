// Finds the copies of NVRTC 12 and 13 on this machine, and picks one for a GPU. Its interface is
// declared here, so that building needs no NVRTC.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/nvidia_library.h"

namespace outboard::user_ops {

// One copy. Each of its functions returns a status, of which 0 is success.
class Nvrtc {
  using Texts = const char* const*;

  LibraryFunction Find(const char* name) const { return {library_, name}; }

  void* library_;
  int major_ = 0;
  std::vector<int> architectures_;

 public:
  struct Output {
    int (*size)(void* program, size_t* size);
    int (*copy)(void* program, char* bytes);
  };

  explicit Nvrtc(void* library);

  void Check(int status) const;
  // Whether the driver can load its code. True without a driver.
  bool SuitsDriver() const;
  // As in sm_90. 0 if all that it knows are newer.
  int NewestArchitectureUpTo(int architecture) const;

  std::string release;  // Such as 12.9.
  std::string identity;
  std::optional<std::filesystem::path> headers;
  std::optional<std::filesystem::path> cccl;  // The headers of CUB and libcu++.

  int (*create)(void** program, const char* source, const char* name, int count, Texts headers,
                Texts names) = Find("nvrtcCreateProgram");
  int (*destroy)(void** program) = Find("nvrtcDestroyProgram");
  int (*add_name)(void* program, const char* expression) = Find("nvrtcAddNameExpression");
  int (*symbol_of)(void* program, const char* expression,
                   const char** symbol) = Find("nvrtcGetLoweredName");
  int (*compile)(void* program, int count, Texts options) = Find("nvrtcCompileProgram");
  const char* (*describe)(int status) = Find("nvrtcGetErrorString");
  Output log = {Find("nvrtcGetProgramLogSize"), Find("nvrtcGetProgramLog")};
  Output machine_code = {Find("nvrtcGetCUBINSize"), Find("nvrtcGetCUBIN")};
  Output ptx = {Find("nvrtcGetPTXSize"), Find("nvrtcGetPTX")};
};

// Of the copies that can compile for `architecture`, prefers one that suits the driver, then one
// with CUDA's headers, then one that knows the very architecture, then one with CCCL. Throws if
// there is none. Thread-safe.
const Nvrtc& NvrtcFor(int architecture);

// The problem, and what to install.
Error NeedsOtherNvrtc(std::string_view problem);

}  // namespace outboard::user_ops
