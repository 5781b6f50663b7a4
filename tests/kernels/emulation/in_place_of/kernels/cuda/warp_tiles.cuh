// kernels/cuda/warp_tiles.cuh for the host, with what it takes from tensor_core.cuh.
#pragma once

#include "kernels/cuda/device.cuh"
#include "tests/kernels/emulation/warp_tiles.h"

namespace outboard {

inline constexpr int kCompiledCapability = 90;

using emulation::DynamicShared;
using emulation::GroupCopies;
using emulation::Left;
using emulation::Pair;
using emulation::Product;
using emulation::Right;

template <bool kAgain>
void StartCopy(void* shared, const void* global, bool exists) {
  emulation::StartCopy(shared, global, exists);
}

template <int kPending>
void AwaitCopies() {
  emulation::AwaitCopies(kPending);
}

template <bool kTransposed>
Left LoadBlocks(const void* row) {
  return emulation::LoadBlocks(row, kTransposed);
}

template <class T>
void AddProduct(Product& sum, const Left& left, const Right& right) {
  emulation::AddProduct(sum, left, right, std::is_same_v<T, BFloat16>);
}

}  // namespace outboard
