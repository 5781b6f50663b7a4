#pragma once

#include <list>

#include "server/execution/work.h"

namespace outboard::server {

// Work on large tensors in shared host memory, cut along the batch. One slice's upload then
// overlaps with another's kernels and a third's download.
class Slices {
 public:
  // Empty unless the work can be cut and gains by it.
  explicit Slices(const Work& work);

  std::vector<Work>& all() { return slices_; }

 private:
  Work Cut(const Work& work, const std::vector<bool>& batched, int64_t first, int64_t count);

  std::list<Plan> plans_;
  std::vector<Work> slices_;
};

}  // namespace outboard::server
