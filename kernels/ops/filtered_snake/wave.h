// The activation of one channel, for the CPU and CUDA alike.
//
// A GPU's own sine errs by a fixed amount, which a small beta magnifies, and by more as its
// argument grows. So the angle alpha·u is taken in half turns, with twice the usual digits, and its
// whole half turns are dropped: they change neither sin² nor sin·cos. A Taylor series does the
// rest.
#pragma once

#include <cmath>
#include <numbers>

#include "kernels/core/numeric.h"

namespace outboard::snake {

// The coefficient of f^kPower in sin πf or cos πf.
template <int kPower>
inline constexpr double kTaylor =
    -kTaylor<kPower - 2> * std::numbers::pi * std::numbers::pi / (kPower * (kPower - 1));
template <>
inline constexpr double kTaylor<0> = 1;
template <>
inline constexpr double kTaylor<1> = std::numbers::pi;

// For |f| <= 1/2, later terms are lost in rounding.
template <class A>
inline constexpr int kLastPower = sizeof(A) == 4 ? 12 : 22;

// The series from that power on, divided by f^kPower.
template <int kPower, class A>
OUTBOARD_INLINE A SeriesFrom(A square) {
  constexpr auto kCoefficient = static_cast<A>(kTaylor<kPower>);
  if constexpr (kPower + 2 > kLastPower<A>) {
    return kCoefficient;
  } else {
    return SeriesFrom<kPower + 2>(square) * square + kCoefficient;
  }
}

// Sums over samples, which Task::FactorOf turns into the gradients for alpha and beta.
template <class A>
struct WaveSums {
  A for_alpha = 0, for_beta = 0;
};

template <class A>
struct alignas(16) Wave {
  A turns, turns_rest;  // Their sum is alpha / π.
  A gain;               // 1 / (beta + 1e-9)
  A steepness;          // 2 · alpha · gain

  OUTBOARD_INLINE static Wave Of(A alpha, A gain) {
    constexpr auto kHigh = static_cast<A>(std::numbers::inv_pi);
    constexpr double kLostInDouble = -1.9678676675182486e-17;
    constexpr auto kLow = static_cast<A>((std::numbers::inv_pi - kHigh) + kLostInDouble);
    const A turns = alpha * kHigh;
    return {turns, std::fma(alpha, kHigh, -turns) + alpha * kLow, gain, 2 * alpha * gain};
  }

  // From -1/2 to 1/2. The second rounding matters only where the first has lost its fraction.
  OUTBOARD_INLINE A FractionOf(A u) const {
    const A nearly = std::fma(u, turns_rest, std::fma(u, turns, -std::rint(u * turns)));
    return nearly - std::rint(nearly);
  }

  OUTBOARD_INLINE A Activate(A u) const {
    const A fraction = FractionOf(u);
    const A sine = fraction * SeriesFrom<1>(fraction * fraction);
    return sine * gain * sine + u;
  }

  // Returns du.
  OUTBOARD_INLINE A Differentiate(A u, A dv, WaveSums<A>& sums) const {
    const A fraction = FractionOf(u);
    const A sine = fraction * SeriesFrom<1>(fraction * fraction);
    const A bend = dv * sine * SeriesFrom<0>(fraction * fraction);
    sums.for_alpha += bend * u;
    sums.for_beta += dv * sine * sine;
    return bend * steepness + dv;
  }
};

}  // namespace outboard::snake
