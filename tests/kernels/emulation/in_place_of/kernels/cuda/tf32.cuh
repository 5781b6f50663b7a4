// kernels/cuda/tf32.cuh for the host.
#pragma once

#include "kernels/cuda/warp_tiles.cuh"

namespace outboard {

using emulation::AddTf32Product;

}  // namespace outboard
