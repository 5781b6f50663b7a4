#include "kernels/ops/correlation/cpu_channels.h"

#include "kernels/cpu/totals.h"
#include "kernels/cpu/vector_target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ops/correlation/cpu_channels.cc"
#include <hwy/foreach_target.h>  // Includes this file again for each target.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace outboard::correlation::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Takes kPixels at a time, from `pixel` on, and returns the first that is left.
template <int kPixels, class A>
HWY_INLINE int MultiplyGroups(const A* own, Pixels<A> others, int channels, A* products,
                              int pixel) {
  const hn::ScalableTag<A> d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  for (; pixel + kPixels <= others.count; pixel += kPixels) {
    const A* other = others.first + pixel * others.step;
    hn::Vec<decltype(d)> sums[kPixels];
    for (auto& sum : sums) sum = hn::Zero(d);
    int c = 0;
    for (; c + lanes <= channels; c += lanes) {
      const auto values = hn::LoadU(d, own + c);
      for (int i = 0; i < kPixels; ++i)
        sums[i] = hn::MulAdd(values, hn::LoadU(d, other + i * others.step + c), sums[i]);
    }
    A totals[kPixels];
    for (int i = 0; i < kPixels; ++i) totals[i] = hn::GetLane(hn::SumOfLanes(d, sums[i]));
    for (; c < channels; ++c) {
      for (int i = 0; i < kPixels; ++i) totals[i] += own[c] * other[i * others.step + c];
    }
    for (int i = 0; i < kPixels; ++i) products[pixel + i] = totals[i];
  }
  return pixel;
}

template <class A>
void MultiplyPixels(const A* own, Pixels<A> others, int channels, A* products) {
  int pixel = MultiplyGroups<7>(own, others, channels, products, 0);
  pixel = MultiplyGroups<2>(own, others, channels, products, pixel);
  MultiplyGroups<1>(own, others, channels, products, pixel);
}

// Takes kVectors of channels at a time, from `c` on, and returns the first channel that is left.
template <int kVectors, class D, class A>
HWY_INLINE int AddWeightedStrips(D d, const A* weights, int64_t weight_step, Pixels<A> pixels,
                                 int channels, A* sums, int c) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (; c + kVectors * lanes <= channels; c += static_cast<int>(kVectors * lanes)) {
    hn::Vec<D> parts[kVectors];
    for (auto& part : parts) part = hn::Zero(d);
    for (int i = 0; i < pixels.count; ++i) {
      const auto weight = hn::Set(d, weights[i * weight_step]);
      const A* pixel = pixels.first + i * pixels.step + c;
      for (int v = 0; v < kVectors; ++v)
        parts[v] = hn::MulAdd(weight, hn::LoadU(d, pixel + v * lanes), parts[v]);
    }
    for (int v = 0; v < kVectors; ++v)
      hn::StoreU(hn::LoadU(d, sums + c + v * lanes) + parts[v], d, sums + c + v * lanes);
  }
  return c;
}

template <class A>
void AddWeightedPixels(const A* weights, int64_t weight_step, Pixels<A> pixels, int channels,
                       A* sums) {
  const hn::ScalableTag<A> d;
  int c = AddWeightedStrips<8>(d, weights, weight_step, pixels, channels, sums, 0);
  c = AddWeightedStrips<4>(d, weights, weight_step, pixels, channels, sums, c);
  c = AddWeightedStrips<1>(d, weights, weight_step, pixels, channels, sums, c);
  AddWeightedStrips<1>(hn::CappedTag<A, 1>(), weights, weight_step, pixels, channels, sums, c);
}

}  // namespace outboard::correlation::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outboard::correlation {

template <class A>
void MultiplyPixels(const A* own, Pixels<A> others, int64_t channels, A* products) {
  const auto multiply = OUTBOARD_VECTORIZED(MultiplyPixels<A>);
  if (channels <= kLongestFloatSum)
    return multiply(own, others, static_cast<int>(channels), products);
  Totals totals(others.count);
  for (int64_t c = 0; c < channels; c += kLongestFloatSum) {
    Checkpoint::Pass(kLongestFloatSum * others.count);
    multiply(own + c, {others.first + c, others.step, others.count},
             static_cast<int>(std::min(kLongestFloatSum, channels - c)), products);
    totals.Add(products);
  }
  totals.WriteTo(products);
}

template <class A>
void AddWeightedPixels(const A* weights, int64_t weight_step, Pixels<A> pixels, int channels,
                       A* sums) {
  OUTBOARD_VECTORIZED(AddWeightedPixels<A>)(weights, weight_step, pixels, channels, sums);
}

template void MultiplyPixels(const float*, Pixels<float>, int64_t, float*);
template void MultiplyPixels(const double*, Pixels<double>, int64_t, double*);
template void AddWeightedPixels(const float*, int64_t, Pixels<float>, int, float*);
template void AddWeightedPixels(const double*, int64_t, Pixels<double>, int, double*);

}  // namespace outboard::correlation
#endif
