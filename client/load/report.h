#pragma once

#include "client/load/meter.h"

namespace outboard::load {

// One line, which overwrites itself. Only on a terminal.
void ShowProgress(const Level& level, const std::string& state);
void ClearProgress();

// The first also prints the heading.
void PrintRow(const Result& result, bool first);

std::string AsCsv(const std::vector<Result>& results);
std::string AsJson(const std::vector<Result>& results);
// The percentile's latency against throughput, with a line for each path.
std::string AsSvg(const std::vector<Result>& results, double percentile);

}  // namespace outboard::load
