// The stand-in driver's modules and launches, for the libraries that compiler.cc makes.
//
// Blocks run one after the other. Each thread runs up to its next barrier, in turn, forwards in one
// block and backwards in the next, so a missing barrier gives a wrong result. Dynamic shared memory
// starts as NaN, and a write past its end aborts. A launch that CUDA would refuse is refused.
#include <dlfcn.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "tests/user_ops/on_host/thread.h"

extern "C" int cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument);

namespace {

using Sizes = StandInThread::Sizes;

constexpr int kInvalidValue = 1, kNotFound = 500;
constexpr int kMostThreads = 0, kLocalBytes = 3, kMostDynamicSharedBytes = 8;
constexpr size_t kStackBytes = 32 << 10, kGuardBytes = 4096;
constexpr char kPoison = -1;

struct Function {
  void (*entry)(const void* arguments, const StandInThread* thread);
  int argument_bytes;
  // A kernel can state these two, as extern "C" constants.
  int most_threads, local_bytes;
  int most_shared_bytes = 48 << 10;
};

struct Fiber {
  ucontext_t context;
  bool ended;
  char stack[kStackBytes];
};

size_t stack_limit = 1024;
thread_local ucontext_t scheduler;
thread_local Fiber* fiber = nullptr;
thread_local std::function<void()> body;

unsigned CountOf(Sizes sizes) { return sizes.x * sizes.y * sizes.z; }
Sizes PlaceIn(Sizes sizes, unsigned i) {
  return {i % sizes.x, i / sizes.x % sizes.y, i / sizes.x / sizes.y};
}

void Start(Fiber& made) {
  getcontext(&made.context);
  made.context.uc_stack = {.ss_sp = made.stack, .ss_size = kStackBytes};
  made.context.uc_link = &scheduler;
  made.ended = false;
  const auto run = [] {
    body();
    fiber->ended = true;
  };
  makecontext(&made.context, run, 0);
}

void RunGrid(const Function& function, const std::string& arguments, Sizes blocks, Sizes threads,
             size_t shared_bytes) {
  StandInThread position = {.threads = threads, .blocks = blocks, .wait_for_block = [] {
                              swapcontext(&fiber->context, &scheduler);
                            }};
  body = [&] { function.entry(arguments.data(), &position); };
  const unsigned count = CountOf(threads);
  const auto fibers = std::make_unique_for_overwrite<Fiber[]>(count);
  for (unsigned block = 0; block < CountOf(blocks); ++block) {
    std::string shared(shared_bytes + kGuardBytes, kPoison);
    position.shared = shared.data();
    position.block = PlaceIn(blocks, block);
    std::for_each_n(fibers.get(), count, Start);
    for (unsigned running = count; running > 0;) {
      for (unsigned turn = 0; turn < count; ++turn) {
        const unsigned thread = block % 2 == 0 ? turn : count - 1 - turn;
        fiber = &fibers[thread];
        if (fiber->ended) continue;
        position.thread = PlaceIn(threads, thread);
        swapcontext(&scheduler, &fiber->context);
        running -= static_cast<unsigned>(fiber->ended);
      }
    }
    if (shared.find_first_not_of(kPoison, shared_bytes) != std::string::npos) std::abort();
  }
}

// It is never freed, since a graph may be replayed.
int Enqueue(void* stream, std::function<void()> work) {
  const auto run = [](void* kept) { (*static_cast<std::function<void()>*>(kept))(); };
  return cuLaunchHostFunc(stream, run, new std::function<void()>(std::move(work)));
}

}  // namespace

extern "C" {

int cuModuleLoadData(void** module, const char* path) {
  *module = dlopen(path, RTLD_NOW);
  return *module == nullptr ? kInvalidValue : 0;
}
int cuModuleGetFunction(Function** function, void* module, const char* name) {
  const auto constant = [&](const std::string& symbol, int usual) {
    const auto* value = static_cast<const int*>(dlsym(module, symbol.c_str()));
    return value != nullptr ? *value : usual;
  };
  *function = new Function{reinterpret_cast<decltype(Function::entry)>(dlsym(module, name)),
                           constant(std::string(name) + "_bytes", 0),
                           constant("most_threads", 1024), constant("local_bytes", 0)};
  return (*function)->entry == nullptr ? kNotFound : 0;
}
int cuFuncGetAttribute(int* value, int attribute, const Function* function) {
  *value = 0;
  if (attribute == kMostThreads) *value = function->most_threads;
  if (attribute == kLocalBytes) *value = function->local_bytes;
  if (attribute == kMostDynamicSharedBytes) *value = function->most_shared_bytes;
  return 0;
}
int cuFuncSetAttribute(Function* function, int attribute, int value) {
  if (attribute != kMostDynamicSharedBytes) return kInvalidValue;
  function->most_shared_bytes = value;
  return 0;
}
int cuCtxGetLimit(size_t* bytes, int /*limit*/) {
  *bytes = stack_limit;
  return 0;
}
int cuCtxSetLimit(int /*limit*/, size_t bytes) {
  stack_limit = bytes;
  return 0;
}

int cuMemsetD8Async(void* target, unsigned char value, size_t bytes, void* stream) {
  return Enqueue(stream, [=] { std::memset(target, value, bytes); });
}
int cuLaunchKernel(const Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void* stream, const char** parameters, void** /*extra*/) {
  const Sizes blocks = {grid_x, grid_y, grid_z};
  const Sizes threads = {block_x, block_y, block_z};
  if (CountOf(blocks) == 0 || std::max(grid_y, grid_z) > 65535 || CountOf(threads) == 0 ||
      block_z > 64 || std::cmp_greater(CountOf(threads), function->most_threads) ||
      std::cmp_greater(shared_bytes, function->most_shared_bytes)) {
    return kInvalidValue;
  }
  return Enqueue(stream, [=, arguments = std::string(parameters[0], function->argument_bytes)] {
    RunGrid(*function, arguments, blocks, threads, shared_bytes);
  });
}
}
