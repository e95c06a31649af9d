#include "train/evaluation.hpp"

#include "train/batch.hpp"
#include "train/feed.hpp"
#include "train/held_out.hpp"
#include "train/scoring.hpp"

namespace weft {
namespace {

/// Totals, each with the count that divides it.
struct Tally {
  Scores sums = {}, counts = {};
  int64_t targets = 0;

  void add(const std::string& name, double sum, double count) {
    sums[name] += sum;
    counts[name] += count;
  }
  void add(const Tally& source, double weight) {
    for (const auto& [name, sum] : source.sums) add(name, weight * sum, weight * source.counts.at(name));
    targets += source.targets;
  }
  [[nodiscard]] Scores means() const {
    Scores own = sums;
    for (auto& [name, mean] : own) mean /= std::max(1.0, counts.at(name));
    return own;
  }
};

Tally tally_objective(const World& world, const Setup& setup, Executor& executor, std::span<const int64_t> indices,
                      Progress& progress) {
  const Program& program = executor.program();
  Tally tally;
  for (int64_t first = 0; first < std::ssize(indices); first += rows_per_run(program)) {
    progress.begin("reading rows");
    const auto row_at = [&](int64_t place) { return held_out_row(setup, indices[first + place]); };
    tally.targets += fill_batch(executor, setup.planned.model.task, std::ssize(indices) - first, row_at).targets;
    for (const auto& [name, sum] : executor.run({}).sums) tally.add(name, sum, 0);
  }
  tally.targets = over_replicas(world, program, tally.targets);
  for (auto& [name, count] : tally.counts) count = static_cast<double>(tally.targets);
  return tally;
}

Tally tally_choices(const Setup& setup, Executor& scoring, std::span<const int64_t> indices) {
  Tally tally;
  score_rows(setup, scoring, indices, [&](const ScoredRow& scored) {
    const int32_t answer = scored.row.answer;
    const Ids right = sequences_of(scored.row).at(answer).targets;
    const int64_t targets = std::ssize(right) - std::ranges::count(right, kNoTarget);
    tally.targets += targets;
    tally.add(kLossName, -scored.log_likelihoods.at(answer), static_cast<double>(targets));
    tally.add("accuracy", scored.best_choice(false) == answer ? 1 : 0, 1);
    tally.add("accuracy_norm", scored.best_choice(true) == answer ? 1 : 0, 1);
  });
  return tally;
}

}  // namespace

Evaluation evaluate(const World& world, const Setup& setup, Executor& executor, Executor* scoring, int64_t most_rows,
                    Progress& progress) {
  const Dataset& rows = setup.eval_rows.value();
  const std::vector<SampledSource> sources = sample_sources(rows, most_rows);
  Evaluation found;
  Tally all_plain, all_choices;
  for (const SampledSource& source : sources) {
    std::vector<int64_t> indices = indices_of({&source, 1});
    const auto choice_rows =
        std::ranges::stable_partition(indices, [&](int64_t index) { return !rows.has_choices(index); });
    const Tally plain = tally_objective(world, setup, executor, {indices.begin(), choice_rows.begin()}, progress);
    const Tally choices = choice_rows.empty() ? Tally() : tally_choices(setup, *scoring, choice_rows);
    const double weight = static_cast<double>(source.all.rows) / static_cast<double>(source.taken);
    all_plain.add(plain, weight);
    all_choices.add(choices, weight);
    found.rows += source.taken;
    if (sources.size() == 1) continue;
    if (plain.targets > 0) found.losses.emplace_back(source.all.name, plain.means().at(kLossName));
    if (choices.targets > 0) found.accuracies.emplace_back(source.all.name, choices.means()).second.erase(kLossName);
  }
  const bool has_only_choices = all_plain.targets == 0 && all_choices.targets > 0;
  found.targets = has_only_choices ? all_choices.targets : all_plain.targets;
  found.scores = has_only_choices ? Scores() : all_plain.means();
  found.scores.merge(all_choices.means());
  found.loss = found.scores[kLossName];
  found.scores.erase(kLossName);
  return found;
}

}  // namespace weft
