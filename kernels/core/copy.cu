#include "kernels/core/copy.h"
#include "kernels/core/device.cuh"

namespace outboard {
namespace {

constexpr int kThreads = 256;
constexpr int kLanes = 4;

struct Walk {
  int rank = 0;
  Divisor<int64_t> sizes[kMaxRank];
  int64_t from_strides[kMaxRank] = {};
  int64_t to_strides[kMaxRank] = {};
};

template <class From, class To>
__global__ void StridedCopy(const From* from, To* to, const __grid_constant__ Walk walk,
                            int64_t count) {
  for (int64_t index = GridIndex(); index < count; index += GridSize()) {
    int64_t source = 0;
    int64_t target = 0;
    int64_t rest = index;
    for (int axis = 0; axis < walk.rank; ++axis) {
      const auto [quotient, position] = walk.sizes[axis].Divide(rest);
      source += position * walk.from_strides[axis];
      target += position * walk.to_strides[axis];
      rest = quotient;
    }
    to[target] = Convert<To>(from[source]);
  }
}

// Rounds float32 sums to a 16-bit type at the memory's speed.
template <class To>
__global__ void Narrow(const float* from, To* to, int64_t count) {
  for (int64_t first = GridIndex() * kLanes; first < count; first += GridSize() * kLanes) {
    if (first + kLanes > count) {
      for (int64_t i = first; i < count; ++i) to[i] = Convert<To>(from[i]);
      return;
    }
    StorePack(to + first, ConvertPack<To>(LoadPack<Pack<float, kLanes>>(from + first)));
  }
}

template <class From, class To>
void CopyAs(const TensorView& from, const TensorView& to, cudaStream_t stream) {
  const auto* source = reinterpret_cast<const From*>(from.data);
  auto* target = reinterpret_cast<To*>(to.data);
  const int64_t count = to.spec.elements();
  const std::vector<CopyAxis> axes = CopyAxes(from.spec, to.spec);
  if constexpr (std::is_same_v<From, float> && sizeof(To) == 2) {
    const bool flat = axes.size() == 1 && axes[0].from_stride == 1 && axes[0].to_stride == 1;
    if (flat && IsAligned(source) && IsAligned(target)) {
      const Grid grid{BlocksFor(count, int64_t{kThreads} * kLanes), kThreads};
      return Launch(Narrow<To>, grid, stream, source, target, count);
    }
  }
  Walk walk;
  for (const CopyAxis& axis : axes) {
    walk.sizes[walk.rank] = Divisor(axis.size);
    walk.from_strides[walk.rank] = axis.from_stride;
    walk.to_strides[walk.rank++] = axis.to_stride;
  }
  Launch(StridedCopy<From, To>, {BlocksFor(count, kThreads), kThreads}, stream, source, target,
         walk, count);
}

}  // namespace

void Copy(const TensorView& from, const TensorView& to, cudaStream_t stream) {
  if (to.spec.elements() == 0) return;
  if (to.spec.dtype == DType::kUint8) return CopyAs<uint8_t, uint8_t>(from, to, stream);
  VisitType(from.spec.dtype, [&]<class From>() {
    VisitType(to.spec.dtype, [&]<class To>() { CopyAs<From, To>(from, to, stream); });
  });
}

}  // namespace outboard
