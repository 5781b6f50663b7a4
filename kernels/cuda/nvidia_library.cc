#include "kernels/cuda/nvidia_library.h"

namespace outboard {

std::vector<std::filesystem::path> PlacesOfNvidiaLibrary(std::string_view package,
                                                         std::initializer_list<const char*> files) {
  constexpr const char* kInCuda13 = kOnWindows ? "cu13/bin/x86_64" : "cu13/lib";
  constexpr const char* kInPackage = kOnWindows ? "bin" : "lib";
  std::istringstream list(Variable("OUTBOARD_NVIDIA_PATH").value_or(""));
  std::vector<std::filesystem::path> places;
  for (std::string entry; std::getline(list, entry, kOnWindows ? ';' : ':');) {
    if (entry.empty()) continue;
    const std::filesystem::path root = PathOf(entry);
    for (const auto& folder : {root / kInCuda13, root / package / kInPackage, root}) {
      for (const char* file : files) {
        std::error_code unreadable;
        if (std::filesystem::exists(folder / file, unreadable)) places.push_back(folder / file);
      }
    }
  }
  places.insert(places.end(), files.begin(), files.end());
  return places;
}

}  // namespace outboard
