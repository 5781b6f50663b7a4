// CUDA loads a kernel at its first launch, and grows the threads' stacks when a launch needs it.
// Both take GPU memory and wait for the device. So the server does them as it starts, when a
// failure ends no client and a wait holds up no lane.
#pragma once

#include <cstddef>

namespace outboard::server {

// Onto the current GPU: all that are linked into this program. cuDNN's are left alone: they would
// take gigabytes.
void LoadOwnKernels();
size_t CountOwnKernels();

}  // namespace outboard::server
