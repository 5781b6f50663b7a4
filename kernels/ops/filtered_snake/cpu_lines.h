// The vector loops of the CPU back end. A is float or double. Each may read and write up to
// kLineSlack elements beyond `count`.
#pragma once

#include <span>

#include "kernels/cpu/vector_target.h"
#include "kernels/ops/filtered_snake/wave.h"

namespace outboard::snake {

inline constexpr int kVectorsAtOnce = 4;
inline constexpr int kLineSlack = kVectorsAtOnce * kVectorSlack;

// to[i] = Σ_k taps[k] · from[i + k], plus onto[i] unless that is null.
template <class A>
void FilterLine(const A* from, std::span<const A> taps, const A* onto, A* to, int count);

// Turns u into v.
template <class A>
void ActivateLine(const Wave<A>& wave, A* line, int count);

// Writes du. Only the first `count` samples enter the sums.
template <class A>
WaveSums<A> DifferentiateLine(const Wave<A>& wave, const A* u, const A* dv, A* du, int count);

}  // namespace outboard::snake
