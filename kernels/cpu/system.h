// What the libraries need of the operating system, beyond standard C++.
//
// A file named NAME_linux.cc is the only place for Linux's own calls. The build for Windows leaves
// those files out, and takes the same functions from windows/. Narrow strings, those of paths too,
// are UTF-8 on both, and become paths through PathOf.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace outboard {

#ifdef _WIN32
inline constexpr bool kOnWindows = true;
#else
inline constexpr bool kOnWindows = false;
#endif

// On Windows, a path's own constructor takes each byte for a character.
inline std::filesystem::path PathOf(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

// How to spell an existing path for a library that opens files by narrow names, as NVRTC does.
std::string NarrowNameOf(const std::filesystem::path& path);

// Each of these three gives null if it cannot. A library stays loaded.
// A bare name is looked for in the system's places.
void* OpenLibrary(const std::filesystem::path& file);
// One of this name that the process has loaded already.
void* LoadedLibrary(const char* name);
// A copy that no other library will find by its name. Windows has no such thing.
void* OpenLibraryApart(const std::filesystem::path& file);

// Null if the library, which must not be null, lacks it.
void* FindSymbol(void* library, const char* name);
// The same in all that the process has loaded, such as its Python interpreter.
void* FindSymbolInProcess(const char* name);
// Absolute, and without links.
std::filesystem::path FileOfLibrary(void* library);

// The environment's, as it is now. On Windows, std::getenv misses what Python has set.
std::optional<std::string> Variable(const char* name);

// Outboard's folder among the user's caches, which is made if need be. There is none if other users
// could write to it, and so choose the code that is loaded from there.
std::optional<std::filesystem::path> PrivateCacheFolder();

bool OnMainThread();
// Has every child that is forked from now on call `reset` first. Windows never forks.
void InForkedChildren(void (*reset)());

}  // namespace outboard
