#include "server/memory/region.h"

#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

namespace outboard::server {

std::byte* Region::Pin(int gpu) const {
  std::call_once(pinning_, [&] {
    if (cudaSetDevice(gpu) != cudaSuccess ||
        cudaHostRegister(base(), size_, cudaHostRegisterMapped) != cudaSuccess) {
      return;
    }
    void* seen_by_gpu = nullptr;
    cudaHostGetDevicePointer(&seen_by_gpu, base(), 0);
    pinned_.reset(static_cast<std::byte*>(seen_by_gpu), [gpu, host = base()](std::byte*) {
      cudaSetDevice(gpu);
      cudaHostUnregister(host);
    });
  });
  return pinned_.get();
}

void CheckRegionSize(uint64_t size, uint64_t available) {
  if (size == 0 || size > available) {
    throw OutOfRange("size", "is ", size, " but the memory has ", available,
                     " bytes; register between one byte and all of them");
  }
}

std::unique_ptr<Region> MapSealedFile(const Descriptor& file, uint64_t size) {
  // Touching a page that a file has lost, or that huge pages cannot supply, raises SIGBUS.
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct statfs system = {};
  struct stat status = {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstatfs(file.get(), &system) != 0 ||
      system.f_type != TMPFS_MAGIC || fstat(file.get(), &status) != 0) {
    throw InvalidArgument("descriptor", "is missing or not sealed; ",
                          "send a memfd of ordinary pages with F_SEAL_SHRINK");
  }
  CheckRegionSize(size, status.st_size);
  void* base = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) {
    throw SystemError(errno == ENOMEM ? Code::kResourceExhausted : Code::kInvalidArgument,
                      "map the memfd for reading and writing");
  }
  const std::shared_ptr<std::byte> memory(static_cast<std::byte*>(base),
                                          [size](std::byte* start) { munmap(start, size); });
  return std::make_unique<Region>(memory, size, Region::Traits{});
}

}  // namespace outboard::server
