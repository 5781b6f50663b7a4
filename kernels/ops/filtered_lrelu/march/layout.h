// The filters that the marching kernel is unrolled for, and how it divides a call among threads.
#pragma once

#include <array>

#include "kernels/cuda/card.h"
#include "kernels/ops/filtered_lrelu/variant.h"

namespace outboard::filtered_lrelu::march {

// At each step, a thread takes this many rows of its columns of z.
inline constexpr int kRows = 4, kColumns = 8;
// One block takes a multiprocessor's registers. More warps would spill, and are no faster.
inline constexpr int kThreads = 256;
// The outputs before its own that an element of z adds to, along an axis.
inline constexpr int kLag = kTapsPerPhase - 1;

struct Filters {
  Stage up, down;
  int phase;  // Sample i meets element j of a thread's z at tap i·up + phase - j.

  // The samples under that many elements of z.
  constexpr int Under(int elements) const {
    return CeilDiv(elements - 1 - phase, up.factor) + kTapsPerPhase;
  }
  constexpr int outputs() const { return kColumns / down.factor; }
  // The threads on the right whose z lies under a thread's outputs.
  constexpr int neighbours() const { return CeilDiv(kLag, outputs()); }
};

// StyleGAN3's layers have these at any size, forward and backward. A shorter up filter suits any
// phase that zeros in front of it can give it.
// clang-format off
inline constexpr auto kFilters = std::to_array<Filters>({
    {{2, true},  {2, true},  1},
    {{2, true},  {2, true},  0},
    {{4, true},  {2, true},  2},
    {{2, true},  {4, true},  0},
    {{2, true},  {2, false}, 1},
    {{4, true},  {2, false}, 2},
    {{2, false}, {2, true},  1},
    {{2, false}, {4, true},  0},
});
// clang-format on

// Where the first thread starts along an axis.
struct Start {
  int z, sample;
  int zeros;  // In front of the up filter.
};

struct Match {
  int index = -1;  // In kFilters, if any suit the call.
  Start y, x;
};

Match MatchOf(const Plan& plan);

// The threads of all planes stand side by side in one long row, so narrow planes fill blocks as
// well as wide ones. With channels last, a place in that row has a thread for each of a few
// channels. Blocks overlap by the neighbours of their last place.
struct Row {
  int places_per_plane, channel_groups;
  int own_places;  // Of a block.
  int64_t places, blocks;

  Row(const Plan& plan, const Filters& filters, int channels_per_place);
};

// Sets the plan's kernel and tiling, where a tile is what one thread stores. False if it does not
// suit the call.
bool Choose(Plan& plan, const Card& card);

}  // namespace outboard::filtered_lrelu::march
