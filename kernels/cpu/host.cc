#include "kernels/cpu/host.h"

#include <cstdlib>
#include <new>

namespace outboard {

std::shared_ptr<std::byte> AllocateHost(int64_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = bytes <= InstalledMemory() ? std::malloc(bytes) : nullptr;
  if (memory == nullptr) {
    throw Error(Code::kResourceExhausted,
                Text("cannot allocate ", bytes, " bytes of host memory; split the call"));
  }
  PreferHugePages(static_cast<std::byte*>(memory), bytes);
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
