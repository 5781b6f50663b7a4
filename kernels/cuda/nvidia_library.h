// NVIDIA's libraries that are loaded on demand, so that Outboard runs without them.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "kernels/core/error.h"
#include "kernels/cpu/system.h"

namespace outboard {

// What to give OpenLibrary for each copy of a library, best first. `files` are its names, and
// `package` is its folder in NVIDIA's wheels for CUDA 12. The folders in OUTBOARD_NVIDIA_PATH come
// first; each holds the wheels' packages, or the libraries themselves. Bare names follow, for the
// system's.
std::vector<std::filesystem::path> PlacesOfNvidiaLibrary(std::string_view package,
                                                         std::initializer_list<const char*> files);

// Converts to the function's pointer. Throws if the library lacks it.
class LibraryFunction {
 public:
  LibraryFunction(void* library, const char* name) : address_(FindSymbol(library, name)) {
    if (address_ == nullptr)
      throw Error(Code::kFailedPrecondition,
                  Text(name, " is missing from NVIDIA's library; update it"));
  }

  template <class Function>
  operator Function*() const {
    return reinterpret_cast<Function*>(address_);
  }

 private:
  void* address_;
};

}  // namespace outboard
