// Measured on an H100 80GB HBM3 and an H200.
#pragma once

#include <array>

#include "kernels/ops/filtered_lrelu/variant.h"

namespace outboard::filtered_lrelu::tuning {

// A gradient swaps the two stages, so the list holds each row's mirror image too. Wide strips
// without spills beat more warps. Fewer steady tiles need fewer registers.
// clang-format off
inline constexpr auto kVariants = std::to_array<Variant>({
    // up, down: {factor, separable}. Planar, channels-last: {width, steady tiles}.
    {{2, true},  {2, true},  {56, 5}, {56, 6}},
    {{4, true},  {2, true},  {48, 7}, {56, 6}},
    {{2, true},  {4, true},  {24, 8}, {24, 5}},
    {{2, true},  {2, false}, {56, 8}, {56, 4}},
    {{4, true},  {2, false}, {56, 8}, {56, 4}},
    {{2, false}, {2, true},  {56, 6}, {56, 3}},
    {{2, false}, {4, true},  {24, 2}, {24, 2}},
    {{2, false}, {2, false}, {32, 5}, {32, 3}},
});
// clang-format on

// Planar strips are cut across until there are this many, but into no fewer steps than this.
inline constexpr int kFewestTasks = 5000;
inline constexpr int kFewestSteps = 6;
// A planar warp takes strips until it has this many steps, which pay for setting up its filters.
inline constexpr int kStepsPerWarp = 16;
inline constexpr int kFewestWarps = 6000;

// The second trial adds this bias to its noise, and a trial fails at this share of the error's
// limit. In a model of 2,700 random pairs of filters, no pair that passed exceeded the limit on
// other noise, with biases of either sign up to 2.8 times the noise.
inline constexpr float kTrialBias = 2, kTrialShare = 0.75F;

inline constexpr int kGeneralSide = 16;
inline constexpr int kPointwiseWidth = 64, kPointwiseHeight = 32;

}  // namespace outboard::filtered_lrelu::tuning
