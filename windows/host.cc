#include "kernels/cpu/host.h"

#include <windows.h>

#include <bit>

namespace outboard {

int UsableCores() {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  // A process that spans several groups of 64 processors has no mask.
  return own != 0 ? std::popcount(own)
                  : static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

int64_t InstalledMemory() {
  static const int64_t bytes = [] {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    return static_cast<int64_t>(status.ullTotalPhys);
  }();
  return bytes;
}

// Windows gives large pages only to privileged processes, and only as memory is allocated.
void PreferHugePages(std::byte* /*memory*/, int64_t /*bytes*/) {}

}  // namespace outboard
