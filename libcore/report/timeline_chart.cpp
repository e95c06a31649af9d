#include <algorithm>

#include "report/charts.hpp"
#include "report/forecast_reports.hpp"

namespace weft {
namespace {

constexpr std::array kPassColours{"#5b9bd5", "#58b368", "#58b368", "#f2a65a", "#9b72c9"};
constexpr std::array kTrafficColours{"#37474f", "#c2185b", "#00a3a3"};
constexpr const char* kStallColour = "#e53935";
constexpr const char* kIdleColour = "#eceff3";
constexpr double kPassHeight = 26, kLaneHeight = 5;

/// The share of each of a window's columns that some spans cover.
class Coverage {
 public:
  Coverage(const TimeSpan& window, int columns) : window_(window), shares_(columns) {}

  void add(const TimeSpan& span) {
    const double scale = count_of(shares_) / (window_.end - window_.start);
    const double first = std::max(0.0, (span.start - window_.start) * scale);
    const double end = std::min<double>(count_of(shares_), (span.end - window_.start) * scale);
    for (auto column = static_cast<int64_t>(first); static_cast<double>(column) < end; ++column)
      shares_[column] += std::min(end, static_cast<double>(column + 1)) - std::max(first, static_cast<double>(column));
  }

  [[nodiscard]] std::string area(double base, double height, const char* colour) const {
    return column_area(transformed(shares_, [&](double share) { return height * std::min(1.0, share); }), base, colour);
  }

 private:
  TimeSpan window_;
  std::vector<double> shares_;
};

std::string each_pass(const Timeline& timeline, const RankTimes& times, const TimeSpan& window, double y) {
  const double scale = kChartWidth / (window.end - window.start);
  std::string body;
  for (size_t i = 0; i < timeline.size(); ++i) {
    const TimeSpan& span = times.actions[i];
    const double start = std::max(span.start, window.start);
    const double width = (std::min(span.end, window.end) - start) * scale;
    if (!timeline[i].runs_instructions() || width <= 0) continue;
    body += fmt::format(R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="{}" fill="{}"><title>{}: {}</title></rect>)",
                        kChartLeft + (start - window.start) * scale, y, width > 4 ? width - 0.7 : std::max(width, 0.5),
                        kPassHeight, kPassColours.at(static_cast<size_t>(timeline[i].kind)), to_string(timeline[i]),
                        format_seconds(span.end - span.start));
  }
  return body;
}

/// Each column shows what share of its time each kind of pass has.
std::string shares_of_passes(const Timeline& timeline, const RankTimes& times, Coverage coverage, double y) {
  std::string body;
  for (size_t kind = kPassColours.size(); kind-- > 0;) {
    bool is_used = false;
    for (size_t i = 0; i < timeline.size(); ++i) {
      if (static_cast<size_t>(timeline[i].kind) != kind) continue;
      coverage.add(times.actions[i]);
      is_used = true;
    }
    if (is_used) body.insert(0, coverage.area(y + kPassHeight, kPassHeight, kPassColours.at(kind)));
  }
  return body;
}

std::string timeline_chart(const Program& program, const Simulation& simulation, const TimeSpan& window,
                           bool shows_shares) {
  constexpr double kRow = kPassHeight + 3 * kLaneHeight + 8;
  const int pp_ranks = std::min(count_of(program.pp_ranks), kMostChartRows);
  // A column of shares takes in several passes, and many stages get fewer columns, which bounds the page's size.
  const Coverage empty(window, shows_shares ? 40 : std::clamp(4000 / pp_ranks, 50, 500));
  std::string body;
  for (int pp_rank = 0; pp_rank < pp_ranks; ++pp_rank) {
    const double y = kRow * pp_rank;
    const RankTimes& times = simulation.pp_ranks[pp_rank];
    const Timeline& timeline = program.pp_ranks[pp_rank].timeline;
    body += fmt::format(R"(<text x="0" y="{}">stage {}</text><rect x="{}" y="{}" width="{}" height="{}" fill="{}"/>)",
                        y + 17, pp_rank, kChartLeft, y, kChartWidth, kPassHeight, kIdleColour);
    body += shows_shares ? shares_of_passes(timeline, times, empty, y) : each_pass(timeline, times, window, y);
    Coverage stalls = empty;
    for (const TrafficSpan& span : times.stalls) stalls.add(span);
    body += stalls.area(y + kPassHeight, kPassHeight, kStallColour);
    std::array lanes{empty, empty, empty};
    for (const TrafficSpan& span : times.transfers) lanes.at(static_cast<size_t>(span.kind)).add(span);
    for (size_t lane = 0; lane < lanes.size(); ++lane)
      body += lanes.at(lane).area(y + kPassHeight + 1 + kLaneHeight * static_cast<double>(lane + 1), kLaneHeight,
                                  kTrafficColours.at(lane));
    body += "\n";
  }
  return chart("The timeline", kRow * pp_ranks + 18, body + time_axis(window, kRow * pp_ranks + 12));
}

}  // namespace

std::string timeline_section(const Program& program, const Simulation& simulation) {
  const std::vector<TimeSpan> windows = windows_of(program, simulation);
  std::string html =
      "<h2>Timeline of a step</h2>\n<p>A stage's row:" + colour_key(kPassColours[0], "forward") +
      colour_key(kPassColours[1], "backward") +
      (program.splits_backward ? colour_key(kPassColours[3], "weights' gradients") : "") +
      colour_key(kPassColours[4], "update") + colour_key(kIdleColour, "waiting for other stages") +
      colour_key(kStallColour, "share of the time waiting for traffic") +
      "<br>Under it, all communication, hidden or not:" + colour_key(kTrafficColours[0], "within passes (tp, cp, ep)") +
      colour_key(kTrafficColours[1], "pipeline messages") + colour_key(kTrafficColours[2], "weights and gradients") +
      "</p>\n";
  if (windows.size() == 1) return html + timeline_chart(program, simulation, windows[0], false);
  return html + "<p>The whole step. A column shows the share of its time that each kind of pass takes.</p>\n" +
         timeline_chart(program, simulation, windows[0], true) + "<p>A few passes from its middle.</p>\n" +
         timeline_chart(program, simulation, windows[1], false);
}

}  // namespace weft
