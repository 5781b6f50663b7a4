#pragma once

#include "client/load/options.h"
#include "kernels/core/signature.h"
#include "outboard/v1/service.pb.h"

namespace outboard::load {

// The least and the greatest of a tensor's whole numbers.
using Range = std::pair<int32_t, int32_t>;

struct ListedCall {
  Signature signature;
  ByName<Range> ranges;  // Of the inputs that give one.
  int64_t times = 1;
  std::string origin;  // For messages.
};

// From the file or the flags. A name is an input or an attribute as `operators` says.
std::vector<ListedCall> ReadCalls(const Options& options,
                                  const v1::ListOperatorsResponse& operators);

}  // namespace outboard::load
