// Preloaded into a server: once the file named by FAULT_TRIGGER exists, a kernel traps in its
// context.

#include <unistd.h>

#include <cstdlib>
#include <thread>

namespace {

__global__ void Trap() { __trap(); }

__attribute__((constructor)) void AwaitTrigger() {
  std::thread([trigger = std::getenv("FAULT_TRIGGER")] {
    while (access(trigger, F_OK) != 0) usleep(10'000);
    cudaLaunchKernel(reinterpret_cast<const void*>(Trap), 1, 1, nullptr, 0, nullptr);
  }).detach();
}

}  // namespace
