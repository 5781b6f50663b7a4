// What a user's kernel knows of its launch, when it runs on the host.
#pragma once

struct StandInThread {
  struct Sizes {
    unsigned x, y, z;
  };

  Sizes thread, block, threads, blocks;
  void* shared;
  void (*wait_for_block)();
};
