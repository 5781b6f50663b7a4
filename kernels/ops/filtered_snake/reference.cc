#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/checkpoint.h"
#include "kernels/ops/filtered_snake/filtered_snake.h"

namespace outboard::snake {
namespace {

using Row = std::vector<double>;

// Calls `visit(index in u, index in x, weight)` for each term of u.
template <class Visit>
void ForEachTermOfU(const Plan& plan, const double* fu, Visit visit) {
  const int64_t length = plan.length;
  for (int64_t t = 0; t < 2 * length; ++t) {
    Checkpoint::Pass(plan.taps);
    for (int k = 0; k < plan.taps; ++k) {
      const int64_t twice = t + plan.taps / 2 - 1 - k;
      if (twice % 2 == 0) visit(t, std::clamp<int64_t>(twice / 2, 0, length - 1), 2 * fu[k]);
    }
  }
}

// Calls `visit(index in y, index in v, weight)` for each term of y.
template <class Visit>
void ForEachTermOfY(const Plan& plan, const double* fd, Visit visit) {
  const int64_t length = plan.length;
  for (int64_t t = 0; t < length; ++t) {
    Checkpoint::Pass(plan.taps);
    for (int k = 0; k < plan.taps; ++k)
      visit(t, std::clamp<int64_t>(2 * t + k - (plan.taps / 2 - 1), 0, 2 * length - 1), fd[k]);
  }
}

struct Channel {
  double alpha, beta;
  double dalpha = 0, dbeta = 0;
};

// Returns y or dx.
Row RunRow(const Plan& plan, const Buffers& buffers, int64_t row, Channel& channel) {
  const double* x = buffers.Input<double>(kX) + row * plan.length;
  const auto* fu = buffers.Input<double>(kFu);
  const auto* fd = buffers.Input<double>(kFd);
  const double divisor = channel.beta + kBetaOffset;
  Row u = Zeros<double>(int64_t{2} * plan.length);
  Row result = Zeros<double>(plan.length);
  ForEachTermOfU(plan, fu, [&](int64_t t, int64_t j, double weight) { u[t] += weight * x[j]; });
  if (!plan.is_gradient) {
    for (double& value : u) {
      Checkpoint::Pass(1);
      value += std::pow(std::sin(channel.alpha * value), 2) / divisor;
    }
    ForEachTermOfY(plan, fd,
                   [&](int64_t t, int64_t s, double weight) { result[t] += weight * u[s]; });
    return result;
  }

  const double* dy = buffers.Input<double>(kDy) + row * plan.length;
  Row du = Zeros<double>(std::ssize(u));  // It starts as dv.
  ForEachTermOfY(plan, fd, [&](int64_t t, int64_t s, double weight) { du[s] += weight * dy[t]; });
  for (size_t t = 0; t < u.size(); ++t) {
    Checkpoint::Pass(1);
    const double angle = channel.alpha * u[t];
    channel.dalpha += du[t] * u[t] * std::sin(2 * angle) / divisor;
    channel.dbeta -= du[t] * std::pow(std::sin(angle) / divisor, 2);
    du[t] *= 1 + channel.alpha * std::sin(2 * angle) / divisor;
  }
  ForEachTermOfU(plan, fu,
                 [&](int64_t t, int64_t j, double weight) { result[j] += weight * du[t]; });
  return result;
}

}  // namespace

void Family::RunReference(const Plan& plan, const Buffers& buffers) {
  for (int64_t c = 0; c < plan.channels; ++c) {
    const auto linear = [&](int slot) {
      const double given = buffers.Input<double>(slot)[c];
      return plan.logscale ? std::exp(given) : given;
    };
    Channel channel{linear(kAlpha), linear(kBeta)};
    for (int64_t row = c; row < plan.rows() && plan.length > 0; row += plan.channels) {
      const Row values = RunRow(plan, buffers, row, channel);
      if (auto* result = buffers.Output<double>(kResult))
        std::ranges::copy(values, result + row * plan.length);
    }
    if (auto* dalpha = buffers.Output<double>(kAlpha))
      dalpha[c] = channel.dalpha * (plan.logscale ? channel.alpha : 1);
    if (auto* dbeta = buffers.Output<double>(kBeta))
      dbeta[c] = channel.dbeta * (plan.logscale ? channel.beta : 1);
  }
}

}  // namespace outboard::snake
