// The vector loops of the CPU back end, which run along a pixel's channels. A is float or double.
#pragma once

#include <cstdint>

namespace outboard::correlation {

// `count` pixels of a channels-last image, `step` elements apart.
template <class A>
struct Pixels {
  const A* first;
  int64_t step;
  int count;
};

// products[i] = Σ_c own[c] · others[i][c]
template <class A>
void MultiplyPixels(const A* own, Pixels<A> others, int64_t channels, A* products);

// sums[c] += Σ_i weights[i · weight_step] · pixels[i][c]
template <class A>
void AddWeightedPixels(const A* weights, int64_t weight_step, Pixels<A> pixels, int channels,
                       A* sums);

}  // namespace outboard::correlation
