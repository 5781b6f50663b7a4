#include "kernels/cpu/copy.h"

#include <algorithm>

#include "kernels/core/copy_axes.h"
#include "kernels/core/numeric.h"
#include "kernels/cpu/thread_pool.h"

namespace outboard {
namespace {

template <class From, class To>
void CopyRange(const From* from, To* to, const std::vector<CopyAxis>& axes, int64_t begin,
               int64_t end) {
  const CopyAxis inner = axes.front();
  while (begin < end) {
    int64_t source = 0;
    int64_t target = 0;
    int64_t rest = begin;
    for (const CopyAxis& axis : axes) {
      source += rest % axis.size * axis.from_stride;
      target += rest % axis.size * axis.to_stride;
      rest /= axis.size;
    }
    const int64_t run = std::min(end - begin, inner.size - begin % inner.size);
    for (int64_t i = 0; i < run; ++i) {
      to[target + i * inner.to_stride] = Convert<To>(from[source + i * inner.from_stride]);
    }
    begin += run;
  }
}

}  // namespace

void Copy(const TensorView& from, const TensorView& to, ThreadPool& pool) {
  const std::vector<CopyAxis> axes = CopyAxes(from.spec, to.spec);
  pool.ParallelFor(to.spec.elements(), 1, [&](int64_t begin, int64_t end) {
    if (SizeOf(to.spec.dtype) == 1) return CopyRange(from.data, to.data, axes, begin, end);
    VisitType(from.spec.dtype, [&]<class From>() {
      VisitType(to.spec.dtype, [&]<class To>() {
        CopyRange(reinterpret_cast<const From*>(from.data), reinterpret_cast<To*>(to.data), axes,
                  begin, end);
      });
    });
  });
}

}  // namespace outboard
