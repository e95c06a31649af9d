// Forecasts, for people and for programs.
#pragma once

#include "report/reports.hpp"
#include "report/table.hpp"
#include "search/search.hpp"

namespace weft {

/// "dp 4, tp 8 with sequence, pp 2 by zb-v, microbatch 1, ZeRO 1".
std::string layout_text(const PlannedJob& planned);
/// Where the cluster's figures come from, and so how far to trust a forecast.
std::string basis_text(const Cluster& cluster);
/// Three digits, with a unit.
std::string format_seconds(double seconds);

/// Headings and figures: the model, the layout, memory, the step, the speed, the whole run and its checkpoint.
std::vector<std::pair<std::string, std::string>> headlines(const PlannedJob& planned, const Forecast& forecast,
                                                           const Cluster& cluster);
Table time_table(const PlannedJob& planned, const Forecast& forecast);
Table plans_table(const std::vector<FoundPlan>& plans);

Report fit_report(const PlannedJob& planned, const Forecast& forecast, const Cluster& cluster);
Report search_report(const SearchResult& result, const Cluster& cluster);

/// One self-contained page for the first plan, with the others as its runners-up.
std::string html_report(const std::vector<FoundPlan>& plans, const Cluster& cluster);

}  // namespace weft
