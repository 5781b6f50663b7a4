#pragma once

#include <sys/types.h>

#include "client/load/board.h"

namespace outboard::load {

// The processes whose threads make the calls. To be made before gRPC or CUDA is first used.
class Workers {
 public:
  explicit Workers(const Options& options);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  // Lets the calls in progress end first, since killing a busy MPS client can corrupt the others.
  ~Workers();

  Board& board() const { return *board_; }
  // Throws if one of them has ended.
  void CheckAlive();

 private:
  Board* board_;
  double patience_;
  std::vector<pid_t> running_;
};

}  // namespace outboard::load
