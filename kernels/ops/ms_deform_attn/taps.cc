#include "kernels/ops/ms_deform_attn/taps.h"

#include "kernels/cpu/vector_target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ops/ms_deform_attn/taps.cc"
#include <hwy/foreach_target.h>  // Includes this file again for each target.
#include <hwy/highway.h>

#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outboard::ms_deform_attn::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using outboard::HWY_NAMESPACE::LoadWidened;

// A head has few channels, often 32. Four vectors of eight keep four sums under way.
template <class A>
using Tag = hn::CappedTag<A, 32 / sizeof(A)>;
template <class A>
constexpr int kLanes = static_cast<int>(hn::MaxLanes(Tag<A>()));
constexpr int kTogether = 4;

// These two take whole groups of kVectors from channel `c` on, and return where they stop.

template <int kVectors, class T, class A>
HWY_INLINE int SumVectors(std::span<T const* const> taps, const A* weights, int c, int channels,
                          A* sums) {
  const Tag<A> d;
  for (; c + kVectors * kLanes<A> <= channels; c += kVectors * kLanes<A>) {
    hn::Vec<Tag<A>> totals[kVectors];
    for (auto& total : totals) total = hn::Zero(d);
    for (size_t i = 0; i < taps.size(); ++i) {
      const auto weight = hn::Set(d, weights[i]);
      for (int v = 0, at = c; v < kVectors; ++v, at += kLanes<A>)
        totals[v] = hn::MulAdd(weight, LoadWidened(d, taps[i] + at), totals[v]);
    }
    for (int v = 0, at = c; v < kVectors; ++v, at += kLanes<A>) hn::StoreU(totals[v], d, sums + at);
  }
  return c;
}

template <int kVectors, class A>
HWY_INLINE int AddVectors(std::span<A* const> taps, const A* weights, const A* dy, int c,
                          int channels) {
  const Tag<A> d;
  for (; c + kVectors * kLanes<A> <= channels; c += kVectors * kLanes<A>) {
    hn::Vec<Tag<A>> terms[kVectors];
    for (int v = 0, at = c; v < kVectors; ++v, at += kLanes<A>) terms[v] = hn::LoadU(d, dy + at);
    for (size_t i = 0; i < taps.size(); ++i) {
      const auto weight = hn::Set(d, weights[i]);
      A* to = taps[i] + c;
      for (int v = 0; v < kVectors; ++v, to += kLanes<A>)
        hn::StoreU(hn::MulAdd(weight, terms[v], hn::LoadU(d, to)), d, to);
    }
  }
  return c;
}

template <class T>
void SumTaps(std::span<T const* const> taps, const Compute<T>* weights, int channels,
             Compute<T>* sums) {
  int c = SumVectors<kTogether>(taps, weights, 0, channels, sums);
  for (c = SumVectors<1>(taps, weights, c, channels, sums); c < channels; ++c) {
    Compute<T> total = 0;
    for (size_t i = 0; i < taps.size(); ++i) total += weights[i] * Widen(taps[i][c]);
    sums[c] = total;
  }
}

template <class T>
void DotTaps(std::span<T const* const> taps, const Compute<T>* dy, int channels, double* dots) {
  using A = Compute<T>;
  const Tag<A> d;
  const int whole = channels / kLanes<A> * kLanes<A>;
  for (size_t first = 0; first < taps.size(); first += kTogether) {
    hn::Vec<Tag<A>> totals[kTogether];
    for (auto& total : totals) total = hn::Zero(d);
    for (int c = 0; c < whole; c += kLanes<A>) {
      const auto factor = hn::LoadU(d, dy + c);
      for (int i = 0; i < kTogether; ++i)
        totals[i] = hn::MulAdd(factor, LoadWidened(d, taps[first + i] + c), totals[i]);
    }
    for (int i = 0; i < kTogether; ++i) {
      A total = hn::GetLane(hn::SumOfLanes(d, totals[i]));
      for (int c = whole; c < channels; ++c) total += dy[c] * Widen(taps[first + i][c]);
      dots[first + i] += total;
    }
  }
}

template <class A>
void AddToTaps(std::span<A* const> taps, const A* weights, const A* dy, int channels) {
  int c = AddVectors<kTogether>(taps, weights, dy, 0, channels);
  for (c = AddVectors<1>(taps, weights, dy, c, channels); c < channels; ++c) {
    for (size_t i = 0; i < taps.size(); ++i) taps[i][c] += weights[i] * dy[c];
  }
}

}  // namespace outboard::ms_deform_attn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outboard::ms_deform_attn {

template <class T>
void SumTaps(std::span<T const* const> taps, const Compute<T>* weights, int channels,
             Compute<T>* sums) {
  OUTBOARD_VECTORIZED(SumTaps<T>)(taps, weights, channels, sums);
}

template <class T>
void DotTaps(std::span<T const* const> taps, const Compute<T>* dy, int channels, double* dots) {
  OUTBOARD_VECTORIZED(DotTaps<T>)(taps, dy, channels, dots);
}

template <class A>
void AddToTaps(std::span<A* const> taps, const A* weights, const A* dy, int channels) {
  OUTBOARD_VECTORIZED(AddToTaps<A>)(taps, weights, dy, channels);
}

template void SumTaps(std::span<Half const* const>, const float*, int, float*);
template void SumTaps(std::span<BFloat16 const* const>, const float*, int, float*);
template void SumTaps(std::span<float const* const>, const float*, int, float*);
template void SumTaps(std::span<double const* const>, const double*, int, double*);
template void DotTaps(std::span<Half const* const>, const float*, int, double*);
template void DotTaps(std::span<BFloat16 const* const>, const float*, int, double*);
template void DotTaps(std::span<float const* const>, const float*, int, double*);
template void DotTaps(std::span<double const* const>, const double*, int, double*);
template void AddToTaps(std::span<float* const>, const float*, const float*, int);
template void AddToTaps(std::span<double* const>, const double*, const double*, int);

}  // namespace outboard::ms_deform_attn
#endif
