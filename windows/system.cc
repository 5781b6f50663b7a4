#include "kernels/cpu/system.h"

#include <windows.h>
// These need windows.h.
#include <psapi.h>
#include <tlhelp32.h>

#include <algorithm>
#include <sstream>
#include <vector>

namespace outboard {
namespace {

namespace fs = std::filesystem;

constexpr DWORD kLongestText = 32768;  // Of a path or a variable.

// Windows lists a process's threads in the order in which they started.
DWORD FirstThread() {
  HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
  THREADENTRY32 thread = {.dwSize = sizeof thread};
  bool found = Thread32First(snapshot, &thread) != 0;
  while (found && thread.th32OwnerProcessID != GetCurrentProcessId()) {
    found = Thread32Next(snapshot, &thread) != 0;
  }
  CloseHandle(snapshot);
  return found ? thread.th32ThreadID : 0;
}

}  // namespace

// Such a name is in the system's code page. A path's short form fits that, where the disk keeps
// one.
std::string NarrowNameOf(const fs::path& path) {
  std::wstring wide(kLongestText, L'\0');
  wide.resize(GetShortPathNameW(path.lexically_normal().c_str(), wide.data(), kLongestText));
  if (wide.empty()) wide = path;
  std::string narrow(kLongestText, '\0');
  narrow.resize(WideCharToMultiByte(CP_ACP, 0, wide.data(), static_cast<int>(wide.size()),
                                    narrow.data(), kLongestText, nullptr, nullptr));
  return narrow;
}

// No library comes from the working directory, which may hold a stranger's repository.
void* OpenLibrary(const fs::path& file) {
  if (file.has_parent_path()) {
    return LoadLibraryExW(fs::absolute(file).make_preferred().c_str(), nullptr,
                          LOAD_WITH_ALTERED_SEARCH_PATH);
  }
  if (void* library = LoadLibraryExW(file.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)) {
    return library;
  }
  std::istringstream folders(Variable("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, ';');) {
    if (!PathOf(folder).is_absolute()) continue;
    if (void* library = OpenLibrary(PathOf(folder) / file)) return library;
  }
  return nullptr;
}

void* LoadedLibrary(const char* name) { return GetModuleHandleW(fs::path(name).c_str()); }

void* OpenLibraryApart(const fs::path& /*file*/) { return nullptr; }

void* FindSymbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

void* FindSymbolInProcess(const char* name) {
  constexpr size_t kMostLibraries = 4096;
  std::vector<HMODULE> libraries(kMostLibraries);
  DWORD bytes = 0;
  EnumProcessModules(GetCurrentProcess(), libraries.data(), kMostLibraries * sizeof(void*), &bytes);
  libraries.resize(std::min(kMostLibraries, bytes / sizeof(void*)));
  for (HMODULE library : libraries) {
    if (void* found = FindSymbol(library, name)) return found;
  }
  return nullptr;
}

fs::path FileOfLibrary(void* library) {
  std::wstring file(kLongestText, L'\0');
  file.resize(GetModuleFileNameW(static_cast<HMODULE>(library), file.data(), kLongestText));
  return file;
}

// A path serves to convert between UTF-8 and UTF-16.
std::optional<std::string> Variable(const char* name) {
  std::wstring value(kLongestText, L'\0');
  value.resize(GetEnvironmentVariableW(fs::path(name).c_str(), value.data(), kLongestText));
  return value.empty() ? std::nullopt : std::optional(fs::path(value).string());
}

// What is made in a user's profile inherits its list of who may write there.
std::optional<fs::path> PrivateCacheFolder() {
  const fs::path folder = PathOf(Variable("LOCALAPPDATA").value_or("")) / "outboard";
  if (!folder.is_absolute()) return std::nullopt;
  std::error_code failure;
  fs::create_directories(folder, failure);
  return failure ? std::nullopt : std::optional(folder);
}

bool OnMainThread() {
  static const DWORD main_thread = FirstThread();
  return GetCurrentThreadId() == main_thread;
}

void InForkedChildren(void (* /*reset*/)()) {}

}  // namespace outboard
