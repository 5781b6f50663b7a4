// Builds each output row from whole input rows, tap by tap, so that inner loops run along memory.

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/upfirdn2d/taps.h"

namespace outboard::upfirdn2d {
namespace {

// The outputs of a row at which one tap meets an input sample.
struct TapRun {
  int64_t tap, first_out, first_in, count;
};

struct RowWalk {
  int64_t out_step, in_step;
  std::vector<TapRun> runs;
};

RowWalk WalkOf(const Axis& axis) {
  const int64_t common = std::gcd(axis.up, axis.down);
  RowWalk walk{axis.up / common, axis.down / common, {}};
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t earliest = CeilDiv(std::max<int64_t>(axis.pad - tap, 0), axis.down);
    for (int64_t out = earliest; out < std::min(earliest + walk.out_step, axis.out); ++out) {
      const int64_t position = out * axis.down + tap - axis.pad;
      const int64_t in = position / axis.up;
      if (position % axis.up != 0 || in >= axis.in) continue;
      const int64_t count =
          std::min(CeilDiv(axis.out - out, walk.out_step), CeilDiv(axis.in - in, walk.in_step));
      walk.runs.push_back({tap, out, in, count});
    }
  }
  return walk;
}

template <class A>
void AddScaled(A* sums, int64_t sum_step, const A* samples, int64_t sample_step, int64_t count,
               A weight) {
  for (int64_t i = 0; i < count; ++i) sums[i * sum_step] += weight * samples[i * sample_step];
}

template <class T>
class RowFilter {
 public:
  using A = Compute<T>;

  RowFilter(const Plan& plan, const Buffers& buffers, const RowWalk& walk)
      : plan_(plan),
        walk_(walk),
        filter_(plan, buffers),
        input_(buffers.Input<T>(kImage)),
        output_(buffers.Output<T>(0)),
        samples_(plan.x.in * plan.lanes),
        sums_(plan.x.out * plan.lanes) {}

  // `index` counts the output rows of all images.
  void FilterRow(int64_t index) {
    const auto [first, end, first_tap] =
        FootprintOf(plan_.y, index % plan_.y.out, [&](int64_t n) { return n / plan_.y.up; });
    const T* image = input_ + index / plan_.y.out * plan_.y.in * std::ssize(samples_);
    std::ranges::fill(sums_, 0);
    if (plan_.separable) std::ranges::fill(samples_, 0);
    for (int64_t row = first, s = first_tap; row < end; ++row, s += plan_.y.up) {
      const T* source = image + row * std::ssize(samples_);
      if (plan_.separable) {
        const A weight = filter_[s];
        for (size_t i = 0; i < samples_.size(); ++i) samples_[i] += weight * Widen(source[i]);
      } else {
        std::transform(source, source + samples_.size(), samples_.begin(), Widen<T>);
        AddSamples(s * plan_.x.taps);
      }
    }
    if (plan_.separable) AddSamples(0);
    std::ranges::transform(sums_, output_ + index * std::ssize(sums_),
                           [gain = filter_.gain](A sum) { return static_cast<T>(sum * gain); });
  }

 private:
  void AddSamples(int64_t filter_row) {
    const int64_t lanes = plan_.lanes;
    for (const TapRun& run : walk_.runs) {
      const A weight = filter_[filter_row + run.tap];
      A* sums = &sums_[run.first_out * lanes];
      const A* samples = &samples_[run.first_in * lanes];
      if (walk_.out_step == 1 && walk_.in_step == 1) {
        AddScaled(sums, 1, samples, 1, run.count * lanes, weight);
      } else if (lanes == 1) {
        AddScaled(sums, walk_.out_step, samples, walk_.in_step, run.count, weight);
      } else {
        for (int64_t i = 0; i < run.count; ++i) {
          AddScaled(sums + i * walk_.out_step * lanes, 1, samples + i * walk_.in_step * lanes, 1,
                    lanes, weight);
        }
      }
    }
  }

  const Plan& plan_;
  const RowWalk& walk_;
  Filter<A> filter_;
  const T* input_;
  T* output_;
  std::vector<A> samples_, sums_;
};

}  // namespace

void Family::RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool) {
  const RowWalk walk = WalkOf(plan.x);
  const double cost = static_cast<double>((plan.x.in + plan.x.out) * plan.lanes) *
                      static_cast<double>(plan.x.taps + plan.y.taps);
  pool.ParallelFor(plan.images * plan.y.out, cost, [&](int64_t begin, int64_t end) {
    VisitType(plan.dtype, [&]<class T>() {
      RowFilter<T> rows(plan, buffers, walk);
      for (int64_t row = begin; row < end; ++row) rows.FilterRow(row);
    });
  });
}

}  // namespace outboard::upfirdn2d
