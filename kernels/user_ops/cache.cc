// An entry has three parts:
//
//   a line     the fingerprint of the rest, the size of the key, and the kernels' symbols
//   the code
//   the key    all that the code was made from, so that no other source can ever pass for it

#include "kernels/user_ops/cache.h"

#include <random>

#include "kernels/cpu/system.h"
#include "kernels/user_ops/text.h"

namespace outboard::user_ops {
namespace {

namespace fs = std::filesystem;

// Raise it when Compile makes other code of the same source.
constexpr int kFormat = 2;

std::string KeyOf(const KernelSource& program) {
  std::string key = Text(kFormat, " ", CompilerIdentity(program.architecture), " ",
                         program.architecture, " ", program.source.size(), " ", program.source);
  for (const auto& [name, text] : program.headers)
    key += Text(name.size(), " ", name, text.size(), " ", text);
  return key;
}

std::optional<Module> Recall(const fs::path& path, const std::string& key) {
  const std::string entry = ContentsOf(path).value_or("");
  const std::string rest = entry.substr(entry.find(' ') + 1);
  if (!entry.starts_with(Fingerprint(rest) + " ") || !rest.ends_with(key)) return std::nullopt;
  const size_t code = rest.find('\n') + 1;
  std::istringstream line(rest.substr(0, code));
  if (size_t size = 0; !(line >> size) || size != key.size()) return std::nullopt;
  return Module{Names(std::istream_iterator<std::string>(line), {}),
                rest.substr(code, rest.size() - key.size() - code)};
}

// An entry appears whole or not at all. A full disk only costs the next start its time.
void Keep(const fs::path& path, const std::string& key, const Module& module) {
  std::string rest = Text(key.size());
  for (const std::string& symbol : module.symbols) rest += " " + symbol;
  rest += "\n" + module.machine_code + key;
  const fs::path draft = PathOf(Text(path.string(), ".", std::random_device()()));
  std::ofstream(draft, std::ios::binary) << Fingerprint(rest) << " " << rest;
  std::error_code failure;
  fs::rename(draft, path, failure);
  if (failure) fs::remove(draft, failure);
}

}  // namespace

Module CompileOrRecall(const KernelSource& program) {
  const std::optional<fs::path> folder = PrivateCacheFolder();
  if (!folder) return Compile(program);
  const std::string key = KeyOf(program);
  const fs::path path = *folder / Fingerprint(key);
  if (auto recalled = Recall(path, key)) return *std::move(recalled);
  Module module = Compile(program);
  Keep(path, key, module);
  return module;
}

}  // namespace outboard::user_ops
