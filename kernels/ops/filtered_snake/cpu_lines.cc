#include "kernels/ops/filtered_snake/cpu_lines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ops/filtered_snake/cpu_lines.cc"
#include <hwy/foreach_target.h>  // Includes this file again for each target.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace outboard::snake::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Wave::FractionOf needs that. Elsewhere the samples go through Wave's own functions.
inline constexpr bool kMulAddRoundsOnce = HWY_TARGET <= HWY_AVX2;

template <int kPower, class D>
HWY_INLINE hn::Vec<D> SeriesFrom(D d, hn::Vec<D> square) {
  using A = hn::TFromD<D>;
  const auto coefficient = hn::Set(d, static_cast<A>(kTaylor<kPower>));
  if constexpr (kPower + 2 > kLastPower<A>) {
    return coefficient;
  } else {
    return hn::MulAdd(SeriesFrom<kPower + 2>(d, square), square, coefficient);
  }
}

template <class D>
HWY_INLINE hn::Vec<D> FractionOf(D d, const Wave<hn::TFromD<D>>& wave, hn::Vec<D> u) {
  const auto turns = hn::Set(d, wave.turns);
  const auto nearly =
      hn::MulAdd(u, hn::Set(d, wave.turns_rest), hn::MulSub(u, turns, hn::Round(u * turns)));
  return nearly - hn::Round(nearly);
}

template <class A>
void FilterLine(const A* from, std::span<const A> taps, const A* onto, A* to, int count) {
  const hn::ScalableTag<A> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (int64_t i = 0; i < count; i += kVectorsAtOnce * lanes) {
    hn::Vec<decltype(d)> sums[kVectorsAtOnce];
    for (int v = 0; v < kVectorsAtOnce; ++v)
      sums[v] = onto != nullptr ? hn::LoadU(d, onto + i + v * lanes) : hn::Zero(d);
    for (size_t k = 0; k < taps.size(); ++k) {
      for (int v = 0; v < kVectorsAtOnce; ++v)
        sums[v] = hn::MulAdd(hn::Set(d, taps[k]), hn::LoadU(d, from + i + k + v * lanes), sums[v]);
    }
    for (int v = 0; v < kVectorsAtOnce; ++v) hn::StoreU(sums[v], d, to + i + v * lanes);
  }
}

template <class A>
void ActivateLine(Wave<A> wave, A* line, int count) {
  const hn::ScalableTag<A> d;
  int i = 0;
  for (; kMulAddRoundsOnce && i < count; i += static_cast<int>(hn::Lanes(d))) {
    const auto u = hn::LoadU(d, line + i);
    const auto fraction = FractionOf(d, wave, u);
    const auto sine = fraction * SeriesFrom<1>(d, fraction * fraction);
    hn::StoreU(hn::MulAdd(sine * hn::Set(d, wave.gain), sine, u), d, line + i);
  }
  for (; i < count; ++i) line[i] = wave.Activate(line[i]);
}

template <class A>
WaveSums<A> DifferentiateLine(Wave<A> wave, const A* u_line, const A* dv_line, A* du, int count) {
  const hn::ScalableTag<A> d;
  auto for_alpha = hn::Zero(d);
  auto for_beta = hn::Zero(d);
  int i = 0;
  for (; kMulAddRoundsOnce && i < count; i += static_cast<int>(hn::Lanes(d))) {
    const auto counted = hn::FirstN(d, std::min<size_t>(count - i, hn::Lanes(d)));
    const auto u = hn::LoadU(d, u_line + i);
    const auto dv = hn::LoadU(d, dv_line + i);
    const auto fraction = FractionOf(d, wave, u);
    const auto sine = fraction * SeriesFrom<1>(d, fraction * fraction);
    const auto bend = dv * sine * SeriesFrom<0>(d, fraction * fraction);
    for_alpha += hn::IfThenElseZero(counted, bend * u);
    for_beta += hn::IfThenElseZero(counted, dv * sine * sine);
    hn::StoreU(hn::MulAdd(bend, hn::Set(d, wave.steepness), dv), d, du + i);
  }
  WaveSums<A> sums{hn::GetLane(hn::SumOfLanes(d, for_alpha)),
                   hn::GetLane(hn::SumOfLanes(d, for_beta))};
  for (; i < count; ++i) du[i] = wave.Differentiate(u_line[i], dv_line[i], sums);
  return sums;
}

}  // namespace outboard::snake::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outboard::snake {

template <class A>
void FilterLine(const A* from, std::span<const A> taps, const A* onto, A* to, int count) {
  OUTBOARD_VECTORIZED(FilterLine<A>)(from, taps, onto, to, count);
}

template <class A>
void ActivateLine(const Wave<A>& wave, A* line, int count) {
  OUTBOARD_VECTORIZED(ActivateLine<A>)(wave, line, count);
}

template <class A>
WaveSums<A> DifferentiateLine(const Wave<A>& wave, const A* u, const A* dv, A* du, int count) {
  return OUTBOARD_VECTORIZED(DifferentiateLine<A>)(wave, u, dv, du, count);
}

template void FilterLine(const float*, std::span<const float>, const float*, float*, int);
template void FilterLine(const double*, std::span<const double>, const double*, double*, int);
template void ActivateLine(const Wave<float>&, float*, int);
template void ActivateLine(const Wave<double>&, double*, int);
template WaveSums<float> DifferentiateLine(const Wave<float>&, const float*, const float*, float*,
                                           int);
template WaveSums<double> DifferentiateLine(const Wave<double>&, const double*, const double*,
                                            double*, int);

}  // namespace outboard::snake
#endif
