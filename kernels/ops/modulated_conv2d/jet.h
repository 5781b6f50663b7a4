// A number with its derivatives along two directions, v and u. Code that is written for jets gives
// a function's derivatives too. A part's index has a bit for each direction:
//
//   0  the value      1  along v      2  along u      3  along both
//
// So part m of a product is the sum, over every subset k of m's bits, of a[k] · b[m - k].
#pragma once

#include <cmath>

#include "kernels/core/numeric.h"

namespace outboard::modulated_conv {

inline constexpr int kMostParts = 4;

OUTBOARD_INLINE constexpr bool IsSubset(int k, int m) { return (k & m) == k; }

// kParts is 1 or kMostParts.
template <int kParts>
struct Jet {
  double part[kParts] = {};

  OUTBOARD_INLINE Jet& operator+=(const Jet& other) {
    for (int m = 0; m < kParts; ++m) part[m] += other.part[m];
    return *this;
  }

  OUTBOARD_INLINE friend Jet operator*(Jet jet, double factor) {
    for (int m = 0; m < kParts; ++m) jet.part[m] *= factor;
    return jet;
  }

  OUTBOARD_INLINE friend Jet operator*(const Jet& a, const Jet& b) {
    Jet product;
    for (int m = 0; m < kParts; ++m) {
      for (int k = 0; k <= m; ++k) {
        if (IsSubset(k, m)) product.part[m] += a.part[k] * b.part[m - k];
      }
    }
    return product;
  }

  OUTBOARD_INLINE Jet InverseRoot() const {
    Jet root;
    root.part[0] = 1 / std::sqrt(part[0]);
    if constexpr (kParts > 1) {
      const double slope = -0.5 * root.part[0] / part[0];
      for (int m = 1; m < kParts; ++m) root.part[m] = slope * part[m];
      root.part[3] -= 1.5 * slope * (part[1] / part[0]) * part[2];
    }
    return root;
  }
};

}  // namespace outboard::modulated_conv
