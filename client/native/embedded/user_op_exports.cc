#include "client/native/status.h"
#include "kernels/user_ops/folder.h"
#include "kernels/user_ops/registry.h"

using namespace outboard;
using namespace outboard::native;
using namespace outboard::user_ops;

namespace {

OutboardTexts Kept(const Names& texts) {
  thread_local std::string kept;
  kept.clear();
  for (const std::string& text : texts) kept.append(text, 0, text.find('\0')).push_back('\0');
  return {kept.data(), kept.size()};
}

}  // namespace

int outboard_user_ops_load(const char* folder, OutboardTexts* texts) {
  return StatusOf([&] {
    const std::optional<int> gpu = CurrentGpu();
    Folder read(folder, gpu.has_value());
    if (gpu) read.Compile(ArchitectureOf(*gpu), UsableCores());
    Publish(read);
    Names fields;
    for (const auto& [name, working] : read.operators) {
      const Operator& op = working->op();
      fields.insert(fields.end(), {std::string(op.name), "", working->fingerprint(),
                                   NameInCalls(working->manifest().gradient), Join(op.inputs),
                                   Join(op.outputs), Join(op.attributes)});
    }
    for (const auto& [name, problem] : read.broken)
      fields.insert(fields.end(), {name, problem, "", "", "", "", ""});
    *texts = Kept(fields);
  });
}

int outboard_user_ops_check(const char* folder, int architecture, OutboardTexts* texts) {
  return StatusOf([&] {
    const Report report = Check(folder, architecture, UsableCores());
    *texts = Kept({report.working, report.problems});
  });
}
