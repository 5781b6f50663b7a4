// How the tensor-core kernel reaches channels-last memory.
//
// A block's 8 walking warps compute 8 neighbouring channels. A warp that loaded its own channel
// would use 2 bytes of each pixel. So 4 more warps, the couriers, do all loading and storing, with
// lanes that touch 16 adjacent bytes. A courier works for two places p, one after the other:
//
//   lane 4g + t of       channel    place in the input or among the results
//   walking warp w       w          that of lane 4g + t
//   a courier, for p     g          that of lane 4p + t
//
// Even so, each access touches four cache lines and holds its warp up. The couriers bear that
// while the walkers compute. They load a step ahead of the walkers, also from one strip to the
// next, and store a step behind. The two sides take turns at a mailbox in shared memory:
//
//   walkers    | leave results 0, take input 1 | compute step 1 ................................. |
//   couriers                                   | leave input 2, store results 0, load input 3 ... |
#pragma once

#include "kernels/ops/filtered_lrelu/strip_io.cuh"

namespace outboard::filtered_lrelu {

inline constexpr int kCouriers = 4, kPlacesPerCourier = 8 / kCouriers;

// One of a block's named barriers, at which one side arrives and the other waits.
struct Turn {
  int name, warps;

  // Each walker has its own, so that they do not fall into step and want the same unit at once.
  __device__ static Turn OfWalker(int walker) { return {2 + walker, kCouriers + 1}; }
  __device__ static Turn OfCouriers() { return {1, kCouriers + kChannelsLastWarps}; }

  __device__ void Give() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(warps * kWarpSize) : "memory");
  }
  __device__ void Await() const {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(warps * kWarpSize) : "memory");
  }
};

// N registers for each lane of each walker. They move two at a time.
template <int N>
class Shelf {
 public:
  __device__ __forceinline__ void Put(int walker, Lane lane, const Pair (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i += 2)
      slots_[i / 2][SlotOf(walker, lane)] = {values[i], values[min(i + 1, N - 1)]};
  }

  __device__ __forceinline__ void Get(int walker, Lane lane, Pair (&values)[N]) const {
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      const uint2 two = slots_[i / 2][SlotOf(walker, lane)];
      values[i] = two.x;
      if (i + 1 < N) values[i + 1] = two.y;
    }
  }

 private:
  // Keeps the lanes of either side in different banks.
  __device__ static int SlotOf(int walker, Lane lane) {
    return walker * kWarpSize + (lane.number() ^ walker % 4 * 4);
  }

  uint2 slots_[CeilDiv(N, 2)][kChannelsLastWarps * kWarpSize];
};

template <class E, class Down>
struct Mailbox {
  Shelf<E::kBlocks> first;  // The row of blocks above a strip's first step.
  Shelf<E::kNewRows * E::kBlocks> fresh;
  Shelf<Down::kResults> results;
};

// A walker's side, with the methods of DirectIo. The walkers must hold the turn when a strip
// starts, and hold it again when it ends.
template <class E, class Down>
struct RelayedIo {
  Mailbox<E, Down>& mailbox;
  int walker;

  __device__ void Start() const {}
  __device__ void TakeFirst(Pair (&blocks)[E::kBlocks]) const {
    mailbox.first.Get(walker, Lane::Own(), blocks);
  }
  __device__ void Take(Pair (&blocks)[E::kNewRows * E::kBlocks]) const {
    mailbox.fresh.Get(walker, Lane::Own(), blocks);
    Turn::OfCouriers().Give();
  }
  __device__ void Prefetch() const {}
  __device__ void Store(const Pair (&results)[Down::kResults], int /*top*/) const {
    Turn::OfWalker(walker).Await();
    mailbox.results.Put(walker, Lane::Own(), results);
  }
};

// A courier's side. Intake is a StripIntake.
template <class T, class E, class Down, class Intake>
class Courier {
 public:
  __device__ Courier(const Task<T>& task, Mailbox<E, Down>& mailbox, int number)
      : task_(task), mailbox_(mailbox), number_(number) {}

  // `tile.channel` counts groups of channels.
  __device__ __forceinline__ void Serve(const Tile& tile, const StripBounds& strip) {
    const int walker = Lane::Own().g;
    const int channel = tile.channel * kChannelsLastWarps + walker;
    Intake intakes[] = {{task_, tile.image, channel, strip, PlaceOf(0)},
                        {task_, tile.image, channel, strip, PlaceOf(1)}};
    static_assert(std::size(intakes) == kPlacesPerCourier);
    const Writer<T, Down, true> writer(task_, tile.image, channel, strip);
#pragma unroll
    for (Intake& intake : intakes) intake.Start();
    Turn::OfCouriers().Await();
#pragma unroll
    for (int i = 0; i < kPlacesPerCourier; ++i) {
      Pair first[E::kBlocks];
      intakes[i].TakeFirst(first);
      mailbox_.first.Put(walker, PlaceOf(i), first);
    }
#pragma unroll 1
    for (int row = -Down::kLag;;) {
#pragma unroll
      for (int i = 0; i < kPlacesPerCourier; ++i) {
        Pair fresh[E::kNewRows * E::kBlocks];
        intakes[i].Take(fresh);
        mailbox_.fresh.Put(walker, PlaceOf(i), fresh);
      }
      StoreOldest();
      due_[1] = {writer, row};
      row += kStepRows / E::kDown;
      if (row >= strip.rows) return;
#pragma unroll
      for (Intake& intake : intakes) intake.Prefetch();
      Turn::OfCouriers().Await();
    }
  }

  // Stores the results of the last two steps.
  __device__ __forceinline__ void Finish() {
#pragma unroll 1
    for (int step = 0; step < 2; ++step) {
      Turn::OfCouriers().Await();
      StoreOldest(step == 0);
    }
  }

 private:
  // A step whose results are not yet stored.
  struct Due {
    Writer<T, Down, true> writer;
    int row = 0;
  };

  __device__ Lane PlaceOf(int i) const { return {number_ * kPlacesPerCourier + i, Lane::Own().t}; }

  __device__ __forceinline__ void StoreOldest(bool gives_turn = true) {
    Pair results[kPlacesPerCourier][Down::kResults];
#pragma unroll
    for (int i = 0; i < kPlacesPerCourier; ++i)
      mailbox_.results.Get(Lane::Own().g, PlaceOf(i), results[i]);
#pragma unroll
    for (int walker = 0; walker < kChannelsLastWarps; ++walker) {
      if (gives_turn) Turn::OfWalker(walker).Give();
    }
#pragma unroll
    for (int i = 0; i < kPlacesPerCourier; ++i)
      due_[0].writer.Store(results[i], due_[0].row, PlaceOf(i));
    due_[0] = due_[1];
  }

  const Task<T>& task_;
  Mailbox<E, Down>& mailbox_;
  int number_;
  Due due_[2];
};

}  // namespace outboard::filtered_lrelu
