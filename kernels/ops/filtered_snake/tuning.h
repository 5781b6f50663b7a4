// The sizes of filtered_snake's pieces. The GPU's are reasoned, not found by a search.
#pragma once

namespace outboard::snake::tuning {

inline constexpr int kThreads = 128;
// Two loads a thread are in flight, and it uses each tap eight times.
inline constexpr int kQuadsPerThread = 2;
// BigVGAN's filters have this length. For it, the loops over the taps are unrolled.
inline constexpr int kUsualTaps = 12;

// On the CPU. The lines of a piece stay in the first-level cache.
inline constexpr int kSamplesPerPiece = 768;

}  // namespace outboard::snake::tuning
