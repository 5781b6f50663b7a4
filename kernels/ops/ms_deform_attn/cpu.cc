// A row's samples are located in blocks, and their taps' addresses listed. Vector loops then go
// along a piece of the channels. A tap outside its level gets the address of a spare row, so those
// loops have no conditions. Blocks and pieces also keep the sums in float32 short.

#include <algorithm>

#include "kernels/core/long_sums.h"
#include "kernels/cpu/copy.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/ops/ms_deform_attn/taps.h"
#include "kernels/ops/ms_deform_attn/task.h"

namespace outboard::ms_deform_attn {
namespace {

constexpr int kBlockTaps = kTermsPerBlock;
constexpr int kBlockSamples = kBlockTaps / kTaps;
constexpr int kPieceChannels = 256;
constexpr int kCostOfLocating = 40;

// One thread's.
template <class T>
class Worker {
 public:
  Worker(const Task<T>& task, std::span<const Level> levels)
      : task_(task), sizes_(task.sizes), levels_(levels) {}

  void Attend(int64_t row) {
    for (int c = 0; c < sizes_.channels; c += kPieceChannels) {
      const int channels = PieceAt(c);
      std::fill_n(totals_, channels, 0);
      for (int first = 0; first < task_.samples(); first += kBlockSamples) {
        Locate(row, first);
        SumTaps<T>(TapsInValue(row, c), weights_, channels, scratch_);
        for (int i = 0; i < channels; ++i) totals_[i] += scratch_[i];
      }
      for (int i = 0; i < channels; ++i) scratch_[i] = static_cast<A>(totals_[i]);
      NarrowRow(scratch_, task_.y + row * sizes_.channels + c, channels);
    }
  }

  void DifferentiateSamples(int64_t row) {
    for (int first = 0; first < task_.samples(); first += kBlockSamples) {
      Locate(row, first);
      std::fill_n(dots_, kTaps * count_, 0);
      for (int c = 0; c < sizes_.channels; c += kPieceChannels)
        DotTaps<T>(TapsInValue(row, c), DyAt(row, c), PieceAt(c), dots_);
      for (int64_t i = 0; i < count_; ++i)
        task_.WriteGradients(row * task_.samples() + first + i, samples_[i], dots_ + kTaps * i);
    }
  }

  void Scatter(int64_t row) {
    A* taps[kBlockTaps];
    for (int first = 0; first < task_.samples(); first += kBlockSamples) {
      Locate(row, first);
      for (int c = 0; c < sizes_.channels; c += kPieceChannels) {
        AddToTaps<A>(ListTaps(task_.sums, row, c, sink_, taps), weights_, DyAt(row, c), PieceAt(c));
      }
    }
  }

 private:
  using A = Compute<T>;

  int PieceAt(int c) const { return std::min(kPieceChannels, sizes_.channels - c); }

  const A* DyAt(int64_t row, int c) {
    return Widened(task_.dy + row * sizes_.channels + c, scratch_, PieceAt(c));
  }

  void Locate(int64_t row, int first) {
    count_ = std::min(kBlockSamples, task_.samples() - first);
    Checkpoint::Pass(int64_t{kCostOfLocating} * count_);
    int level = first / sizes_.points;
    int point = first % sizes_.points;
    for (int i = 0; i < count_; ++i) {
      const Sample<A> sample = task_.SampleAt(row * task_.samples() + first + i, levels_[level]);
      samples_[i] = sample;
      for (int tap = 0; tap < kTaps; ++tap) {
        pixels_[kTaps * i + tap] = sample.PixelOf(tap);
        weights_[kTaps * i + tap] = sample.WeightOf(tap);
      }
      if (++point < sizes_.points) continue;
      point = 0;
      ++level;
    }
  }

  // The block's taps in `tensor`, which is like value, from channel `c` on.
  template <class E>
  std::span<E* const> ListTaps(E* tensor, int64_t row, int c, E* spare, E** taps) const {
    const int count = kTaps * count_;
    Checkpoint::Pass(int64_t{count} * PieceAt(c));
    const int64_t batch = row / sizes_.heads / sizes_.queries;
    const int64_t first = task_.HeadAt(batch, static_cast<int>(row % sizes_.heads)) + c;
    const int64_t pitch = task_.pitch();
    for (int i = 0; i < count; ++i)
      taps[i] = pixels_[i] == kOutside ? spare : tensor + first + pixels_[i] * pitch;
    return {taps, taps + count};
  }

  std::span<T const* const> TapsInValue(int64_t row, int c) {
    return ListTaps<const T>(task_.value, row, c, zeros_, taps_);
  }

  const Task<T>& task_;
  Sizes sizes_;
  std::span<const Level> levels_;

  int count_ = 0;  // The samples in the block.
  Sample<A> samples_[kBlockSamples];
  int pixels_[kBlockTaps];
  A weights_[kBlockTaps];
  const T* taps_[kBlockTaps];
  double dots_[kBlockTaps];

  T zeros_[kPieceChannels] = {};
  A sink_[kPieceChannels] = {};
  A scratch_[kPieceChannels];
  double totals_[kPieceChannels];
};

template <class T>
void Run(const Plan& plan, const Buffers& buffers, ThreadPool& pool) {
  const Task<T> task(plan, buffers);
  const std::vector<Level> levels = task.levels.Checked();
  const Sizes& sizes = plan.sizes;
  const double cost = (task.samples() + 1.0) * (kCostOfLocating + sizes.channels);
  if (!plan.gradient || task.for_locations || task.for_weights) {
    pool.ParallelFor(plan.rows(), cost, [&](int64_t begin, int64_t end) {
      Worker<T> worker(task, levels);
      for (int64_t row = begin; row < end; ++row)
        plan.gradient ? worker.DifferentiateSamples(row) : worker.Attend(row);
    });
  }
  const TensorSpec sums = plan.ValueAs(ComputeType(plan.dtype));
  if (!plan.gradient || buffers.outputs[kForValue] == nullptr || sums.elements() == 0) return;

  pool.ParallelFor(sums.elements(), 1, [&](int64_t begin, int64_t end) {
    std::fill(task.sums + begin, task.sums + end, 0);
  });
  // A thread owns whole heads and visits the queries in order, so the sums need no atomics and have
  // the same bits on every run.
  const int64_t heads = task.samples() > 0 ? sizes.batch * sizes.heads : 0;
  pool.ParallelFor(heads, cost * sizes.queries, [&](int64_t begin, int64_t end) {
    Worker<T> worker(task, levels);
    for (int64_t i = begin; i < end; ++i) {
      for (int query = 0; query < sizes.queries; ++query)
        worker.Scatter(task.RowAt(i / sizes.heads, query, static_cast<int>(i % sizes.heads)));
    }
  });
  if (sizeof(T) == 2) {
    Copy({sums, buffers.workspace}, {sums.As(plan.dtype), buffers.Output<std::byte>(kForValue)},
         pool);
  }
}

}  // namespace

void Family::RunCpu(const Plan& plan, const Buffers& buffers, ThreadPool& pool) {
  VisitType(plan.dtype, [&]<class T>() { Run<T>(plan, buffers, pool); });
}

}  // namespace outboard::ms_deform_attn
