// Runs a case on a back end, with poisoned outputs and guard bytes around every buffer.
#pragma once

#include <optional>

#include "kernels/operators.h"
#include "tests/kernels/cases.h"

namespace outboard::testing {

struct Result {
  DType dtype;
  std::vector<double> values;  // In row-major order.
};

// Adds a test failure if anything but an output's elements changed. `random` picks the outputs'
// layouts and every buffer's alignment.
ByName<Result> Run(const Case& test_case, Backend backend, Random& random, int threads = 3);

// One rounding of the result may fall either way; arithmetic errs relative to the largest value.
void ExpectClose(const std::string& name, const Result& actual, const Result& expected);

// Tensor cores round the intermediates too, so their promise is about the error's norm.
void ExpectCloseInNorm(const std::string& name, const Result& actual, const Result& expected,
                       DType data, std::string_view op);

// Why CUDA tests cannot run here, if they cannot.
std::optional<std::string> MissingGpu();

// `usual`, scaled by the factor in OUTBOARD_TEST_EFFORT: lower under a sanitizer, higher to soak.
int Repetitions(int usual);

}  // namespace outboard::testing
