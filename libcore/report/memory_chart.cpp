#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.hpp"
#include "memory/usage.hpp"
#include "report/charts.hpp"

namespace weft {
namespace {

constexpr double kHeight = 220;
constexpr int kColumns = 500;
constexpr const char* kLimitColour = "#c0392b";

/// The activations that a rank holds in the middle of each of a window's columns. A slot fills during the first action
/// that touches it, and empties during the last.
std::vector<double> activations_in(const PipelineRank& pp_rank, const RankTimes& times, const TimeSpan& window) {
  const std::vector<std::vector<int>> touched = pp_rank.slotted_pools_by_action();
  std::map<std::pair<int, int>, std::pair<size_t, size_t>> lives;
  for (size_t i = 0; i < touched.size(); ++i) {
    for (const int pool : touched[i])
      lives.try_emplace({pool, pp_rank.timeline[i].microbatch}, i, i).first->second.second = i;
  }
  std::vector<double> changes(touched.size());
  for (const auto& [slot, life] : lives) {
    changes[life.first] += static_cast<double>(pp_rank.pools[slot.first].slot_bytes);
    changes[life.second] -= static_cast<double>(pp_rank.pools[slot.first].slot_bytes);
  }
  std::vector<double> bytes;
  double held = 0;
  for (size_t action = 0; count_of(bytes) < kColumns;) {
    const double time = window.start + (window.end - window.start) * (count_of(bytes) + 0.5) / kColumns;
    for (; action < changes.size() && times.actions[action].end <= time; ++action) held += changes[action];
    const bool is_within = action < changes.size() && times.actions[action].start < time;
    const TimeSpan span = is_within ? times.actions[action] : TimeSpan{};
    bytes.push_back(held + (is_within ? changes[action] * (time - span.start) / (span.end - span.start) : 0));
  }
  return bytes;
}

/// One of the kinds of memory that a rank holds all the time.
struct Band {
  const char* name;
  const char* colour;
  int64_t bytes;
};

std::string memory_chart(const std::vector<Band>& bands, const std::vector<double>& activations, const char* colour,
                         const TimeSpan& window, double top, int64_t limit) {
  constexpr double kBase = kHeight + 8;
  double lasting = 0;
  std::string body;
  for (const Band& band : bands)
    body.insert(0, column_area({kHeight * (lasting += static_cast<double>(band.bytes)) / top}, kBase, band.colour));
  body.insert(0, column_area(transformed(activations, [&](double own) { return kHeight * (lasting + own) / top; }),
                             kBase, colour));
  for (int tick = 0; tick <= 4; ++tick) {
    body += fmt::format(
        R"(<text x="0" y="{0:.1f}" dy="4">{1}</text><path d="M{2} {0:.1f}h{3}" stroke="#1c2430" opacity=".1"/>)",
        kBase - kHeight * tick / 4, format_bytes(std::llround(top * tick / 4)), kChartLeft, kChartWidth);
  }
  if (static_cast<double>(limit) <= top)
    body += fmt::format(R"(<path d="M{} {:.1f}h{}" stroke="{}" stroke-dasharray="6 4"/>)", kChartLeft,
                        kBase - kHeight * static_cast<double>(limit) / top, kChartWidth, kLimitColour);
  return chart("Memory over a step", kHeight + 32, body + time_axis(window, kHeight + 26));
}

}  // namespace

std::string memory_section(const PlannedJob& planned, const Simulation& simulation) {
  constexpr const char* kActivationsColour = "#f2a65a";
  int fullest = 0;
  while (planned.held_bytes(fullest) < planned.peak_bytes()) ++fullest;
  const PipelineRank& pp_rank = planned.training.pp_ranks[fullest];
  const MemoryUse use = memory_use(pp_rank);
  std::vector<Band> bands{{"weights", "#35618f", use.weights},
                          {"gradients", "#5b9bd5", use.gradients},
                          {"optimizer", "#a9cbea", use.optimizer},
                          {"chunk pools", "#9b72c9", use.blocks},
                          {"scratch and the rest", "#c5ccd4", planned.peak_bytes() - use.state() - use.activations}};
  std::erase_if(bands, [](const Band& band) { return band.bytes == 0; });
  const int64_t limit = planned.job.memory_limit;
  const bool shows_limit = limit / 2 < planned.peak_bytes();
  const double top = 1.05 * static_cast<double>(std::max(planned.peak_bytes(), shows_limit ? limit : 0));
  std::string html = fmt::format(
      "<h2>Memory over a step</h2>\n<p>What stage {}, the fullest, uses of its one allocation.<br>", fullest);
  for (const Band& band : bands) html += colour_key(band.colour, band.name);
  html +=
      colour_key(kActivationsColour, "activations") + (shows_limit ? colour_key(kLimitColour, "limit") : "") + "</p>\n";
  for (const TimeSpan& window : windows_of(planned.training, simulation)) {
    if (window.start > 0) html += "<p>The same few passes as above.</p>\n";
    html += memory_chart(bands, activations_in(pp_rank, simulation.pp_ranks[fullest], window), kActivationsColour,
                         window, top, limit);
  }
  return html;
}

}  // namespace weft
