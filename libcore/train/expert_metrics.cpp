#include "train/expert_metrics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/mixture.hpp"

namespace weft {

std::optional<ExpertMetrics> take_expert_metrics(StepTotals& totals, const Program& program, int64_t tokens) {
  const auto take = [&](const std::string& name) {
    const auto found = totals.sums.extract(name);
    return found.empty() ? 0 : found.mapped();
  };
  ExpertMetrics metrics;
  for (const ProgramTotal& total : program.totals) {
    if (!total.name.starts_with(kPicksTotal)) continue;
    const std::string layer = total.name.substr(std::string_view(kPicksTotal).size());
    const std::vector<double>& picks = totals.vectors.at(total.name);
    const double mean = std::accumulate(picks.begin(), picks.end(), 0.0) / count_of(picks);
    metrics.layers.push_back({layer, mean > 0 ? std::ranges::max(picks) / mean : 1});
    metrics.idle += std::ranges::count(picks, 0);
    metrics.balance_loss += take(kBalanceTotal + layer);
    metrics.extra_rounds += std::llround(take(kRoundsTotal + layer));
  }
  if (metrics.layers.empty()) return std::nullopt;
  metrics.balance_loss /= static_cast<double>(std::max<int64_t>(1, tokens) * count_of(metrics.layers));
  return metrics;
}

}  // namespace weft
