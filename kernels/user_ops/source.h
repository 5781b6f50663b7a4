// The program that NVRTC gets: the struct Args, which arguments.h fills, and then the user's file.
#pragma once

#include "kernels/user_ops/manifest.h"
#include "kernels/user_ops/nvrtc.h"

namespace outboard::user_ops {

// Those of a folder's `files` that `first` may include, itself too. Editing others changes nothing.
ByName<std::string> FilesReachedFrom(const std::string& first, const ByName<std::string>& files);

// Its kernels are in the order of the launches.
KernelSource KernelSourceFor(const Manifest& manifest, DType type, ByName<std::string> files,
                             int architecture);

}  // namespace outboard::user_ops
