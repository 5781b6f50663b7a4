// A piece of a row goes through all the passes while it is in the cache. The pieces depend on the
// shape alone, so the sums have the same bits with any number of threads.

#include <algorithm>
#include <vector>

#include "kernels/cpu/rows.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/ops/filtered_snake/cpu_lines.h"
#include "kernels/ops/filtered_snake/task.h"
#include "kernels/ops/filtered_snake/tuning.h"

namespace outboard::snake {
namespace {

template <class T>
class Worker {
 public:
  using A = Compute<T>;

  explicit Worker(const Task<T>& task)
      : task_(task),
        reach_(ReachOf(task.taps)),
        line_size_(std::min(task.length, tuning::kSamplesPerPiece) + 4 * reach_ + kLineSlack),
        lines_(kLines * line_size_) {
    for (const Pass pass : {kUpOfX, kDownToResult, kUpOfDy}) {
      for (const int index : {0, 1}) {
        const Phase phase = PhaseOf(pass, index, task.taps);
        for (int d = phase.first(); d <= phase.last(); ++d)
          taps_[pass][index].push_back(task.TapOf(pass, phase.TapAt(d)));
      }
    }
  }

  // For the piece that starts at sample `begin` of that row.
  WaveSums<A> Run(int64_t row, int begin, const Wave<A>& wave) {
    start_ = row * task_.length;
    begin_ = begin;
    end_ = std::min(begin + tuning::kSamplesPerPiece, task_.length);
    low_ = std::max(begin_ - reach_, 0);
    high_ = std::min(end_ + reach_, task_.length);
    WaveSums<A> sums;
    Upsample(kUpOfX, kU);
    if (task_.is_gradient) {
      Upsample(kUpOfDy, kDv);
      sums = Differentiate(wave);
    } else {
      Activate(wave);
    }
    if (task_.result != nullptr) Downsample(task_.is_gradient ? kDu : kU);
    return sums;
  }

 private:
  // All but the first have a second line, for the odd phase.
  static constexpr int kSignal = 0, kU = 1, kDv = 3, kDu = 5, kLines = 7;

  A* At(int line, int sample) {
    return &lines_[line * line_size_ + (sample - begin_ + 2 * reach_)];
  }

  // The line holds the samples from `low` to `high`, and is wanted `margin` beyond the piece.
  void Extend(int line, int low, int high, int margin, A before, A after) {
    std::fill(At(line, begin_ - margin), At(line, low), before);
    std::fill(At(line, high), At(line, end_ + margin), after);
  }

  // Calls `visit(end, its sample)` for the ends of the row that lie from `low` to `high`.
  template <class Visit>
  void ForEachEnd(int low, int high, Visit visit) const {
    if (low == 0) visit(End{1, task_.length, task_.taps}, 0);
    if (high == task_.length) visit(End{-1, task_.length, task_.taps}, task_.length - 1);
  }

  void Upsample(Pass pass, int lines) {
    const int low = std::max(begin_ - 2 * reach_, 0);
    const int high = std::min(end_ + 2 * reach_, task_.length);
    const bool is_x = pass == kUpOfX;
    WidenRow((is_x ? task_.x : task_.dy) + start_ + low, At(kSignal, low), high - low);
    Extend(kSignal, low, high, 2 * reach_, is_x ? *At(kSignal, low) : 0,
           is_x ? *At(kSignal, high - 1) : 0);
    for (const int phase : {0, 1}) {
      FilterLine<A>(At(kSignal, low_ + PhaseOf(pass, phase, task_.taps).first()),
                    taps_[pass][phase], nullptr, At(lines + phase, low_), high_ - low_);
    }
  }

  void Activate(const Wave<A>& wave) {
    for (const int line : {kU, kU + 1}) ActivateLine(wave, At(line, low_), high_ - low_);
    for (const int line : {kU, kU + 1})
      Extend(line, low_, high_, reach_, *At(kU, low_), *At(kU + 1, high_ - 1));
  }

  WaveSums<A> Differentiate(const Wave<A>& wave) {
    ForEachEnd(low_, high_, [&](const End& end, int sample) {
      *At(kDv + end.phase(), sample) += end.OverhangOfV(task_.fd, At(kSignal, sample));
    });
    WaveSums<A> sums;
    for (const int phase : {0, 1}) {
      const auto differentiate = [&](int from, int to) {
        return DifferentiateLine(wave, At(kU + phase, from), At(kDv + phase, from),
                                 At(kDu + phase, from), to - from);
      };
      differentiate(low_, begin_);  // The pieces beside this one count these samples.
      const WaveSums<A> own = differentiate(begin_, end_);
      differentiate(end_, high_);
      sums = {sums.for_alpha + own.for_alpha, sums.for_beta + own.for_beta};
      Extend(kDu + phase, low_, high_, reach_, 0, 0);
    }
    return sums;
  }

  void Downsample(int lines) {
    A* result = At(kSignal, begin_);
    for (const int phase : {0, 1}) {
      FilterLine<A>(At(lines + phase, begin_ + PhaseOf(kDownToResult, phase, task_.taps).first()),
                    taps_[kDownToResult][phase], phase == 0 ? nullptr : result, result,
                    end_ - begin_);
    }
    if (task_.is_gradient) {
      ForEachEnd(begin_, end_, [&](const End& end, int sample) {
        *At(kSignal, sample) += end.OverhangOfX(task_.fu, At(lines + end.phase(), sample),
                                                At(lines + 1 - end.phase(), sample));
      });
    }
    NarrowRow(result, task_.result + start_ + begin_, end_ - begin_);
  }

  const Task<T>& task_;
  int reach_;
  int64_t line_size_;
  std::vector<A> lines_, taps_[3][2];
  int64_t start_ = 0;        // Of the row, in its tensor.
  int begin_ = 0, end_ = 0;  // The piece.
  int low_ = 0, high_ = 0;   // The samples of u that it needs.
};

// `partials` holds the sums of each row's pieces.
template <class T>
void FinishSums(const Plan& plan, const Task<T>& task, const WaveSums<Compute<T>>* partials,
                int pieces, int64_t channel, const Buffers& buffers) {
  WaveSums<double> total;
  for (int64_t row = channel; row < plan.rows() && pieces > 0; row += plan.channels) {
    Checkpoint::Pass(pieces);
    for (const auto& piece : std::span(partials + row * pieces, pieces))
      total = {total.for_alpha + piece.for_alpha, total.for_beta + piece.for_beta};
  }
  for (const int slot : {kAlpha, kBeta}) {
    const double sum = slot == kAlpha ? total.for_alpha : total.for_beta;
    if (const Companion<T> output{buffers.outputs[slot], plan.wide[slot]})
      output.Set(channel, static_cast<Compute<T>>(sum * task.FactorOf(slot, channel)));
  }
}

}  // namespace

void Family::RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool) {
  VisitType(plan.dtype, [&]<class T>() {
    const Task<T> task(plan, buffers);
    const int pieces = CeilDiv(plan.length, tuning::kSamplesPerPiece);
    const bool has_sums = buffers.outputs[kAlpha] != nullptr || buffers.outputs[kBeta] != nullptr;
    auto* partials = reinterpret_cast<WaveSums<Compute<T>>*>(buffers.workspace);
    const double cost =
        (std::min(plan.length, tuning::kSamplesPerPiece) + kLineSlack) * (plan.taps / 4.0 + 4);
    pool.ParallelFor(plan.rows() * pieces, cost, [&](int64_t first, int64_t last) {
      Worker<T> worker(task);
      for (int64_t index = first; index < last; ++index) {
        const int64_t row = index / pieces;
        const auto begin = static_cast<int>(index % pieces * tuning::kSamplesPerPiece);
        const auto sums = worker.Run(row, begin, task.WaveOf(row % plan.channels));
        if (has_sums) partials[index] = sums;
      }
    });
    if (!has_sums) return;
    const double sum_cost = static_cast<double>(plan.batch) * pieces + 32;
    pool.ParallelFor(plan.channels, sum_cost, [&](int64_t first, int64_t last) {
      for (int64_t channel = first; channel < last; ++channel)
        FinishSums(plan, task, partials, pieces, channel, buffers);
    });
  });
}

}  // namespace outboard::snake
