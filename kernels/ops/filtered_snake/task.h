// One call's tensors in their types, for the CPU and CUDA alike.
#pragma once

#include "kernels/ops/filtered_snake/filters.h"
#include "kernels/ops/filtered_snake/wave.h"

namespace outboard::snake {

// The passes of a call. The last is only the gradient's.
enum Pass : uint8_t { kUpOfX, kDownToResult, kUpOfDy };

OUTBOARD_INLINE constexpr Phase PhaseOf(int pass, int phase, int taps) {
  return {pass == kDownToResult ? Way::kDown : Way::kUp, phase, taps};
}

template <class T>
struct Task {
  using A = Compute<T>;

  Task(const Plan& plan, const Buffers& buffers)
      : x(buffers.Input<T>(kX)),
        dy(buffers.Input<T>(kDy)),
        result(buffers.Output<T>(kResult)),
        alpha{buffers.inputs[kAlpha], plan.wide[kAlpha]},
        beta{buffers.inputs[kBeta], plan.wide[kBeta]},
        fu{buffers.inputs[kFu], plan.wide[kFu]},
        fd{buffers.inputs[kFd], plan.wide[kFd]},
        length(plan.length),
        taps(plan.taps),
        is_gradient(plan.is_gradient),
        logscale(plan.logscale) {}

  OUTBOARD_INLINE A TapOf(int pass, int tap) const {
    const bool uses_fu = pass == kUpOfX || (pass == kDownToResult && is_gradient);
    return uses_fu ? 2 * fu[tap] : fd[tap];
  }

  OUTBOARD_INLINE Wave<A> WaveOf(int64_t channel) const {
    return Wave<A>::Of(Linear(alpha[channel]), GainOf(Linear(beta[channel])));
  }

  // `slot` is kAlpha or kBeta.
  OUTBOARD_INLINE A FactorOf(int slot, int64_t channel) const {
    const A linear_beta = Linear(beta[channel]);
    const A gain = GainOf(linear_beta);
    if (slot == kAlpha) return 2 * gain * (logscale ? Linear(alpha[channel]) : 1);
    return -gain * (logscale ? linear_beta * gain : gain);
  }

  OUTBOARD_INLINE A Linear(A parameter) const { return logscale ? std::exp(parameter) : parameter; }
  OUTBOARD_INLINE static A GainOf(A beta) { return 1 / (beta + static_cast<A>(kBetaOffset)); }

  const T *x, *dy;
  T* result;  // y or dx. Null if it is not wanted.
  Companion<T> alpha, beta, fu, fd;
  int length, taps;
  bool is_gradient, logscale;
};

}  // namespace outboard::snake
