#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

#include "kernels/cpu/system.h"

namespace outboard {

namespace fs = std::filesystem;

std::string NarrowNameOf(const fs::path& path) { return path.string(); }

void* OpenLibrary(const fs::path& file) { return dlopen(file.c_str(), RTLD_LAZY); }

void* LoadedLibrary(const char* name) { return dlopen(name, RTLD_LAZY | RTLD_NOLOAD); }

void* OpenLibraryApart(const fs::path& file) {
  return dlmopen(LM_ID_NEWLM, file.c_str(), RTLD_LAZY);
}

void* FindSymbol(void* library, const char* name) { return dlsym(library, name); }

void* FindSymbolInProcess(const char* name) { return dlsym(RTLD_DEFAULT, name); }

fs::path FileOfLibrary(void* library) {
  link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return fs::canonical(map->l_name);
}

std::optional<std::string> Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

std::optional<fs::path> PrivateCacheFolder() {
  const auto path_in = [](const char* name) { return fs::path(Variable(name).value_or("")); };
  const fs::path caches = path_in("XDG_CACHE_HOME").is_absolute() ? path_in("XDG_CACHE_HOME")
                                                                  : path_in("HOME") / ".cache";
  if (!caches.is_absolute()) return std::nullopt;
  const fs::path folder = caches / "outboard";
  std::error_code ignored;
  fs::create_directories(caches, ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status = {};
  const bool is_private = stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() &&
                          (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return is_private ? std::optional(folder) : std::nullopt;
}

bool OnMainThread() { return syscall(SYS_gettid) == getpid(); }

void InForkedChildren(void (*reset)()) { pthread_atfork(nullptr, nullptr, reset); }

}  // namespace outboard
