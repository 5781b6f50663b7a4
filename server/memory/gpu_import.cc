#include "server/memory/gpu_import.h"

#include <bit>
#include <cstring>

#include "kernels/cuda/cuda_check.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/dry_run.h"

namespace outboard::server {
namespace {

constexpr uint64_t kLargestRange = uint64_t{1} << 40;

CUdeviceptr AddressOf(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

// The bytes from `address` to the end of its allocation.
uint64_t MappedBytes(const void* address) {
  CUdeviceptr base = 0;
  size_t size = 0;
  if (Driver().cuMemGetAddressRange(&base, &size, AddressOf(address)) != CUDA_SUCCESS) return 0;
  return base + size - AddressOf(address);
}

// A lane holds a region only until its kernels are enqueued, and unmapping does not wait for them.
void FinishEnqueuedWork(int gpu) {
  cudaSetDevice(gpu);
  WaitForDevice();
}

void CheckPiece(CUresult result, std::string_view action) {
  try {
    CheckDriver(result, action);
  } catch (const Error& error) {
    if (error.code() == Code::kResourceExhausted) throw;
    throw InvalidArgument("descriptor", error.what(), "; export live memory of the server's GPU, ",
                          "and release a piece before registering another in its place");
  }
}

}  // namespace

std::unique_ptr<Region> GpuImporter::Import(
    const v1::AttachmentRequest::RegisterCuda& allocation) const {
  const std::string& handle = allocation.ipc_handle();
  cudaIpcMemHandle_t ipc = {};
  if (handle.size() != sizeof ipc) {
    throw InvalidArgument("ipc_handle", "has ", handle.size(), " bytes; send the ", sizeof ipc,
                          " of a cudaIpcMemHandle_t");
  }
  std::memcpy(&ipc, handle.data(), sizeof ipc);
  CheckCuda(cudaSetDevice(gpu_), "selecting the GPU");
  void* base = nullptr;
  if (const cudaError_t result = cudaIpcOpenMemHandle(&base, ipc, cudaIpcMemLazyEnablePeerAccess);
      result != cudaSuccess) {
    if (result == cudaErrorMemoryAllocation) CheckCuda(result, "mapping a client's memory");
    throw InvalidArgument("ipc_handle", "does not open (", cudaGetErrorString(result),
                          "); export a live cudaMalloc allocation on the server's GPU");
  }
  const std::shared_ptr<std::byte> memory(static_cast<std::byte*>(base),
                                          [gpu = gpu_](std::byte* start) {
                                            FinishEnqueuedWork(gpu);
                                            cudaIpcCloseMemHandle(start);
                                          });
  CheckRegionSize(allocation.size(), MappedBytes(base));
  return std::make_unique<Region>(memory, allocation.size(), Region::Traits{.on_gpu = true});
}

std::shared_ptr<std::byte> GpuImporter::RangeFor(const v1::AttachmentRequest::RegisterVmm& piece) {
  std::erase_if(ranges_, [](const auto& range) { return range.second.expired(); });
  const uint64_t size = piece.range_size();
  std::weak_ptr<std::byte>& known = ranges_[{piece.range(), size}];
  if (auto range = known.lock()) return range;
  CUdeviceptr start = 0;
  CheckPiece(Driver().cuMemAddressReserve(&start, size, 0, 0, 0), "reserving addresses");
  std::shared_ptr<std::byte> range(std::bit_cast<std::byte*>(start), [size](std::byte* base) {
    Driver().cuMemAddressFree(AddressOf(base), size);
  });
  known = range;
  return range;
}

std::unique_ptr<Region> GpuImporter::Import(const v1::AttachmentRequest::RegisterVmm& piece,
                                            const Descriptor& file) {
  if (piece.range_size() > kLargestRange || piece.offset() > piece.range_size()) {
    throw OutOfRange("range_size", "is ", piece.range_size(), " and the offset ", piece.offset(),
                     "; give a range of up to 2^40 bytes that holds the piece");
  }
  const uint64_t size = piece.size();
  CheckRegionSize(size, piece.range_size() - piece.offset());
  CheckCuda(cudaSetDevice(gpu_), "selecting the GPU");
  const std::shared_ptr<std::byte> range = RangeFor(piece);
  std::byte* base = range.get() + piece.offset();

  CUmemGenericAllocationHandle handle = 0;
  CheckPiece(
      Driver().cuMemImportFromShareableHandle(&handle, std::bit_cast<void*>(intptr_t{file.get()}),
                                              CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
      "importing it");
  const CUresult mapped = Driver().cuMemMap(AddressOf(base), size, 0, handle, 0);
  Driver().cuMemRelease(handle);  // The mapping keeps the memory.
  CheckPiece(mapped, "mapping it");
  const std::shared_ptr<std::byte> memory(base, [gpu = gpu_, range, size](std::byte* start) {
    FinishEnqueuedWork(gpu);
    Driver().cuMemUnmap(AddressOf(start), size);
  });
  const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu_},
                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CheckPiece(Driver().cuMemSetAccess(AddressOf(base), size, &access, 1), "granting access to it");
  return std::make_unique<Region>(memory, size,
                                  Region::Traits{.on_gpu = true, .range = range.get()});
}

}  // namespace outboard::server
