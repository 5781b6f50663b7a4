#include "kernels/user_ops/nvrtc_library.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "kernels/cpu/mutex.h"
#include "kernels/cuda/driver.h"
#include "kernels/user_ops/text.h"

namespace outboard::user_ops {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRelease12 = kOnWindows ? "nvrtc64_120_0.dll" : "libnvrtc.so.12";
constexpr const char* kRelease13 = kOnWindows ? "nvrtc64_130_0.dll" : "libnvrtc.so.13";
constexpr const char* kVersionOfCub = "cub/version.cuh";

std::optional<fs::path> FirstWith(const char* file, std::initializer_list<fs::path> folders) {
  std::error_code unreadable;
  for (const fs::path& folder : folders) {
    if (folder.is_absolute() && fs::exists(folder / file, unreadable)) return folder;
  }
  return std::nullopt;
}

Nvrtc Choose(int architecture) {
  const auto merits = [&](const Nvrtc& nvrtc) {
    return std::tuple(nvrtc.SuitsDriver(), nvrtc.headers.has_value(),
                      nvrtc.NewestArchitectureUpTo(architecture) == architecture,
                      nvrtc.cccl.has_value());
  };
  std::optional<Nvrtc> best;
  std::string problem = "NVRTC was not found";
  for (const fs::path& place : PlacesOfNvidiaLibrary("cuda_nvrtc", {kRelease13, kRelease12})) {
    void* library = OpenLibrary(place);
    if (library == nullptr) continue;
    Nvrtc nvrtc(library);
    if (nvrtc.NewestArchitectureUpTo(architecture) == 0) {
      problem =
          Text("NVRTC ", nvrtc.release, " cannot compile for a GPU as old as sm_", architecture);
    } else if (merits(nvrtc) == std::tuple(true, true, true, true)) {
      return nvrtc;
    } else if (!best || merits(nvrtc) > merits(*best)) {
      best = std::move(nvrtc);
    }
  }
  if (!best) throw NeedsOtherNvrtc(problem);
  return *std::move(best);
}

}  // namespace

Nvrtc::Nvrtc(void* library) : library_(library) {
  int (*version)(int* major, int* minor) = Find("nvrtcVersion");
  int (*count_architectures)(int* count) = Find("nvrtcGetNumSupportedArchs");
  int (*list_architectures)(int* architectures) = Find("nvrtcGetSupportedArchs");
  int minor = 0;
  int count = 0;
  Check(version(&major_, &minor));
  Check(count_architectures(&count));
  architectures_.resize(count);
  Check(list_architectures(architectures_.data()));

  const fs::path file = FileOfLibrary(library_);
  const fs::path folder = file.parent_path();
  release = Text(major_, ".", minor);
  // It opens its other half by name, which would not find the one in a wheel.
  OpenLibrary(folder / (kOnWindows ? Text("nvrtc-builtins64_", major_, minor, ".dll")
                                   : Text("libnvrtc-builtins.so.", release)));
  // In a toolkit, conda or CUDA 13's wheels; in CUDA 12's wheels; in Debian's packages, and in
  // CUDA 13's wheels for Windows.
  headers = FirstWith("cuda_fp16.h", {folder / "../include", folder / "../../cuda_runtime/include",
                                      folder / "../../include"});
  // A framework's wheels bring NVRTC without CCCL, which a toolkit on the machine then supplies.
  const fs::path toolkit =
      PathOf(Variable("CUDA_HOME").value_or(Variable("CUDA_PATH").value_or("/usr/local/cuda")));
  const char* const within = major_ >= 13 ? "cccl" : "";
  if (headers) {
    cccl = FirstWith(kVersionOfCub, {*headers / within, folder / "../../cuda_cccl/include",
                                     toolkit / "include" / within});
  }
  identity = Text(release, " ", fs::file_size(file), " ",
                  cccl ? Fingerprint(ContentsOf(*cccl / kVersionOfCub).value_or("")) : "");
}

void Nvrtc::Check(int status) const {
  if (status != 0) throw Error(Code::kInternal, Text("NVRTC failed: ", describe(status)));
}

bool Nvrtc::SuitsDriver() const { return DriverVersion() == 0 || DriverVersion() / 1000 >= major_; }

int Nvrtc::NewestArchitectureUpTo(int architecture) const {
  int newest = 0;
  for (const int known : architectures_) {
    if (known <= architecture) newest = std::max(newest, known);
  }
  return newest;
}

const Nvrtc& NvrtcFor(int architecture) {
  static Mutex mutex;
  static std::map<int, Nvrtc> chosen OUTBOARD_GUARDED_BY(mutex);
  const Lock lock(mutex);
  if (!chosen.contains(architecture)) chosen.emplace(architecture, Choose(architecture));
  return chosen.at(architecture);
}

Error NeedsOtherNvrtc(std::string_view problem) {
  return {
      Code::kFailedPrecondition,
      Text(problem,
           "; pip install nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12 nvidia-cuda-cccl-cu12")};
}

}  // namespace outboard::user_ops
