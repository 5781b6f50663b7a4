#include "kernels/core/host.h"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <new>

namespace outboard {

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

std::shared_ptr<std::byte> AllocateHost(int64_t bytes) {
  if (bytes == 0) return nullptr;
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  void* memory = bytes <= installed ? std::malloc(bytes) : nullptr;
  if (memory == nullptr) {
    throw Error(Code::kResourceExhausted,
                Text("cannot allocate ", bytes, " bytes of host memory; split the call"));
  }
  return {static_cast<std::byte*>(memory), std::free};
}

Error CurrentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Code::kResourceExhausted, "out of host memory; split the call"};
  } catch (const std::exception& error) {
    return {Code::kInternal, Printable(error.what())};
  }
}

}  // namespace outboard
