#include "train/predictions.hpp"

#include <bit>
#include <cmath>

#include "base/atomic_file.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "train/batch.hpp"
#include "train/feed.hpp"
#include "train/scoring.hpp"

namespace weft {
namespace {

Json class_fields(const Prediction& prediction, int32_t target, const std::vector<std::string>& names) {
  const auto name_of = [&](int64_t label) {
    return label < std::ssize(names) && names[label] != std::to_string(label) ? Json(names[label]) : Json(label);
  };
  Json fields{{"prediction", name_of(prediction.label)}};
  if (target != kNoTarget) fields["label"] = name_of(target);
  for (const double probability : prediction.probabilities)
    fields["probabilities"].push_back(std::round(probability * 1e6) / 1e6);
  if (target != kNoTarget) fields["log_likelihoods"] = {std::log(prediction.probabilities.at(target))};
  return fields;
}

Json score_fields(float prediction, int32_t target) {
  // The shortest decimals that give the same fp32, so that a label of 0.1 is written as it was read.
  const auto shortest = [](float score) { return std::stod(fmt::format("{}", score)); };
  Json fields{{"prediction", shortest(prediction)}};
  if (target != kNoTarget) fields["label"] = shortest(std::bit_cast<float>(target));
  return fields;
}

}  // namespace

void write_labels(const World& world, const Setup& setup, Device& device, const PieceReader& weights,
                  std::span<const int64_t> indices, const Path& file) {
  const int64_t rows = std::ssize(indices);
  const PlannedJob& planned = setup.planned;
  const Program program = plan_logits(planned.model,
                                      {Purpose::kSampling, planned.plan.micro_batch, planned.job.seq_len,
                                       precision_of(planned.job, planned.plan.target.device)},
                                      planned.plan.target);
  const Task& task = planned.model.task;
  const PipelineRank& pp_rank = program.pp_ranks.front();
  Arena arena(device, pp_rank.arena_bytes);
  Executor executor(program, 0, arena, nullptr);
  const int64_t first = rows * world.rank() / world.size();
  const int64_t end = rows * (world.rank() + 1) / world.size();
  const std::vector<std::string> names = Config(setup.config, "").label_names();
  std::string lines;
  world.together([&] {
    fill_state({program, 0, arena}, kMaster, weights);
    std::vector<float> logits(planned.model.task.labels);
    for (int64_t row = first; row < end; ++row) {
      const int64_t place = (row - first) % program.micro_batch;
      if (place == 0) {
        fill_batch(executor, task, end - row, [&](int64_t own) { return held_out_row(setup, indices[row + own]); });
        executor.run({});
      }
      const Row own = setup.eval_rows.value().row(indices[row]);
      const int64_t token = place * planned.job.seq_len + task.pooled_place(own.tokens);
      arena.read({pp_rank.offset_of(pp_rank.logits)}, pp_rank.logits.type.dtype, token * pp_rank.logits.type.shape[2],
                 logits);
      const int32_t target = own.targets.front();
      Json line{{"row", indices[row]}};
      if (!own.id.empty()) line["id"] = Json::parse(own.id);
      line.update(task.facts().regresses ? score_fields(logits[0], target)
                                         : class_fields(task.objective->predict(logits), target, names));
      lines += dump_json(line) + "\n";
    }
  });
  const std::vector<std::string> all = world.gather_on_root(lines);
  world.on_root([&] { write_atomically(file, join(all, "")); });
}

void write_likelihoods(const World& world, const Setup& setup, Executor& scoring, std::span<const int64_t> indices,
                       const Path& file) {
  std::string lines;
  score_rows(setup, scoring, indices, [&](const ScoredRow& scored) {
    if (!world.is_root()) return;
    const Row& row = scored.row;
    Json line{{"row", scored.index}, {"log_likelihoods", scored.log_likelihoods}};
    if (!row.id.empty()) line["id"] = Json::parse(row.id);
    for (const Row& sequence : sequences_of(row))
      line["targets"].push_back(std::ssize(sequence.targets) - std::ranges::count(sequence.targets, kNoTarget));
    if (!row.choice_lengths.empty())
      line.update({{"prediction", scored.best_choice(false)},
                   {"prediction_norm", scored.best_choice(true)},
                   {"label", row.answer}});
    lines += dump_json(line) + "\n";
  });
  world.on_root([&] { write_atomically(file, lines); });
}

}  // namespace weft
