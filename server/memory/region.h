#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "proto/local.h"

namespace outboard::server {

// A client's memory, mapped into the server until the last copy of `base` is gone. The client can
// rewrite these bytes at any moment, so they are only ever used as tensor data.
struct Region {
  std::shared_ptr<std::byte> base;
  uint64_t size = 0;
  bool on_gpu = false;
};

// Throws unless `file` is a memfd of at least `size` bytes that can never shrink.
Region MapSealedFile(const Descriptor& file, uint64_t size);

// Throws unless the handle opens on `gpu` and covers `size` bytes.
Region OpenCudaHandle(int gpu, std::string_view handle, uint64_t size);

// The server's own uninitialised memory. Throws if there is too little.
std::shared_ptr<std::byte> AllocateHost(int64_t bytes);

}  // namespace outboard::server
