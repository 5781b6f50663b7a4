#include "kernels/user_ops/user_operator.h"

#include <algorithm>

#include "kernels/operators.h"
#include "kernels/user_ops/cache.h"
#include "kernels/user_ops/source.h"
#include "kernels/user_ops/user_kernel.h"

namespace outboard::user_ops {

std::string NameInCalls(const std::string& name) {
  return std::ranges::count(AllOperators(), name, &Operator::name) > 0 ? "ops." + name : name;
}

UserOperator::UserOperator(Manifest manifest, ByName<std::string> files, std::string fingerprint,
                           bool has_gpu)
    : manifest_(std::move(manifest)),
      files_(std::move(files)),
      fingerprint_(std::move(fingerprint)),
      name_(NameInCalls(manifest_.name)),
      has_gpu_(has_gpu) {
  for (const auto& input : manifest_.inputs) inputs_.emplace_back(input.name);
  for (const auto& output : manifest_.outputs) outputs_.emplace_back(output.name);
  for (const auto& [name, value] : manifest_.attributes) attributes_.emplace_back(name);
  op_ = {name_,       1,
         inputs_,     outputs_,
         attributes_, [this](Planner& planner) { return PlanUserKernel(*this, planner); }};
}

const Module& UserOperator::CompiledFor(DType type, int architecture) const {
  return modules_.FindOrMake({type, architecture}, [&] {
    try {
      return CompileOrRecall(KernelSourceFor(manifest_, type, files_, architecture));
    } catch (const Error& error) {
      throw Error(
          Code::kFailedPrecondition,
          Text(manifest_.name, ".cu does not compile with T = ", type, ":\n", error.what()));
    }
  });
}

const std::vector<Function>& UserOperator::FunctionsFor(DType type) const {
  CUcontext context = nullptr;
  CheckDriver(Driver().cuCtxGetCurrent(&context), "finding the GPU");
  return functions_.FindOrMake({type, context}, [&] {
    const int architecture = ArchitectureOf(CurrentGpu().value_or(0));
    CheckCompilerSuitsDriver(architecture);
    return Load(CompiledFor(type, architecture));
  });
}

}  // namespace outboard::user_ops
