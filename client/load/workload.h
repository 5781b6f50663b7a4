#pragma once

#include "client/cpp/channel.h"
#include "client/load/call_list.h"

namespace outboard::load {

// The calls to make, with their data. All of a caller's tensors are in one arena: the inputs, which
// calls share where they can, and then the output. Immutable.
class Workload {
 public:
  struct Call {
    v1::Call message;  // With its first output, and without data.
    ByName<Range> ranges;
    std::vector<int64_t> offsets;  // Of the inputs and then the output.
    std::vector<int64_t> extents;
    TensorSpec output;
    std::vector<std::byte> expected;  // By the reference. Empty unless the call is in the sample.

    // Whether `result` is the expected one, within the rounding of its type.
    bool Matches(std::span<const std::byte> result) const;
    // The inputs' bytes in `arena`, and the output's.
    std::pair<Channel::Payloads, std::span<std::byte>> Within(std::byte* arena) const;
  };

  // Throws the Error of any call that the server refuses.
  Workload(const Options& options, const Channel& channel);

  // Asks the server's reference for the results of the smallest calls.
  void ComputeSample(const Channel& channel);

  const std::vector<Call>& calls() const { return calls_; }
  // Indices of calls, in the order to make them.
  const std::vector<size_t>& sequence() const { return sequence_; }
  // The arena's first contents.
  const std::vector<std::byte>& arena() const { return arena_; }

 private:
  void LayOut();

  std::vector<Call> calls_;
  std::vector<size_t> sequence_;
  std::vector<std::byte> arena_;
};

inline constexpr int64_t kAlignment = 256;

}  // namespace outboard::load
