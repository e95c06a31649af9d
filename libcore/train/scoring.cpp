#include "train/scoring.hpp"

#include "train/batch.hpp"
#include "train/feed.hpp"

namespace weft {

int64_t ScoredRow::best_choice(bool per_character) const {
  std::vector<double> scores = log_likelihoods;
  for (size_t i = 0; i < scores.size() && per_character; ++i) scores[i] /= row.choice_lengths.at(i);
  return std::ranges::max_element(scores) - scores.begin();
}

void score_rows(const Setup& setup, Executor& executor, std::span<const int64_t> indices,
                const std::function<void(const ScoredRow&)>& visit) {
  const int64_t at_once = rows_per_run(executor.program());
  // Sequences are sorted by length within so many rows, so that each run's are alike.
  const auto window = static_cast<size_t>(std::max<int64_t>(256, at_once));
  for (; !indices.empty(); indices = indices.subspan(std::min(window, indices.size()))) {
    std::vector<ScoredRow> rows;
    for (const int64_t index : indices.first(std::min(window, indices.size())))
      rows.push_back({index, held_out_row(setup, index)});
    std::vector<std::pair<Row, double*>> sequences;
    for (ScoredRow& scored : rows) {
      std::vector<Row> own = sequences_of(scored.row);
      scored.log_likelihoods.resize(own.size());
      for (size_t i = 0; i < own.size(); ++i) sequences.emplace_back(std::move(own[i]), &scored.log_likelihoods[i]);
    }
    std::ranges::stable_sort(sequences, {}, [](const auto& sequence) { return sequence.first.tokens.size(); });
    for (int64_t first = 0; first < std::ssize(sequences); first += at_once) {
      const int64_t count = std::min(at_once, std::ssize(sequences) - first);
      fill_batch(executor, setup.planned.model.task, count,
                 [&](int64_t place) { return sequences[first + place].first; });
      const std::vector<double> losses = executor.run({}).vectors.at(kRowLossesName);
      for (int64_t place = 0; place < count; ++place) *sequences[first + place].second = -losses.at(place);
    }
    std::ranges::for_each(rows, visit);
  }
}

}  // namespace weft
