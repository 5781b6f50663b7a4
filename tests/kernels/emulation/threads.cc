// The checked longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "tests/kernels/emulation/threads.h"

#include <gtest/gtest.h>
#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <span>
#include <vector>

namespace outboard::upfirdn2d {
alignas(16) thread_local std::byte polyphase_storage[256 * 1024];
}  // namespace outboard::upfirdn2d

namespace outboard::emulation {
namespace {

constexpr size_t kWarpSize = 32, kMostThreads = 1024, kStackBytes = 32768, kGuardBytes = 4096;
constexpr std::byte kPoison{0xff};

enum class State : uint8_t { kReady, kAtBarrier, kAtExchange, kEnded };

// swapcontext makes a system call each time, so it only sets a thread up, and jumps do the rest.
struct Thread {
  jmp_buf resume;
  bool is_set_up;
  State state;
  void* offer;
  std::array<std::byte, kStackBytes> stack;
};

std::vector<Thread> all_threads(kMostThreads);
Thread* running = nullptr;
jmp_buf scheduler;
std::array<bool, kMostThreads / kWarpSize> has_new_offers;
const std::function<void()>* body = nullptr;

[[gnu::noinline]] void Switch(jmp_buf from, jmp_buf to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

void Wait(State state) {
  running->state = state;
  Switch(running->resume, scheduler);
}

size_t RunningWarp() { return (running - all_threads.data()) / kWarpSize; }

// Lets them go on, if all that have not ended wait in that state.
bool Release(std::span<Thread> group, State state) {
  const auto count = [&](State wanted) {
    return std::ranges::count(group, wanted, &Thread::state);
  };
  if (count(state) == 0 || count(state) + count(State::kEnded) < std::ssize(group)) return false;
  for (Thread& thread : group) {
    if (thread.state == state) thread.state = State::kReady;
  }
  return true;
}

void Start(Thread& thread) {
  if (!thread.is_set_up) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = thread.stack.data(), .ss_size = kStackBytes};
    const auto serve = [] {
      while (true) {
        Wait(State::kEnded);
        (*body)();
      }
    };
    makecontext(&context, serve, 0);
    running = &thread;
    if (_setjmp(scheduler) == 0) setcontext(&context);
  }
  thread.state = State::kReady;
}

void RunBlock(std::span<Thread> threads, bool backwards) {
  std::ranges::for_each(threads, Start);
  for (bool released = true; released;) {
    for (size_t turn = 0; turn < threads.size(); ++turn) {
      const auto index = static_cast<unsigned>(backwards ? threads.size() - 1 - turn : turn);
      position.thread = {index % position.threads.x, index / position.threads.x, 0};
      running = &threads[index];
      if (running->state == State::kReady) Switch(scheduler, running->resume);
    }
    released = Release(threads, State::kAtBarrier);
    for (size_t first = 0; first < threads.size(); first += kWarpSize) {
      const auto warp = threads.subspan(first, std::min(kWarpSize, threads.size() - first));
      released |= has_new_offers[first / kWarpSize] = Release(warp, State::kAtExchange);
    }
  }
  for (Thread& thread : threads) thread.is_set_up = thread.state == State::kEnded;
  EXPECT_EQ(std::ranges::count(threads, State::kEnded, &Thread::state), threads.size())
      << "a deadlock";
}

}  // namespace

cudaError_t RunGrid(dim3 blocks, dim3 threads, size_t shared_bytes,
                    const std::function<void()>& run) {
  const size_t count = size_t{threads.x} * threads.y;
  if (std::cmp_greater(shared_bytes, card.block_bytes) || count > kMostThreads || blocks.x == 0) {
    return cudaErrorInvalidConfiguration;
  }
  body = &run;
  position = {.threads = threads, .blocks = blocks};
  const std::span storage(upfirdn2d::polyphase_storage, shared_bytes + kGuardBytes);
  const std::span guard = storage.last(kGuardBytes);
  static bool backwards = false;
  for (unsigned block = 0; block < blocks.x * blocks.y * blocks.z; ++block) {
    position.block = {block % blocks.x, block / blocks.x % blocks.y, block / blocks.x / blocks.y};
    std::ranges::fill(storage, kPoison);
    backwards = !backwards;
    RunBlock({all_threads.data(), count}, backwards);
    EXPECT_EQ(std::ranges::count(guard, kPoison), kGuardBytes) << "a write beyond shared memory";
  }
  return cudaSuccess;
}

std::byte* DynamicShared() { return upfirdn2d::polyphase_storage; }

void WaitForBlock() { Wait(State::kAtBarrier); }

void* OfferOf(int lane) { return all_threads[RunningWarp() * kWarpSize + lane].offer; }

bool Offer(void* offer) {
  running->offer = offer;
  Wait(State::kAtExchange);
  return std::exchange(has_new_offers[RunningWarp()], false);
}

uint64_t Exchange(uint64_t value, int distance) {
  Offer(&value);
  const auto lane = static_cast<int>((running - all_threads.data()) % kWarpSize);
  const uint64_t taken = *static_cast<const uint64_t*>(OfferOf(lane ^ distance));
  Wait(State::kAtExchange);  // Nobody offers again before all have taken.
  return taken;
}

}  // namespace outboard::emulation
