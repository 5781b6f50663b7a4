#include "kernels/user_ops/nvrtc.h"

#include <memory>

#include "kernels/cpu/system.h"
#include "kernels/user_ops/nvrtc_library.h"
#include "kernels/user_ops/text.h"

namespace outboard::user_ops {
namespace {

std::string Fetch(const Nvrtc& nvrtc, void* program, const Nvrtc::Output& output) {
  size_t size = 0;
  nvrtc.Check(output.size(program, &size));
  std::string bytes(size, '\0');
  nvrtc.Check(output.copy(program, bytes.data()));
  return bytes;
}

std::vector<const char*> Pointers(const Names& texts) {
  std::vector<const char*> pointers;
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  return pointers;
}

Names OptionsFor(const Nvrtc& nvrtc, const KernelSource& program, int target) {
  // Without --no-source-include, a missing header would be taken from the working directory.
  Names options = {
      Text("--gpu-architecture=", target == program.architecture ? "sm_" : "compute_", target),
      "--std=c++20", "--no-source-include", "--device-as-default-execution-space"};
  const auto include = [&](const std::filesystem::path& folder) {
    options.push_back("--include-path=" + NarrowNameOf(folder));
  };
  if (nvrtc.headers) include(*nvrtc.headers);
  if (nvrtc.headers && nvrtc.cccl && program.uses_cccl) {
    include(*nvrtc.cccl);
    // These files include their neighbours, which that option hides.
    include(*nvrtc.headers / "cooperative_groups/details");
    include(*nvrtc.headers / "cooperative_groups");
    options.emplace_back("--disable-warnings");  // CUB's own would bury the user's error.
  }
  return options;
}

Error FailureOf(const Nvrtc& nvrtc, const KernelSource& program, const std::string& log) {
  const bool lacks_file = log.find("open source file") != std::string::npos;
  if (!nvrtc.headers && log.find("source file \"cuda_") != std::string::npos)
    return NeedsOtherNvrtc(Text(log, "\nNVRTC ", nvrtc.release, " lacks CUDA's headers"));
  if (lacks_file && program.uses_cccl && !nvrtc.cccl) {
    return NeedsOtherNvrtc(
        Text(log, "\nNVRTC ", nvrtc.release, " lacks the headers for CUB and cooperative groups"));
  }
  return {Code::kInvalidArgument, log};
}

// Such a barrier finds its memory through these registers, and ends the process unless the launch
// is a cooperative one. That would wait for the whole GPU, on which clients' kernels wait for us.
void CheckNoBarrierForTheGrid(std::string_view ptx) {
  if (ptx.find("%envreg") == std::string_view::npos) return;
  throw Error(Code::kInvalidArgument,
              "a kernel synchronises its whole grid, which Outboard cannot "
              "launch; split it there, and give each part a [[launch]]");
}

}  // namespace

std::string CompilerIdentity(int architecture) { return NvrtcFor(architecture).identity; }

void CheckCompilerSuitsDriver(int architecture) {
  const Nvrtc& nvrtc = NvrtcFor(architecture);
  if (!nvrtc.SuitsDriver())
    throw NeedsOtherNvrtc(Text("the driver is too old for the code of NVRTC ", nvrtc.release));
}

Module Compile(const KernelSource& program) {
  const Nvrtc& nvrtc = NvrtcFor(program.architecture);
  std::vector<const char*> names;
  std::vector<const char*> headers;
  for (const auto& [name, text] : program.headers) {
    names.push_back(name.c_str());
    headers.push_back(text.c_str());
  }
  void* handle = nullptr;
  nvrtc.Check(nvrtc.create(&handle, program.source.c_str(), "outboard",
                           static_cast<int>(names.size()), headers.data(), names.data()));
  const std::shared_ptr<void> destroy(handle, [&](void* made) { nvrtc.destroy(&made); });
  for (const std::string& kernel : program.kernels)
    nvrtc.Check(nvrtc.add_name(handle, ("&" + kernel).c_str()));
  // A GPU that this NVRTC does not know gets PTX. Its driver is newer, and so can compile that.
  const int target = nvrtc.NewestArchitectureUpTo(program.architecture);
  const Names options = OptionsFor(nvrtc, program, target);
  if (const int status =
          nvrtc.compile(handle, static_cast<int>(options.size()), Pointers(options).data());
      status != 0) {
    std::string log = Fetch(nvrtc, handle, nvrtc.log);
    log.pop_back();  // Its terminator.
    log = Stripped(log);
    throw FailureOf(nvrtc, program, log.empty() ? nvrtc.describe(status) : log);
  }
  Module module = {.machine_code = Fetch(nvrtc, handle, nvrtc.ptx)};
  if (program.uses_cccl) CheckNoBarrierForTheGrid(module.machine_code);
  if (target == program.architecture)
    module.machine_code = Fetch(nvrtc, handle, nvrtc.machine_code);
  for (const std::string& kernel : program.kernels) {
    const char* symbol = nullptr;
    nvrtc.Check(nvrtc.symbol_of(handle, ("&" + kernel).c_str(), &symbol));
    module.symbols.emplace_back(symbol);
  }
  return module;
}

}  // namespace outboard::user_ops
