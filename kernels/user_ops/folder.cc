#include "kernels/user_ops/folder.h"

#include <algorithm>
#include <set>

#include "kernels/cpu/host.h"
#include "kernels/cpu/system.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/user_ops/registry.h"
#include "kernels/user_ops/source.h"
#include "kernels/user_ops/text.h"

namespace outboard::user_ops {
namespace {

namespace fs = std::filesystem;

constexpr auto kSourceEndings = NameList(".cu", ".cuh", ".h", ".hpp");
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

}  // namespace

Folder::Folder(const std::string& path, bool has_gpu) : path(path) {
  std::error_code failure;
  const fs::directory_iterator files(PathOf(path), failure);
  if (failure) {
    throw Error(Code::kInvalidArgument, Text("cannot read the folder of operators '",
                                             Printable(path), "': ", failure.message()));
  }
  std::set<std::string> names;
  ByName<std::string> sources;
  for (const fs::directory_entry& entry : files) {
    const fs::path& file = entry.path();
    const std::string ending = file.extension().string();
    if (file.filename().string().starts_with('.')) continue;  // Editors and archivers leave these.
    if (ending == ".toml" || ending == ".cu") names.insert(file.stem().string());
    if (std::ranges::count(kSourceEndings, ending) == 0) continue;
    if (const auto text = ContentsOf(file)) {
      sources[file.filename().string()] =
          text->substr(text->starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
    }
  }
  for (const std::string& name : names) Add(name, sources, has_gpu);
  for (const std::string& name : names) {
    if (!operators.contains(name)) continue;
    const Manifest& manifest = operators.at(name)->manifest();
    if (manifest.gradient.empty()) continue;
    try {
      const auto gradient = operators.find(manifest.gradient);
      if (gradient == operators.end()) {
        throw InvalidArgument("gradient", "'", Printable(manifest.gradient),
                              "' is no working operator of this folder");
      }
      CheckGradient(manifest, gradient->second->manifest());
    } catch (const Error& error) {
      Reject(name, Text(name, ".toml: ", error.what()));
    }
  }
}

void Folder::Add(const std::string& name, const ByName<std::string>& sources, bool has_gpu) {
  const auto manifest = ContentsOf(PathOf(path) / PathOf(name + ".toml"));
  const std::string shown = Printable(name);
  if (!IsIdentifier(name)) {
    broken[shown] = Text(
        shown, ": the files' name is the kernel's, so use a letter, then letters, digits and _");
    return;
  }
  if (!manifest || !sources.contains(name + ".cu")) {
    broken[name] = Text(name, manifest ? ".cu" : ".toml",
                        ": the file is missing or unreadable; an operator needs a .cu and a .toml");
    return;
  }
  ByName<std::string> files = FilesReachedFrom(name + ".cu", sources);
  std::string fingerprint = Fingerprint(*manifest);
  for (const auto& [file, text] : files) {
    fingerprint = Fingerprint(Text(fingerprint, " ", file, " ", text));
    if (text.find('\0') == std::string::npos) continue;
    broken[name] = Text(Printable(file), ": the file is UTF-16 or binary; save it as UTF-8");
    return;
  }
  try {
    auto op = FindPublished(NameInCalls(name));
    if (!op || op->fingerprint() != fingerprint) {
      op = std::make_shared<UserOperator>(Manifest(name, *manifest), std::move(files), fingerprint,
                                          has_gpu);
    }
    operators.emplace(name, std::move(op));
  } catch (const Error& error) {
    broken[name] = Text(name, ".toml: ", error.what());
  }
}

void Folder::Compile(int architecture, int threads) {
  struct Compilation {
    std::string name;
    DType type;
    std::string problem = {};
  };
  std::vector<Compilation> compilations;
  for (const auto& [name, op] : operators) {
    for (const DType type : op->manifest().types) compilations.push_back({name, type});
  }
  if (compilations.empty()) return;
  constexpr double kCostOfCompiling = 1e9;
  ThreadPool pool(std::min(threads, static_cast<int>(compilations.size())));
  pool.ParallelFor(std::ssize(compilations), kCostOfCompiling, [&](int64_t begin, int64_t end) {
    for (Compilation& one : std::span(compilations).subspan(begin, end - begin)) {
      try {
        operators.at(one.name)->CompiledFor(one.type, architecture);
      } catch (const std::exception&) {
        one.problem = CurrentError().what();
      }
    }
  });
  std::erase_if(compilations, [](const Compilation& one) { return one.problem.empty(); });
  // First, so that an operator's own problem is told rather than its gradient's.
  for (const Compilation& one : compilations) broken.try_emplace(one.name, one.problem);
  for (const Compilation& one : compilations) Reject(one.name, one.problem);
}

void Folder::Reject(std::string name, const std::string& problem) {
  broken.try_emplace(name, problem);
  for (Names rejected = {std::move(name)}; !rejected.empty();) {
    const std::string last = std::move(rejected.back());
    rejected.pop_back();
    operators.erase(last);
    for (const auto& [other, op] : operators) {
      if (op->manifest().gradient != last) continue;
      broken.try_emplace(other, Text(other, ".toml: gradient: ", last, " does not work"));
      rejected.push_back(other);
    }
  }
}

Report Check(const std::string& path, int architecture, int threads) {
  Folder folder(path, false);
  folder.Compile(architecture, threads);
  Report report;
  for (const auto& [name, op] : folder.operators)
    report.working += Text(name, ": compiles for ", Join(op->manifest().types), "\n");
  for (const auto& [name, problem] : folder.broken) report.problems += problem + "\n";
  if (folder.operators.empty() && folder.broken.empty())
    report.problems = Printable(path) + " holds no operator; add a NAME.cu and a NAME.toml\n";
  return report;
}

}  // namespace outboard::user_ops
