#include "server/memory/region.h"

#include <cudaTypedefs.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cstdlib>
#include <cstring>

#include "kernels/core/cuda_check.h"

namespace outboard::server {
namespace {

// The bytes from `address` to the end of its allocation.
uint64_t MappedBytes(const void* address) {
  constexpr int kSinceVersion = 3020;
  void* function = nullptr;
  CheckCuda(cudaGetDriverEntryPointByVersion("cuMemGetAddressRange", &function, kSinceVersion,
                                             cudaEnableDefault),
            "looking up a driver function");
  const auto start = reinterpret_cast<CUdeviceptr>(address);
  CUdeviceptr base = 0;
  size_t size = 0;
  const auto get_range = reinterpret_cast<PFN_cuMemGetAddressRange_v3020>(function);
  return get_range(&base, &size, start) == CUDA_SUCCESS ? base + size - start : 0;
}

void CheckSize(uint64_t size, uint64_t available) {
  if (size == 0 || size > available) {
    throw OutOfRange("size", "is ", size, " but the memory has ", available,
                     " bytes; register between one byte and all of them");
  }
}

}  // namespace

Region MapSealedFile(const Descriptor& file, uint64_t size) {
  // Touching a page that a file has lost, or that huge pages cannot supply, raises SIGBUS.
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct statfs system = {};
  struct stat status = {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstatfs(file.get(), &system) != 0 ||
      system.f_type != TMPFS_MAGIC || fstat(file.get(), &status) != 0) {
    throw InvalidArgument("descriptor", "is missing or not sealed; ",
                          "send a memfd of ordinary pages with F_SEAL_SHRINK");
  }
  CheckSize(size, status.st_size);
  void* base = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) {
    throw SystemError(errno == ENOMEM ? Code::kResourceExhausted : Code::kInvalidArgument,
                      "map the memfd for reading and writing");
  }
  return {{static_cast<std::byte*>(base), [size](std::byte* start) { munmap(start, size); }}, size};
}

Region OpenCudaHandle(int gpu, std::string_view handle, uint64_t size) {
  cudaIpcMemHandle_t ipc = {};
  if (handle.size() != sizeof ipc) {
    throw InvalidArgument("ipc_handle", "has ", handle.size(), " bytes; send the ", sizeof ipc,
                          " of a cudaIpcMemHandle_t");
  }
  std::memcpy(&ipc, handle.data(), sizeof ipc);
  CheckCuda(cudaSetDevice(gpu), "selecting the GPU");
  void* base = nullptr;
  if (const cudaError_t result = cudaIpcOpenMemHandle(&base, ipc, cudaIpcMemLazyEnablePeerAccess);
      result != cudaSuccess) {
    throw InvalidArgument("ipc_handle", "does not open (", cudaGetErrorString(result),
                          "); export a live cudaMalloc allocation on the server's GPU");
  }
  const auto close = [gpu](std::byte* start) {
    cudaSetDevice(gpu);
    cudaIpcCloseMemHandle(start);
  };
  Region region{{static_cast<std::byte*>(base), close}, size, true};
  CheckSize(size, MappedBytes(base));
  return region;
}

std::shared_ptr<std::byte> AllocateHost(int64_t bytes) {
  if (bytes == 0) return nullptr;
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  void* memory = bytes <= installed ? std::malloc(bytes) : nullptr;
  if (memory == nullptr) {
    throw Error(Code::kResourceExhausted, Text("the server cannot allocate ", bytes,
                                               " bytes of host memory; split the call"));
  }
  return {static_cast<std::byte*>(memory), std::free};
}

}  // namespace outboard::server
