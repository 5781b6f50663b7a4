#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/cpu/host.h"

namespace outboard {

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

int64_t InstalledMemory() {
  static const int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return bytes;
}

void PreferHugePages(std::byte* memory, int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  const auto ragged = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(memory) % kHugePage);
  const int64_t pages = (bytes - ragged) / kHugePage;
  if (pages >= 2) madvise(memory + ragged, pages * kHugePage, MADV_HUGEPAGE);
}

}  // namespace outboard
