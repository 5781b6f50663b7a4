#include <gtest/gtest.h>

#include "server/metrics/metrics.h"

namespace outboard::server {
namespace {

TEST(Metrics, AddUnderAMicrosecondToALaneCall) {
  constexpr int kCalls = 1000;
  Metrics metrics;
  const Metrics::Series& series = metrics.SeriesFor("bias_act", "lane");
  double least = 1;
  for (int batch = 0; batch < 100; ++batch) {
    Lap whole;
    for (int call = 0; call < kCalls; ++call) {
      Lap lap;
      const Phases phases = {
          .queue = lap.Seconds(), .transfer = lap.Seconds(), .compute = lap.Seconds()};
      metrics.CountSuccess(series, {.staged_bytes = 1, .shared_gpu_bytes = 1, .plans_reused = 1});
      series.Observe(lap.Seconds(), phases);
    }
    least = std::min(least, whole.Seconds() / kCalls);
  }
  std::cout << "Metrics take " << least * 1e9 << " ns a call\n";
  EXPECT_EQ(metrics.Totals().first, 100 * kCalls);
  EXPECT_LT(least, 1e-6);
}

}  // namespace
}  // namespace outboard::server
