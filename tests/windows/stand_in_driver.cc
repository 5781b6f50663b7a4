// What the stand-in driver of tests/frameworks needs besides, to be given kernels. It runs none.
//
// In the working directory, it leaves each module that it loads as N.fatbin, and in launches.txt a
// line with N and the kernel's name for each launch.
#include <cuda.h>

#include <cstring>
#include <fstream>
#include <string>

struct CUlib_st {
  int number;
};

struct CUfunc_st {
  int module;
  std::string name;
  int shared_bytes = 48 * 1024;
};

CUresult cuLibraryLoadData(CUlibrary* library, const void* code, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  struct Header {
    uint32_t magic;
    uint16_t version, own_bytes;
    uint64_t bytes;
  };
  static int modules = 0;
  const auto* header = static_cast<const Header*>(code);
  if (reinterpret_cast<uintptr_t>(code) % 8 != 0 || header->magic != 0xba55ed50) {
    return CUDA_ERROR_INVALID_IMAGE;
  }
  *library = new CUlib_st{++modules};
  std::ofstream(std::to_string(modules) + ".fatbin", std::ios::binary)
      .write(static_cast<const char*>(code), header->own_bytes + header->bytes);
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  *kernel = reinterpret_cast<CUkernel>(new CUfunc_st{library->number, name});
  return CUDA_SUCCESS;
}

// For users' own kernels, which count as module 0.
CUresult cuModuleLoadData(CUmodule* module, const void* code) {
  *module = nullptr;
  return std::memcmp(code, "\177ELF", 4) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  *function = new CUfunc_st{0, name};
  return CUDA_SUCCESS;
}

// NVRTC asks for the driver's private functions, to reach its cache.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuCtxGetLimit(size_t* value, CUlimit) {
  *value = 1024;
  return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  *function = reinterpret_cast<CUfunction>(kernel);
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  *value = attribute == CU_FUNC_ATTRIBUTE_PTX_VERSION ? 90 : 0;
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *value = 1024;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
  function->shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks_x, unsigned blocks_y,
                        unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                        unsigned threads_z, unsigned shared_bytes, CUstream, void** arguments,
                        void** extra) {
  const unsigned threads = threads_x * threads_y * threads_z;
  if (blocks_x * blocks_y * blocks_z == 0 || threads == 0 || threads > 1024 ||
      static_cast<int>(shared_bytes) > function->shared_bytes || arguments == nullptr ||
      extra != nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  static std::ofstream launches("launches.txt");
  launches << function->module << ' ' << function->name << std::endl;
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes, CUstream) {
  std::memset(reinterpret_cast<void*>(target), value, bytes);
  return CUDA_SUCCESS;
}
