#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/bias_act/formula.h"

namespace outboard::bias_act {
namespace {

// Pieces depend on the shape alone, so sums have the same bits with any number of threads.
constexpr int64_t kMostPieces = 256;
constexpr int64_t kSmallestPiece = 16384;
constexpr int64_t kRunLength = 1024;

template <class T>
std::vector<Compute<T>> Widened(const Companion<T>& vector, int64_t size) {
  std::vector<Compute<T>> values(size);
  for (int64_t i = 0; vector && i < size; ++i) values[i] = vector[i];
  return values;
}

template <class T, Formula F>
class Worker {
 public:
  using A = Compute<T>;

  Worker(const Plan& plan, const Task<T>& task)
      : plan_(plan),
        task_(task),
        bias_(Widened(task.bias, plan.channels)),
        tangent_(Widened(task.tangent, plan.channels)) {}

  // Adds to `sums`, one per channel, unless it is null.
  void Run(int64_t begin, int64_t end, double* sums) const {
    const bool interleaved = plan_.inner == 1;
    const int64_t row = interleaved ? plan_.channels : plan_.inner;
    while (begin < end) {
      const int64_t channel = begin / plan_.inner % plan_.channels;
      const int64_t count = std::min({end - begin, row - begin % row, kRunLength});
      if (interleaved) {
        RunAlong<1>(begin, count, channel, sums);
      } else {
        RunAlong<0>(begin, count, channel, sums);
      }
      begin += count;
    }
  }

 private:
  template <int kChannelStep>
  void RunAlong(int64_t begin, int64_t count, int64_t channel, double* sums) const {
    const Activation<A> activation = task_.activation;
    A values[kRunLength];
    for (int64_t i = 0; i < count; ++i) {
      A in[StreamCount(F)];
      for (int s = 0; s < StreamCount(F); ++s) in[s] = Widen(task_.streams[s][begin + i]);
      const int64_t at = channel + i * kChannelStep;
      values[i] = activation.template Apply<F>(in, bias_[at], tangent_[at]);
    }
    std::transform(values, values + count, task_.result + begin, Convert<T, A>);
    if (sums == nullptr) return;
    if constexpr (kChannelStep == 0) {
      sums[channel] += std::reduce(values, values + count, 0.0);
    } else {
      for (int64_t i = 0; i < count; ++i) sums[channel + i] += values[i];
    }
  }

  const Plan& plan_;
  const Task<T>& task_;
  std::vector<A> bias_, tangent_;
};

}  // namespace

void Family::RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool) {
  VisitFormula(plan, [&]<class T, Formula F>() {
    const Task<T> task(plan, buffers);
    const Worker<T, F> worker(plan, task);
    const int64_t smallest = std::max(kSmallestPiece, task.sums ? 8 * plan.channels : 0);
    const int64_t piece = std::max(smallest, CeilDiv(plan.elements, kMostPieces));
    const int64_t pieces = CeilDiv(plan.elements, piece);
    std::vector<double> partials(task.sums ? pieces * plan.channels : 0);
    pool.ParallelFor(pieces, static_cast<double>(piece), [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        worker.Run(i * piece, std::min((i + 1) * piece, plan.elements),
                   task.sums ? &partials[i * plan.channels] : nullptr);
      }
    });
    for (int64_t channel = 0; task.sums && channel < plan.channels; ++channel) {
      double sum = 0;
      for (int64_t i = 0; i < pieces; ++i) sum += partials[i * plan.channels + channel];
      task.sums.Set(channel, static_cast<Compute<T>>(sum));
    }
  });
}

}  // namespace outboard::bias_act
