#include "kernels/core/tensor.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "kernels/core/error.h"

namespace outboard {
namespace {

// A dense layout with `axis` moved to `position` in the memory order.
TensorSpec Reordered(DType dtype, Dims shape, int axis, int position) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (axis != position) {
    order.erase(order.begin() + axis);
    order.insert(order.begin() + position, axis);
  }
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= std::max<int64_t>(shape[order[i]], 1);
  }
  return {dtype, std::move(shape), std::move(strides)};
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, DType dtype) {
  return stream << kTypeNames[static_cast<int>(dtype)];
}

std::string ToString(const Dims& dims) { return Text("[", Printable(Join(dims)), "]"); }

TensorSpec TensorSpec::Contiguous(DType dtype, Dims shape) {
  return Reordered(dtype, std::move(shape), 0, 0);
}

TensorSpec TensorSpec::WithInnermost(DType dtype, Dims shape, int axis) {
  const int last = static_cast<int>(shape.size()) - 1;
  return Reordered(dtype, std::move(shape), axis, last);
}

TensorSpec TensorSpec::WithPlanes(DType dtype, Dims shape, int axis) {
  return Reordered(dtype, std::move(shape), axis, 1);
}

int64_t TensorSpec::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

int64_t TensorSpec::extent_bytes() const {
  if (elements() == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < rank(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return (last + 1) * SizeOf(dtype);
}

bool TensorSpec::dense() const {
  return extent_bytes() == elements() * SizeOf(dtype) && !overlaps_itself();
}

bool TensorSpec::overlaps_itself() const {
  if (elements() == 0) return false;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1) axes.emplace_back(strides[axis], shape[axis]);
  }
  std::ranges::sort(axes);
  int64_t last = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= last) return true;
    last += (size - 1) * stride;
  }
  return false;
}

bool TensorSpec::SameLayout(const TensorSpec& other) const {
  if (dtype != other.dtype) return false;
  if (elements() == 0) return true;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

TensorSpec TensorSpec::Densified() const {
  TensorSpec contiguous = Contiguous(dtype, shape);
  return SameLayout(contiguous) || !dense() ? contiguous : *this;
}

void ValidateShape(std::string_view field, const Dims& shape) {
  if (shape.size() > kMaxRank) {
    throw InvalidArgument(field, "has ", shape.size(), " axes; reshape it to at most ", kMaxRank);
  }
  int64_t elements = 1;
  for (const int64_t size : shape) {
    if (size < 0) {
      throw InvalidArgument(field, "shape ", ToString(shape), " is negative; give sizes from 0 up");
    }
    if (std::max<int64_t>(size, 1) > kMaxElements / elements) {
      throw OutOfRange(field, "shape ", ToString(shape),
                       " has more than 2^48 elements; split the call");
    }
    elements *= std::max<int64_t>(size, 1);
  }
}

void ValidateSpec(std::string_view field, const TensorSpec& spec) {
  ValidateShape(field, spec.shape);
  if (spec.strides.size() != spec.shape.size()) {
    throw InvalidArgument(field, "strides ", ToString(spec.strides), " do not match shape ",
                          ToString(spec.shape), "; give one stride per axis");
  }
  for (int axis = 0; axis < spec.rank(); ++axis) {
    if (spec.strides[axis] < 0) {
      throw InvalidArgument(field, "strides ", ToString(spec.strides),
                            " are negative; pass a contiguous copy");
    }
    if (spec.strides[axis] > kMaxElements / std::max<int64_t>(spec.shape[axis], 1)) {
      throw OutOfRange(field, "strides ", ToString(spec.strides),
                       " span more than 2^48 elements; pass a contiguous copy");
    }
  }
}

}  // namespace outboard
