#include "server/user_ops.h"

#include <absl/strings/str_split.h>

#include <filesystem>

#include "kernels/cpu/system.h"
#include "kernels/user_ops/registry.h"
#include "server/log.h"

namespace outboard::server {
namespace {

using user_ops::Cuda;
using user_ops::Folder;
using user_ops::UserOperator;

// Tests have a CPU server copy the tensors to a stand-in for the GPU, which no CUDA server can
// open.
std::optional<int> GpuFor(const Core& core) {
  return Variable("OUTBOARD_TEST_OPS_ON_FIRST_GPU") ? 0 : core.device.info().gpu;
}

// Growing the threads' stacks waits for the whole GPU. Once there are lanes, that would hold up
// their launches, for which the clients' kernels on that GPU are waiting in turn.
void MakeRoomFor(const user_ops::Function& function, bool is_serving) {
  size_t stack_bytes = 0;
  CheckDriver(Cuda().cuCtxGetLimit(&stack_bytes, CU_LIMIT_STACK_SIZE),
              "asking for the stacks' size");
  if (std::cmp_less_equal(function.local_bytes, stack_bytes)) return;
  if (is_serving) {
    throw Error(Code::kFailedPrecondition,
                Text("each thread needs ", function.local_bytes, " bytes of local memory, and the ",
                     "server has started with ", stack_bytes, "; restart the server"));
  }
  CheckDriver(Cuda().cuCtxSetLimit(CU_LIMIT_STACK_SIZE, function.local_bytes),
              Text("giving each thread ", function.local_bytes, " bytes of local memory"));
}

// So that nothing is left for the launch.
void LoadOntoGpu(Folder& folder, bool is_serving) {
  const auto operators = folder.operators;
  for (const auto& [name, op] : operators) {
    try {
      for (const DType type : op->manifest().types) {
        for (const auto& function : op->FunctionsFor(type)) MakeRoomFor(function, is_serving);
      }
    } catch (const Error& error) {
      folder.Reject(name, Text(name, ".cu: ", error.what()));
    }
  }
}

void LogOffer(const Folder& folder, bool has_gpu) {
  for (const auto& [name, problem] : folder.broken) {
    for (const std::string& line : Names(absl::StrSplit(problem, '\n', absl::SkipWhitespace())))
      Log(Severity::kError, "operator_broken", line, {{"operator", name}});
  }
  Names names;
  for (const auto& [name, op] : folder.operators) names.push_back(name);
  Log(has_gpu ? Severity::kInfo : Severity::kWarning, "user_operators",
      Text("operators from ", folder.path, has_gpu ? "" : ", which cannot run without a GPU", ": ",
           names.empty() ? "none" : Join(names)));
}

}  // namespace

UserOps::UserOps(Core& core, std::string path) : core_(core), path_(std::move(path)) {
  if (!path_.empty()) Read("", false);
}

std::shared_ptr<const UserOps::Offer> UserOps::offer() const {
  const Lock lock(mutex_);
  return offer_;
}

void UserOps::Reload(const std::string& token) {
  if (path_.empty())
    throw Error(Code::kFailedPrecondition, "this server has no --ops-dir; restart it with one");
  Read(token, true);
}

void UserOps::Read(const std::string& token, bool is_serving) {
  const Lock reading(reading_);
  const std::optional<int> gpu = GpuFor(core_);
  Folder folder(path_, gpu.has_value());
  const std::string real_path = std::filesystem::weakly_canonical(std::filesystem::absolute(path_));
  if (gpu) {
    folder.Compile(user_ops::ArchitectureOf(*gpu), core_.pool.threads());
    core_.device.Select();
    LoadOntoGpu(folder, is_serving);
  }
  // A lane's client cannot be told that its call is out of date, short of ending its process.
  user_ops::Publish(folder, [&](const UserOperator& leaving) {
    if (!core_.attachments.AnotherHasCallOf(leaving.op(), token)) return;
    throw Error(Code::kFailedPrecondition,
                Text(leaving.manifest().name, " has been edited, but another client of the server ",
                     "is using it; end that client, and load the folder again"));
  });
  const auto earlier = offer();
  if (!earlier || earlier->folder.operators != folder.operators ||
      earlier->folder.broken != folder.broken)
    LogOffer(folder, gpu.has_value());
  const Lock lock(mutex_);
  offer_ = std::make_shared<Offer>(Offer{std::move(folder), real_path});
}

}  // namespace outboard::server
