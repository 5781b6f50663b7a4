#include "kernels/user_ops/registry.h"

#include <algorithm>
#include <set>

#include "kernels/user_ops/folder.h"

namespace outboard::user_ops {
namespace {

struct Registry {
  struct Entry {
    std::string folder;
    std::shared_ptr<const UserOperator> op;
  };

  Mutex mutex;
  ByName<Entry> published OUTBOARD_GUARDED_BY(mutex);
  ByName<Names> names_by_folder OUTBOARD_GUARDED_BY(mutex);
  std::set<std::shared_ptr<const UserOperator>> ever_published OUTBOARD_GUARDED_BY(mutex);
};

// Never destroyed, since frameworks' threads outlive static objects.
Registry& TheRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

}  // namespace

void Publish(const Folder& folder, const Veto& veto) {
  Registry& registry = TheRegistry();
  const Lock lock(registry.mutex);
  ByName<Registry::Entry> next = registry.published;
  std::erase_if(next, [&](const auto& entry) { return entry.second.folder == folder.path; });
  for (const auto& [name, op] : folder.operators)
    next[std::string(op->op().name)] = {folder.path, op};
  for (const auto& [name, entry] : registry.published) {
    if (!next.contains(name) || next.at(name).op != entry.op) veto(*entry.op);
  }
  Names& names = registry.names_by_folder[folder.path] = {};
  for (const auto& [name, problem] : folder.broken) names.push_back(name);
  for (const auto& [name, op] : folder.operators) {
    names.push_back(name);
    registry.ever_published.insert(op);
  }
  registry.published = std::move(next);
}

std::shared_ptr<const UserOperator> FindPublished(std::string_view name_in_calls) {
  Registry& registry = TheRegistry();
  const Lock lock(registry.mutex);
  const auto found = registry.published.find(name_in_calls);
  return found == registry.published.end() ? nullptr : found->second.op;
}

const Operator* FindOperator(std::string_view name_in_calls) {
  const auto published = FindPublished(name_in_calls);
  return published ? &published->op() : nullptr;
}

Names PublishedNames() {
  Registry& registry = TheRegistry();
  const Lock lock(registry.mutex);
  Names names;
  for (const auto& [name, entry] : registry.published) names.push_back(name);
  return names;
}

bool IsInAFolder(std::string_view name) {
  Registry& registry = TheRegistry();
  const Lock lock(registry.mutex);
  return std::ranges::any_of(registry.names_by_folder, [&](const auto& folder) {
    return std::ranges::count(folder.second, name) > 0;
  });
}

}  // namespace outboard::user_ops
