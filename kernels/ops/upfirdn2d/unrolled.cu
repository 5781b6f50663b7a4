// The kernels for the rows of tuning::kVariants.

#include <utility>

#include "kernels/ops/upfirdn2d/channels_last.cuh"
#include "kernels/ops/upfirdn2d/launch.h"
#include "kernels/ops/upfirdn2d/streamed.cuh"
#include "kernels/ops/upfirdn2d/tiled.cuh"

namespace outboard::upfirdn2d {
namespace {

// nvcc takes no struct value as a kernel's template argument, so a type carries it.
template <size_t kIndex>
struct TableRow {
  static constexpr Variant kVariant = tuning::kVariants[kIndex];
};

template <class T, class Row>
void LaunchVariant(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  if (plan.lanes > 1) {
    LaunchChannelsLast<T, Row>(plan, buffers, stream);
  } else if (plan.ribbon_rows > 0) {
    LaunchStreamed<T, Row>(plan, buffers, stream);
  } else {
    LaunchTiled<T, Row>(plan, buffers, stream);
  }
}

template <class T, size_t... kIndex>
constexpr auto VariantLaunchers(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&LaunchVariant<T, TableRow<kIndex>>...};
}

}  // namespace

void LaunchUnrolled(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  VisitType(plan.dtype, [&]<class T>() {
    if constexpr (!std::is_same_v<T, double>) {
      const auto launchers =
          VariantLaunchers<T>(std::make_index_sequence<tuning::kVariants.size()>());
      launchers[plan.variant](plan, buffers, stream);
    }
  });
}

}  // namespace outboard::upfirdn2d
