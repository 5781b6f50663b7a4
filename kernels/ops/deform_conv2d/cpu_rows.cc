#include "kernels/ops/deform_conv2d/cpu_rows.h"

#include "kernels/cpu/vector_target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ops/deform_conv2d/cpu_rows.cc"
#include <hwy/foreach_target.h>  // Includes this file again for each target.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace outboard::deform_conv::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// These two take as many vectors as fit from channel `i` on, and return the first that is left.
template <bool kSlopes, class Tag, class A>
HWY_INLINE int64_t Interpolate(Tag d, const Sample<A>& sample, const A* const* corners, A* columns,
                               int64_t i, int64_t count, Slopes<A>& slopes) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  if (i + lanes > count) return i;
  const auto down = hn::Set(d, sample.down);
  const auto across = hn::Set(d, sample.across);
  const auto up = hn::Set(d, 1 - sample.down);
  const auto back = hn::Set(d, 1 - sample.across);
  const auto mask = hn::Set(d, sample.mask);
  hn::Vec<Tag> sums[3] = {hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  for (; i + lanes <= count; i += lanes) {
    hn::Vec<Tag> at[4];
    for (int c = 0; c < 4; ++c)
      at[c] = corners[c] != nullptr ? hn::LoadU(d, corners[c] + i) : hn::Zero(d);
    const auto upper = hn::MulAdd(across, at[1], back * at[0]);
    const auto lower = hn::MulAdd(across, at[3], back * at[2]);
    const auto value = hn::MulAdd(down, lower, up * upper);
    if constexpr (kSlopes) {
      const auto gradient = hn::LoadU(d, columns + i);
      sums[0] = hn::MulAdd(gradient, value, sums[0]);
      sums[1] = hn::MulAdd(gradient, lower - upper, sums[1]);
      sums[2] =
          hn::MulAdd(gradient, hn::MulAdd(down, at[3] - at[2], up * (at[1] - at[0])), sums[2]);
    }
    hn::StoreU(mask * value, d, columns + i);
  }
  if constexpr (kSlopes) {
    slopes.value += hn::GetLane(hn::SumOfLanes(d, sums[0]));
    slopes.down += hn::GetLane(hn::SumOfLanes(d, sums[1]));
    slopes.across += hn::GetLane(hn::SumOfLanes(d, sums[2]));
  }
  return i;
}

template <class Tag, class A>
HWY_INLINE int64_t AddScaled(Tag d, A factor, const A* from, A* to, int64_t i, int64_t count) {
  for (const auto lanes = static_cast<int64_t>(hn::Lanes(d)); i + lanes <= count; i += lanes) {
    hn::StoreU(hn::MulAdd(hn::Set(d, factor), hn::LoadU(d, from + i), hn::LoadU(d, to + i)), d,
               to + i);
  }
  return i;
}

template <bool kSlopes, class A>
HWY_INLINE Slopes<A> InterpolateAll(const Sample<A>& sample, const A* const* corners, A* columns,
                                    int64_t count) {
  Slopes<A> slopes;
  int64_t i =
      Interpolate<kSlopes>(hn::ScalableTag<A>(), sample, corners, columns, 0, count, slopes);
  i = Interpolate<kSlopes>(hn::CappedTag<A, 4>(), sample, corners, columns, i, count, slopes);
  Interpolate<kSlopes>(hn::CappedTag<A, 1>(), sample, corners, columns, i, count, slopes);
  return slopes;
}

template <class A>
void Gather(const Sample<A>& sample, const A* const* corners, A* columns, int64_t count) {
  InterpolateAll<false>(sample, corners, columns, count);
}

template <class A>
Slopes<A> Differentiate(const Sample<A>& sample, const A* const* corners, A* columns,
                        int64_t count) {
  return InterpolateAll<true>(sample, corners, columns, count);
}

template <class A>
void Scatter(const Sample<A>& sample, A* const* corners, const A* gradient, int64_t count) {
  for (int c = 0; c < 4; ++c) {
    if (corners[c] == nullptr) continue;
    const A factor = sample.mask * sample.WeightOf(c);
    int64_t i = AddScaled(hn::ScalableTag<A>(), factor, gradient, corners[c], 0, count);
    i = AddScaled(hn::CappedTag<A, 4>(), factor, gradient, corners[c], i, count);
    AddScaled(hn::CappedTag<A, 1>(), factor, gradient, corners[c], i, count);
  }
}

}  // namespace outboard::deform_conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outboard::deform_conv {

template <class A>
RowKernels<A> RowKernels<A>::Best() {
  return {OUTBOARD_VECTORIZED(Gather<A>), OUTBOARD_VECTORIZED(Differentiate<A>),
          OUTBOARD_VECTORIZED(Scatter<A>)};
}

template struct RowKernels<float>;
template struct RowKernels<double>;

}  // namespace outboard::deform_conv
#endif
