#include "kernels/ops/modulated_conv2d/chores.h"

#include "kernels/cpu/thread_pool.h"

namespace outboard::modulated_conv {
namespace {

struct HostTeam {
  template <class Visit>
  static void For(int64_t count, const Visit& visit) {
    InPieces(count, 16, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) visit(index);
    });
  }
  static bool leads() { return true; }
  static double Sum(double own) { return own; }
  static double Max(double own) { return own; }
};

}  // namespace

void Run(const Chore& chore, bool with_tangents, ThreadPool& pool) {
  std::visit(
      [&](const auto& work) {
        const double cost = 16 * static_cast<double>(work.cost() + 1);
        pool.ParallelFor(work.rows(), cost, [&](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row) {
            with_tangents ? work.template Do<kMostParts>(HostTeam(), row)
                          : work.template Do<1>(HostTeam(), row);
          }
        });
      },
      chore);
}

}  // namespace outboard::modulated_conv
