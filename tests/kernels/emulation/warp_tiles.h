// The instructions of tensor cores, and the copies that feed them, for emulated threads.
#pragma once

#include <cstdint>

namespace outboard::emulation {

using Pair = uint32_t;

// As in kernels/cuda/tensor_core.cuh.
struct Left {
  Pair at[4];
};
struct Right {
  Pair at[2];
};
struct Product {
  float at[4] = {};
};

// A copy lands as late as it may, and its place holds NaN until then.
void StartCopy(void* shared, const void* global, bool exists);
void GroupCopies();
void AwaitCopies(int pending);

Left LoadBlocks(const void* row, bool transposed);
// It rounds towards zero, as tensor cores do.
void AddProduct(Product& sum, const Left& left, const Right& right, bool is_bfloat16);
// As in kernels/cuda/tf32.cuh.
void AddTf32Product(Product& sum, const Left& left, const Right& right);

}  // namespace outboard::emulation
