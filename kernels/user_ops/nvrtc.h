// NVIDIA's run-time compiler, loaded on demand.
#pragma once

#include <string>

#include "kernels/core/signature.h"

namespace outboard::user_ops {

struct KernelSource {
  std::string source;
  ByName<std::string> headers;  // With CUDA's own, all that it can include.
  Names kernels;
  bool uses_cccl;
  int architecture;  // As in sm_90.
};

struct Module {
  Names symbols;             // Of the source's kernels.
  std::string machine_code;  // Or PTX, for a GPU that is newer than the compiler.
};

// Names the release of the compiler and of its headers. Throws an Error that says what to install.
std::string CompilerIdentity(int architecture);

// Throws an Error that says what to install, if this machine's driver cannot load the code.
void CheckCompilerSuitsDriver(int architecture);

// Throws an Error with the compiler's messages. Thread-safe.
Module Compile(const KernelSource& program);

}  // namespace outboard::user_ops
