// The page of --report. It has no script, and all text from a user's files goes through as_xml_text.
#include <algorithm>

#include "base/encoding.hpp"
#include "base/text.hpp"
#include "report/charts.hpp"
#include "report/forecast_reports.hpp"
#include "report/memory_reports.hpp"

namespace weft {
namespace {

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

/// A row for each pipeline rank, with a cell for each of its first ranks.
std::string mesh_section(const Mesh& mesh, const Cluster& cluster) {
  constexpr int kMostShown = 48;
  const int pp_ranks = mesh.size(kPipelineAxis);
  const int ranks = mesh.ranks() / pp_ranks;
  const int replica = ranks / mesh.replicas();
  const int64_t node = cluster.ranks_on_node(mesh.ranks());
  std::string body;
  for (int pp_rank = 0; pp_rank < std::min(pp_ranks, kMostChartRows); ++pp_rank) {
    body += fmt::format(R"(<text x="0" y="{}">stage {}</text>)", 18 * pp_rank + 12, pp_rank);
    double x = kChartLeft;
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
         chart("The mesh", 18.0 * std::min(pp_ranks, kMostChartRows), body);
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
  const Simulation simulation =
      simulate(planned.training, costs_for(planned, cluster), planned.plan.offloads_to_files, true);
  return html + mesh_section(planned.plan.mesh, cluster) + timeline_section(planned.training, simulation) +
         memory_section(planned, simulation) + "<h2>Stages</h2>\n" + html_table(memory_table(planned)) +
         html_table(time_table(planned, forecast)) + "</body>\n</html>\n";
}

}  // namespace weft
