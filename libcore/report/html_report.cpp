// The page of --report. It has no script, and all text from a user's files goes through as_xml_text.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/encoding.hpp"
#include "base/text.hpp"
#include "memory/usage.hpp"
#include "report/forecast_reports.hpp"
#include "report/memory_reports.hpp"

namespace weft {
namespace {

constexpr double kLeft = 80;
constexpr double kWidth = 1000;
constexpr int kMostRows = 64;

constexpr std::string_view kStyle = R"(
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: white; max-width: 1120px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin-top: 1.8em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .6em 0 }
th, td { text-align: left; padding: 3px 16px 3px 0; border-bottom: 1px solid #e3e7ec; vertical-align: top }
td:first-child { white-space: nowrap }
svg { width: 100%; font-size: 12px } div { overflow-x: auto }
.note { background: #fff6dd; border-left: 4px solid #e0a800; padding: .5em .8em }
.key { display: inline-block; width: .9em; height: .9em; margin: 0 .3em 0 1em; vertical-align: -1px }
)";

constexpr std::array kPassColours{"#5b9bd5", "#58b368", "#58b368", "#f2a65a", "#9b72c9"};

std::string colour_of(int pp_rank) { return fmt::format("hsl({},55%,55%)", (210 + pp_rank * 47) % 360); }

std::string html_table(const Table& table) {
  std::string html = "<div><table>";
  for (const auto& row : table) {
    html += "<tr>";
    for (const std::string& cell : row)
      html += fmt::format("<{0}>{1}</{0}>", &row == &table.front() ? "th" : "td", as_xml_text(cell));
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string key(const std::string& colour, const std::string& meaning) {
  return fmt::format(R"(<span class="key" style="background:{}"></span>{})", colour, meaning);
}

std::string svg(const std::string& label, double height, const std::string& body) {
  return fmt::format("<svg role=\"img\" aria-label=\"{}\" viewBox=\"0 0 {} {}\">\n{}</svg>\n", label,
                     kLeft + kWidth + 40, height, body);
}

std::string time_axis(double seconds, double y) {
  std::string body;
  for (int tick = 0; tick <= 5; ++tick) {
    body += fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)", kLeft + kWidth * tick / 5, y,
                        format_seconds(seconds * tick / 5));
  }
  return body + "\n";
}

/// A row for each pipeline rank, with a cell for each of its first ranks.
std::string mesh_section(const Mesh& mesh, const Cluster& cluster) {
  constexpr int kMostShown = 48;
  const int pp_ranks = mesh.size(kPipelineAxis);
  const int ranks = mesh.ranks() / pp_ranks;
  const int replica = ranks / mesh.replicas();
  const int64_t node = cluster.ranks_on_node(mesh.ranks());
  std::string body;
  for (int pp_rank = 0; pp_rank < std::min(pp_ranks, kMostRows); ++pp_rank) {
    body += fmt::format(R"(<text x="0" y="{}">stage {}</text>)", 18 * pp_rank + 12, pp_rank);
    double x = kLeft;
    for (int place = 0; place < std::min(ranks, kMostShown); ++place, x += 15) {
      const int rank = pp_rank * ranks + place;
      if (place > 0 && rank % node == 0) x += 4;
      body += fmt::format(
          R"(<rect x="{}" y="{}" width="14" height="14" fill="{}" opacity="{}"><title>rank {}: node {}, replica {}</title></rect>)",
          x, 18 * pp_rank, colour_of(pp_rank), place / replica % 2 == 0 ? 1.0 : 0.5, rank, rank / node,
          place / replica);
    }
    if (ranks > kMostShown)
      body += fmt::format(R"(<text x="{}" y="{}">and {} more</text>)", x + 4, 18 * pp_rank + 12,
                          with_commas(ranks - kMostShown));
    body += "\n";
  }
  return fmt::format(
             "<h2>Mesh</h2>\n<p>{}, on {}. A cell is a rank, shades tell replicas apart, and a gap is a node's "
             "edge.</p>\n",
             as_xml_text(to_string(mesh)), counted(ceil_div(mesh.ranks(), node), "node")) +
         svg("The mesh", 18.0 * std::min(pp_ranks, kMostRows), body);
}

std::string timeline_section(const Program& program, const Simulation& simulation) {
  constexpr double kRow = 22;
  const double scale = kWidth / simulation.seconds;
  const int pp_ranks = std::min(count_of(program.pp_ranks), kMostRows);
  std::string body;
  for (int pp_rank = 0; pp_rank < pp_ranks; ++pp_rank) {
    const double y = kRow * pp_rank;
    body +=
        fmt::format(R"(<text x="0" y="{}">stage {}</text><rect x="{}" y="{}" width="{}" height="19" fill="#eceff3"/>)",
                    y + 14, pp_rank, kLeft, y, kWidth);
    const Timeline& timeline = program.pp_ranks[pp_rank].timeline;
    double drawn_to = 0;
    for (size_t i = 0; i < timeline.size(); ++i) {
      const TimeSpan& span = simulation.pp_ranks[pp_rank].actions[i];
      // Passes that are too thin to see take turns, which bounds the page's size.
      if (!timeline[i].runs_instructions() || span.end * scale < drawn_to + 0.5) continue;
      const double start = std::min(span.start * scale, span.end * scale - 0.5);
      const double width = (drawn_to = span.end * scale) - start;
      body += fmt::format(
          R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="19" fill="{}"><title>{}: {}</title></rect>)", kLeft + start,
          y, width > 4 ? width - 0.7 : width, kPassColours.at(static_cast<size_t>(timeline[i].kind)),
          to_string(timeline[i]), format_seconds(span.end - span.start));
    }
    body += "\n";
  }
  return "<h2>Timeline of a step</h2>\n<p>" + key(kPassColours[0], "forward") + key(kPassColours[1], "backward") +
         (program.splits_backward ? key(kPassColours[3], "weights' gradients") : "") +
         key(kPassColours[4], "update, with the wait for other stages") + key("#eceff3", "waiting") + "</p>\n" +
         svg("The timeline", kRow * pp_ranks + 18, body + time_axis(simulation.seconds, kRow * pp_ranks + 12));
}

/// The bytes in use during each action of the timeline.
std::vector<int64_t> bytes_in_use(const PipelineRank& pp_rank, int64_t held) {
  const std::vector<std::vector<int>> touched = pp_rank.slotted_pools_by_action();
  std::map<std::pair<int, int>, std::pair<size_t, size_t>> lives;
  for (size_t i = 0; i < touched.size(); ++i) {
    for (const int pool : touched[i])
      lives.try_emplace({pool, pp_rank.timeline[i].microbatch}, i, i).first->second.second = i;
  }
  std::vector<int64_t> bytes(touched.size() + 1);
  bytes[0] = held - memory_use(pp_rank).activations;
  for (const auto& [slot, life] : lives) {
    bytes[life.first] += pp_rank.pools[slot.first].slot_bytes;
    bytes[life.second + 1] -= pp_rank.pools[slot.first].slot_bytes;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return bytes;
}

std::string memory_section(const PlannedJob& planned, const Simulation& simulation) {
  constexpr double kHeight = 240;
  const int pp_ranks = count_of(planned.training.pp_ranks);
  const int64_t limit = planned.job.memory.limit.bytes.value_or(0);
  const bool shows_limit = limit < 4 * planned.peak_bytes();
  const double top = 1.05 * static_cast<double>(std::max(planned.peak_bytes(), shows_limit ? limit : 0));
  const auto y_of = [&](int64_t bytes) { return 8 + kHeight * (1 - static_cast<double>(bytes) / top); };
  std::string body = time_axis(simulation.seconds, kHeight + 26);
  for (int tick = 0; tick <= 4; ++tick) {
    const int64_t bytes = std::llround(top * tick / 4);
    body += fmt::format(R"(<text x="0" y="{0:.1f}" dy="4">{1}</text><path d="M{2} {0:.1f}h{3}" stroke="#e3e7ec"/>)",
                        y_of(bytes), format_bytes(bytes), kLeft, kWidth);
  }
  if (shows_limit)
    body +=
        fmt::format(R"(<path d="M{} {:.1f}h{}" stroke="#c0392b" stroke-dasharray="6 4"/>)", kLeft, y_of(limit), kWidth);
  std::set<int> shown{0, pp_ranks / 3, 2 * pp_ranks / 3, pp_ranks - 1};
  for (int pp_rank = 0; pp_rank < pp_ranks; ++pp_rank) {
    if (planned.held_bytes(pp_rank) < planned.peak_bytes()) continue;
    shown.insert(pp_rank);
    break;
  }
  std::string keys = shows_limit ? key("#c0392b", "limit") : "";
  for (const int pp_rank : shown) {
    const std::vector<int64_t> bytes = bytes_in_use(planned.training.pp_ranks[pp_rank], planned.held_bytes(pp_rank));
    std::string path = fmt::format("M{} {:.1f}", kLeft, y_of(bytes[0]));
    double drawn_to = 0;
    int64_t most = 0;
    for (size_t i = 0; i + 1 < bytes.size(); ++i) {
      most = std::max(most, bytes[i]);
      const double x = simulation.pp_ranks[pp_rank].actions[i].end / simulation.seconds * kWidth;
      if (x >= drawn_to + 0.5)
        path += fmt::format("V{:.1f}H{:.1f}", y_of(std::exchange(most, 0)), kLeft + (drawn_to = x));
    }
    body +=
        fmt::format("<path d=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"1.5\"/>\n", path, colour_of(pp_rank));
    keys += key(colour_of(pp_rank), fmt::format("stage {}", pp_rank));
  }
  return "<h2>Memory over a step</h2>\n<p>What is in use of a rank's arena, which is allocated once." + keys +
         "</p>\n" + svg("Memory over a step", kHeight + 32, body);
}

}  // namespace

std::string html_report(const std::vector<FoundPlan>& plans, const Cluster& cluster) {
  const auto& [job, planned, forecast] = plans.front();
  const std::string title = as_xml_text("Plan for " + (job.file.empty() ? job.model.path.string() : job.file));
  std::string html = fmt::format(
      "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width\">\n"
      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
      "<title>{0}</title>\n<style>{1}</style>\n</head>\n<body>\n<h1>{0}</h1>\n<p class=\"note\">{2}</p>\n<table>\n",
      title, kStyle, as_xml_text(basis_text(cluster)));
  for (const auto& [heading, text] : headlines(planned, forecast, cluster))
    html += fmt::format("<tr><th>{}</th><td>{}</td></tr>\n", heading, as_xml_text(text));
  html += "</table>\n";
  for (const std::string& notice : planned.notices) html += "<p class=\"note\">" + as_xml_text(notice) + "</p>\n";
  html += "<h2>This plan and its runners-up</h2>\n" +
          (plans.size() > 1 ? html_table(plans_table(plans))
                            : "<p>No other plan was tried, or fits; weft-plan search compares them.</p>\n");
  return html + mesh_section(planned.plan.mesh, cluster) + timeline_section(planned.training, forecast.simulation) +
         memory_section(planned, forecast.simulation) + "<h2>Stages</h2>\n" + html_table(memory_table(planned)) +
         html_table(time_table(planned, forecast)) + "</body>\n</html>\n";
}

}  // namespace weft
