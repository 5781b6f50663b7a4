// The two filters, split by phase, for the CPU and CUDA alike.
//
// A signal at the doubled rate is kept as two lines, its even and its odd samples. Both filters
// then become plain sums over neighbours:
//
//   up    line[phase][p] = Σ_d f[phase + centre - 2d] · signal[p + d]
//   down  signal[p]      = Σ_phase Σ_d f[phase + centre + 2d] · line[phase][p + d]
//
// Each is the other's adjoint, apart from the ends. So the gradient goes up with fd and down with
// fu, over zeros beyond the ends, and then adds an overhang to each end.
#pragma once

#include "kernels/core/numeric.h"
#include "kernels/ops/filtered_snake/filtered_snake.h"

namespace outboard::snake {

// The values are the signs of 2d above.
enum class Way : int8_t { kUp = -1, kDown = 1 };

OUTBOARD_INLINE constexpr int CentreOf(int taps) { return taps / 2 - 1; }

// The largest |d|.
OUTBOARD_INLINE constexpr int ReachOf(int taps) { return taps / 4; }

// The half of a filter's taps that one phase uses, for d from first() to last().
struct Phase {
  Way way;
  int phase, taps;

  OUTBOARD_INLINE constexpr int first() const {
    const int before = (phase + CentreOf(taps)) / 2;
    return way == Way::kDown ? -before : before - CentreOf(taps);
  }
  OUTBOARD_INLINE constexpr int last() const { return first() + CentreOf(taps); }
  OUTBOARD_INLINE constexpr bool Has(int d) const { return d >= first() && d <= last(); }
  OUTBOARD_INLINE constexpr int TapAt(int d) const {
    return phase + CentreOf(taps) + 2 * static_cast<int>(way) * d;
  }
};

// One end of a row. Its overhang is the gradient of all the samples beyond it, which copy it.
struct End {
  int inward;  // 1 at the first sample, and -1 at the last.
  int length, taps;

  // The phase of the outermost sample at the doubled rate.
  OUTBOARD_INLINE int phase() const { return inward > 0 ? 0 : 1; }

  // For v. `dy` points at this end.
  template <class T>
  OUTBOARD_INLINE Compute<T> OverhangOfV(const Companion<T>& fd, const Compute<T>* dy) const {
    Compute<T> sum = 0;
    Compute<T> weight = 0;  // Of the taps that y[t] has beyond the end.
    for (int t = ReachOf(taps) - 1, tap = 0; t >= 0; --t) {
      for (; tap < CentreOf(taps) - 2 * t; ++tap) weight += fd[Mirrored(tap)];
      const int offset = inward * t;
      if (t < length) sum += weight * dy[offset];
    }
    return sum;
  }

  // For x. `outer` points at this end in du's line of phase(), and `inner` in the other line.
  template <class T>
  OUTBOARD_INLINE Compute<T> OverhangOfX(const Companion<T>& fu, const Compute<T>* outer,
                                         const Compute<T>* inner) const {
    const int centre = CentreOf(taps);
    Compute<T> sum = 0;
    for (int start = centre - 1; start >= centre - 2; --start) {
      Compute<T> weight = 0;
      for (int t = start; t >= 0; t -= 2) {
        weight += fu[Mirrored(t + centre + 2)];
        const int offset = inward * (t / 2);
        if (t / 2 < length) sum += weight * (t % 2 == 0 ? outer : inner)[offset];
      }
    }
    return 2 * sum;
  }

  OUTBOARD_INLINE int Mirrored(int tap) const { return inward > 0 ? tap : taps - 1 - tap; }
};

}  // namespace outboard::snake
