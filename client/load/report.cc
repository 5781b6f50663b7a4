#include "client/load/report.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <unistd.h>

#include <iomanip>
#include <iostream>

#include "kernels/core/error.h"

namespace outboard::load {
namespace {

struct Cell {
  std::string name;
  std::string text;  // Empty if there is no value.
  bool quoted = false;
};

std::string Number(double value, int decimals) {
  return std::isfinite(value) ? absl::StrFormat("%.*f", decimals, value) : "";
}

std::vector<Cell> CellsOf(const Result& result) {
  const auto& [level, counts, stable] = result;
  std::vector<Cell> cells = {
      {"path", std::string(kPathNames[static_cast<int>(level.path)]), true},
      {"callers", Text(level.callers)},
      {"rate", level.rate > 0 ? Number(level.rate, level.rate < 100 ? 2 : 0) : ""},
      {"calls_per_s", Number(counts.throughput(), counts.throughput() < 100 ? 2 : 0)}};
  for (const double percentile : {50.0, 90.0, 99.0, 99.9}) {
    cells.push_back({Text("p", percentile, "_us"), Number(counts.Latency(percentile) * 1e6, 1)});
  }
  const auto mean = [&](double seconds) {
    return Number(seconds * 1e6 / static_cast<double>(counts.server.calls()), 1);
  };
  cells.insert(cells.end(), {{"queue_us", mean(counts.server.queue_seconds())},
                             {"transfer_us", mean(counts.server.transfer_seconds())},
                             {"compute_us", mean(counts.server.compute_seconds())},
                             {"errors", Text(counts.errors)},
                             {"checked", Text(counts.checked)},
                             {"wrong", Text(counts.wrong)},
                             {"stable", stable ? "true" : "false"}});
  return cells;
}

std::string Line(const Result& result, std::string Cell::* part) {
  return absl::StrJoin(CellsOf(result), ",",
                       [&](std::string* line, const Cell& cell) { *line += cell.*part; }) +
         "\n";
}

}  // namespace

void ShowProgress(const Level& level, const std::string& state) {
  if (isatty(STDERR_FILENO) == 0) return;
  ClearProgress();
  std::cerr << kPathNames[static_cast<int>(level.path)] << ", " << level.callers << " callers"
            << (level.rate > 0 ? Text(" at ", std::lround(level.rate), "/s") : "") << ": " << state;
}

void ClearProgress() {
  if (isatty(STDERR_FILENO) != 0) std::cerr << "\r\x1b[K";
}

void PrintRow(const Result& result, bool first) {
  ClearProgress();
  for (const bool heading : {true, false}) {
    if (heading && !first) continue;
    for (const Cell& cell : CellsOf(result)) {
      const int width = std::max(static_cast<int>(cell.name.size()),
                                 cell.quoted || cell.name.starts_with('p') ? 10 : 7);
      const std::string& text = heading ? cell.name : cell.text;
      std::cout << (cell.quoted ? std::left : std::right) << std::setw(width)
                << (text.empty() ? "-" : text) << ' ';
    }
    std::cout << '\n' << std::flush;
  }
}

std::string AsCsv(const std::vector<Result>& results) {
  std::string text = Line(results.front(), &Cell::name);
  for (const Result& result : results) text += Line(result, &Cell::text);
  return text;
}

std::string AsJson(const std::vector<Result>& results) {
  std::vector<std::string> rows;
  for (const Result& result : results) {
    std::vector<std::string> members;
    for (const auto& [name, text, quoted] : CellsOf(result)) {
      const std::string value = text.empty() ? "null" : text;
      members.push_back(Text(std::quoted(name), ": ", quoted ? Text(std::quoted(value)) : value));
    }
    rows.push_back(Text("  {", Join(members), "}"));
  }
  return Text("[\n", absl::StrJoin(rows, ",\n"), "\n]\n");
}

}  // namespace outboard::load
