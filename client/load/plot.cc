#include <algorithm>
#include <map>

#include "client/load/report.h"
#include "kernels/core/error.h"

namespace outboard::load {
namespace {

constexpr int kLeft = 90, kRight = 610, kTop = 20, kBottom = 400;
constexpr std::array kColours = {"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00"};

// Logarithmic, over whole decades.
struct Axis {
  int from, to;  // In pixels.
  int low = INT32_MAX, high = INT32_MIN;

  void Cover(double value) {
    const auto decade = static_cast<int>(std::floor(std::log10(value)));
    low = std::min(low, decade);
    high = std::max(high, decade + 1);
  }
  double At(double value) const {
    return from + (to - from) * (std::log10(value) - low) / (high - low);
  }
  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    for (int decade = low; decade <= high; ++decade) {
      for (const int step : {1, 2, 5}) {
        if (step == 1 || (decade < high && high - low <= 3))
          ticks.push_back(step * std::pow(10, decade));
      }
    }
    return ticks;
  }
};

std::string Label(double x, double y, std::string_view anchor, const std::string& text,
                  std::string_view more = "") {
  return Text("<text x='", x, "' y='", y, "' text-anchor='", anchor, "' ", more, ">", text,
              "</text>\n");
}

std::string Rule(double x1, double y1, double x2, double y2) {
  return Text("<path d='M", x1, " ", y1, "L", x2, " ", y2, "' stroke='#ddd'/>\n");
}

}  // namespace

std::string AsSvg(const std::vector<Result>& results, double percentile) {
  Axis across = {kLeft, kRight};
  Axis up = {kBottom, kTop};
  std::map<Path, std::vector<Result>> lines;
  for (const Result& result : results) {
    if (result.counts.calls() == 0) continue;
    across.Cover(result.counts.throughput());
    up.Cover(result.counts.Latency(percentile) * 1e3);
    lines[result.level.path].push_back(result);
  }
  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='460' font-family='sans-serif' "
      "font-size='13'>\n"
      "<rect width='100%' height='100%' fill='white'/>\n";
  for (const double tick : across.Ticks()) {
    svg += Rule(across.At(tick), kTop, across.At(tick), kBottom) +
           Label(across.At(tick), kBottom + 18, "middle", Text(tick));
  }
  for (const double tick : up.Ticks()) {
    svg += Rule(kLeft, up.At(tick), kRight, up.At(tick)) +
           Label(kLeft - 8, up.At(tick) + 4, "end", Text(tick));
  }
  svg += Label((kLeft + kRight) / 2.0, kBottom + 44, "middle", "Calls a second");
  svg += Label(-(kTop + kBottom) / 2.0, 28, "middle", Text("p", percentile, " latency, ms"),
               "transform='rotate(-90)'");
  for (int row = 0; auto& [path, points] : lines) {
    std::ranges::sort(points, {}, [](const Result& point) {
      return std::pair(point.level.callers, point.level.rate > 0 ? point.level.rate : INFINITY);
    });
    const std::string colour = kColours[static_cast<int>(path)];
    std::string corners;
    for (const Result& point : points) {
      const double x = across.At(point.counts.throughput());
      const double y = up.At(point.counts.Latency(percentile) * 1e3);
      corners += Text(x, ",", y, " ");
      svg += Text("<circle cx='", x, "' cy='", y, "' r='4' fill='", colour, "'><title>",
                  point.level.callers, " callers</title></circle>\n");
    }
    svg += Text("<polyline points='", corners, "' fill='none' stroke-width='2' stroke='", colour,
                "'/>\n");
    svg += Label(kRight + 14, kTop + 14 + 20 * row++, "start",
                 std::string(kPathNames[static_cast<int>(path)]), Text("fill='", colour, "'"));
  }
  return svg + "</svg>\n";
}

}  // namespace outboard::load
