#include "report/charts.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "report/forecast_reports.hpp"

namespace weft {

std::string chart(const std::string& label, double height, const std::string& body) {
  return fmt::format("<svg role=\"img\" aria-label=\"{}\" viewBox=\"0 0 {} {}\">\n{}</svg>\n", label,
                     kChartLeft + kChartWidth + 40, height, body);
}

std::string colour_key(const std::string& colour, const std::string& meaning) {
  return fmt::format(R"(<span class="key" style="background:{}"></span>{})", colour, meaning);
}

std::string time_axis(const TimeSpan& window, double y) {
  std::string body;
  for (int tick = 0; tick <= 5; ++tick) {
    const std::string offset = format_seconds((window.end - window.start) * tick / 5);
    const std::string label = window.start == 0 ? offset : (tick == 0 ? format_seconds(window.start) : "+" + offset);
    body += fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)", kChartLeft + kChartWidth * tick / 5, y,
                        label);
  }
  return body + "\n";
}

std::vector<TimeSpan> windows_of(const Program& program, const Simulation& simulation) {
  constexpr double kMostPasses = 80, kClosePasses = 12;
  const auto passes =
      static_cast<double>(std::ranges::count_if(program.pp_ranks.front().timeline, &Action::runs_instructions));
  const double seconds = simulation.seconds;
  if (passes <= kMostPasses) return {{0, seconds}};
  return {{0, seconds}, {seconds / 2, seconds / 2 + seconds * kClosePasses / passes}};
}

std::string column_area(const std::vector<double>& heights, double base, const std::string& colour) {
  std::string outline;
  double drawn = 0;
  for (int column = 0; column < count_of(heights); ++column) {
    const double height = std::round(2 * heights[column]) / 2;
    if (height != std::exchange(drawn, height))
      outline += fmt::format("H{:.0f}V{}", kChartLeft + kChartWidth * column / count_of(heights), base - height);
  }
  if (outline.empty()) return "";
  return fmt::format(R"(<path d="M{} {}{}H{}V{}Z" fill="{}"/>)", kChartLeft, base, outline, kChartLeft + kChartWidth,
                     base, colour);
}

}  // namespace weft
