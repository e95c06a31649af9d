// The charts of a simulated step, in the page of --report.
#pragma once

#include "simulate/forecast.hpp"

namespace weft {

inline constexpr double kChartLeft = 80, kChartWidth = 1000;
inline constexpr int kMostChartRows = 64;

std::string chart(const std::string& label, double height, const std::string& body);
std::string colour_key(const std::string& colour, const std::string& meaning);
std::string time_axis(const TimeSpan& window, double y);

/// The whole step; and where its passes are too thin to tell apart, a few of them from its middle.
std::vector<TimeSpan> windows_of(const Program& program, const Simulation& simulation);

/// An area over equal columns of a chart, whose heights are measured up from `base`.
std::string column_area(const std::vector<double>& heights, double base, const std::string& colour);

/// For a simulation that has kept its spans.
std::string timeline_section(const Program& program, const Simulation& simulation);
std::string memory_section(const PlannedJob& planned, const Simulation& simulation);

}  // namespace weft
