// The CPU's vector loops, along the channels of many taps. A is float or double.
#pragma once

#include <span>

#include "kernels/core/numeric.h"

namespace outboard::ms_deform_attn {

// sums[c] = Σ weights[i] · taps[i][c]
template <class T>
void SumTaps(std::span<T const* const> taps, const Compute<T>* weights, int channels,
             Compute<T>* sums);

// dots[i] += Σ dy[c] · taps[i][c], for a multiple of four taps.
template <class T>
void DotTaps(std::span<T const* const> taps, const Compute<T>* dy, int channels, double* dots);

// taps[i][c] += weights[i] · dy[c], in the taps' order.
template <class A>
void AddToTaps(std::span<A* const> taps, const A* weights, const A* dy, int channels);

}  // namespace outboard::ms_deform_attn
