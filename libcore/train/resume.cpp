#include "train/resume.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/random.hpp"
#include "base/text.hpp"
#include "checkpoint/restore.hpp"
#include "checkpoint/run_folder.hpp"
#include "job/keys.hpp"
#include "job/read.hpp"
#include "train/metrics.hpp"

namespace weft {
namespace {

void report_changes(const RunRecord& saved, const RunRecord& now, Console& console) {
  Job job = parse_job(now.job, "this job");
  const Job saved_job = parse_job(saved.job, "the checkpoint's job");
  const auto before = settings_of(saved_job);
  const bool decay_goes_on = job.optimizer.schedule != RateSchedule::kConstant && saved.first_step == now.first_step;
  for (const Key& key : keys_of(job)) {
    const bool is_unused = key.name == "optimizer.decay_steps" && !decay_goes_on;
    if (!key.changes_result() || is_unused || key.text() == before.at(key.name)) continue;
    console.notice(fmt::format("{} was {}, and is now {}", key.name, before.at(key.name).value_or("unset"),
                               key.text().value_or("unset")));
  }
  const bool decay_follows_steps =
      job.optimizer.schedule == RateSchedule::kWsd || job.optimizer.decay_steps != saved_job.optimizer.decay_steps;
  if (decay_goes_on && job.train.steps != saved_job.train.steps && decay_follows_steps) {
    console.notice(fmt::format("train.steps was {} and is now {}, which moves the learning rate's decay",
                               saved_job.train.steps, job.train.steps));
  }
  if (saved.data_checksum != now.data_checksum) {
    console.notice(
        "the content of data.train has changed since the checkpoint; each path that is new or has changed starts at "
        "its beginning");
  }
  for (const nlohmann::json& change :
       nlohmann::json::diff(nlohmann::json::parse(saved.config), nlohmann::json::parse(now.config))) {
    const std::string key = change["path"].get<std::string>().substr(1);
    if (!Config(now.config, "").is_layer_file()) {
      console.notice(fmt::format("{} in config.json has changed since the checkpoint", excerpt(key)));
    } else if (key == "text") {
      console.notice("the layer file has changed since the checkpoint");
    }
  }
}

/// Returns the record, or leaves the reason in `damage`. Nothing else passes over a checkpoint.
std::optional<RunRecord> try_restore(const World& world, const Path& path, const Origin& origin, const Setup& setup,
                                     const RankState& state, std::string& damage) {
  std::string header = path == origin.path ? origin.header : "";
  world.on_root([&] {
    try {
      const Checkpoint checkpoint(path, header);
      check_same_tensors(path, checkpoint.record(), setup.planned.tensors, true);
      header = checkpoint.header();
    } catch (const DamagedCheckpoint& found) {
      damage = found.what();
    }
  });
  if (damage = world.broadcast(damage); !damage.empty()) return std::nullopt;
  if (path != origin.path) header = world.broadcast(header);
  std::optional<Checkpoint> checkpoint;
  world.alike([&] { checkpoint.emplace(path, header); });
  try {
    restore_checkpoint(world, state, checkpoint.value());
    if (!checkpoint.value().record().base.empty()) {
      const WeightSource source =
          weights_from(world, setup, {path, {}, origin.job, true, 0, header}, false, state.progress);
      world.together([&] { fill_state(state, kMaster, source.read, Parameters::kOfBase); });
    }
    return checkpoint.value().record();
  } catch (const DamagedCheckpoint& found) {
    damage = found.what();
    return std::nullopt;
  }
}

/// The tokens that end its documents and its answers.
Ids stop_tokens_of(const Setup& setup) {
  const Dataset& rows = setup.train_rows.value();
  if (!setup.planned.model.task.facts().writes_text) return {};
  std::set<int32_t> stops = rows.document_ends();
  // Rows of ids need no tokenizer, so theirs may be one that weft cannot read.
  if (const ModelTokenizer* tokenizer = setup.coding->tokenizer_if_read();
      tokenizer != nullptr && rows.longest_example() > 0)
    stops.insert(tokenizer->stop_tokens().begin(), tokenizer->stop_tokens().end());
  return {stops.begin(), stops.end()};
}

/// A file that lists no sources has had one mixture all along, of data that is known only as a whole.
DataPlace place_in(const RunRecord& saved, const Job& earlier, const RunRecord& now, const Dataset& rows) {
  if (!saved.data_place.sources.empty()) return saved.data_place;
  const std::vector<double> weights = source_weights(earlier);
  const bool is_same_data =
      saved.data_checksum == now.data_checksum && (weights.empty() || weights.size() == rows.paths().size());
  return is_same_data ? place_after(rows.paths(), weights, saved.rows_taken) : DataPlace();
}

}  // namespace

RunRecord initial_record(const Setup& setup) {
  const ResolvedJob& job = setup.planned.job;
  const Dataset& rows = setup.train_rows.value();
  RunRecord record{.data_rows = rows.rows(),
                   .tokens_are_bytes = rows.has_bytes(),
                   .config = setup.config,
                   .job = to_toml(job),
                   .tensors = setup.planned.tensors,
                   .data_checksum = fmt::format("{:016x}", rows.checksum()),
                   .files = setup.coding->files(),
                   .tokens_taken = 0,
                   .data_place = place_after(rows.paths(), source_weights(job)),
                   .first_step = job.train.first_step,
                   .first_row = setup.first_row,
                   .rows_checksum = setup.rows_checksum,
                   .context = job.seq_len,
                   .stop_tokens = stop_tokens_of(setup)};
  record.adapter_checksum = adapter_checksum(job);
  if (setup.eval_rows) record.best.held_out = fold(fold(setup.eval_rows->checksum(), job.eval.rows), record.context);
  return record;
}

void take_over(const RunRecord& saved, const Setup& setup, bool is_resumed, RunRecord& record) {
  const ResolvedJob& job = setup.planned.job;
  const Job earlier = parse_job(saved.job, "the checkpoint's job");
  record.is_pretrained = saved.is_pretrained;
  if (job.lora.is_inherited) {
    record.weights_checksum = saved.weights_checksum;
    record.adapter_checksum = saved.adapter_checksum;
  }
  record.tokens_are_bytes = record.tokens_are_bytes || saved.tokens_are_bytes;
  record.context = std::max({record.context, saved.context, earlier.data.seq_len.value_or(0)});
  std::ranges::copy_if(saved.stop_tokens, std::back_inserter(record.stop_tokens),
                       [&](int32_t id) { return std::ranges::count(record.stop_tokens, id) == 0; });
  if (!is_resumed && job.train.init != Init::kFull) return;
  record.step = saved.step;
  record.rows_taken = saved.rows_taken;
  record.tokens_taken = saved.tokens_taken
                            ? *saved.tokens_taken
                            : tokens_in_log(is_resumed ? job.output.dir : earlier.output.dir, saved.step);
  record.steps_skipped = saved.steps_skipped;
  record.nonfinite_streak = saved.nonfinite_streak;
  record.data_place =
      continued(place_in(saved, earlier, record, *setup.train_rows), setup.train_rows->paths(), source_weights(job));
  if (!is_resumed) return;
  record.base = saved.base;
  record.weights_checksum = saved.weights_checksum;
  record.origin_step = saved.origin_step;
  record.origin_checksum = saved.origin_checksum;
  if (saved.best.held_out == record.best.held_out && is_present(checkpoint_path(job.output.dir, saved.best.step)))
    record.best = saved.best;
}

std::optional<RunRecord> resume(const World& world, const Setup& setup, const RankState& state, Console& console,
                                const Origin& origin) {
  const Path& run = setup.planned.job.output.dir;
  std::vector<int64_t> steps;
  world.on_root([&] { steps = checkpoint_steps(run); });
  std::vector<std::string> skipped;
  // Only the root lists any, so the sum is its newest.
  while (const int64_t step = world.sum(steps.empty() ? 0 : steps.back())) {
    std::string damage;
    if (auto saved = try_restore(world, checkpoint_path(run, step), origin, setup, state, damage)) {
      for (const std::string& reason : skipped) console.notice("skipping " + reason);
      world.on_root([&] { report_changes(*saved, initial_record(setup), console); });
      return saved;
    }
    skipped.push_back(damage);
    if (world.is_root()) steps.pop_back();
  }
  if (skipped.empty()) return std::nullopt;
  throw SharedFailure(
      skipped.front() + ", and the run has no whole checkpoint; restore one, or start again with another output.dir",
      kExitBadInput);
}

WeightSource load_from(const World& world, const Setup& setup, const RankState& state, const Origin& origin,
                       Contents contents, bool restarts) {
  const bool restores = keeps_structure(setup.planned.job, origin);
  std::optional<Checkpoint> checkpoint;
  world.alike([&] { checkpoint.emplace(origin.path, origin.header); });
  try {
    if (restores) restore_checkpoint(world, state, checkpoint.value(), contents);
  } catch (const DamagedCheckpoint& damage) {
    throw SharedFailure(damage.what() + std::string("; name another checkpoint in train.init_from"), kExitBadInput);
  }
  WeightSource source = weights_from(world, setup, origin, restarts, state.progress);
  world.together([&] { fill_state(state, kMaster, source.read, restores ? Parameters::kOfBase : Parameters::kAll); });
  return source;
}

void keep_base(const World& world, const Setup& setup, const Origin& origin, const WeightSource& source,
               Progress& progress, RunRecord& record) {
  const PlannedJob& planned = setup.planned;
  if (std::ranges::none_of(planned.forward.parameters, &Parameter::is_of_base)) return;
  progress.begin("copying the base");
  world.on_root_quietly([&] {
    std::vector<Input> inputs = inputs_of(planned.job);
    if (origin.record && !origin.record->base.empty())
      inputs.push_back({"train.init_from", base_folder_of(origin.path)});
    OutputGuard guard(std::move(inputs), false);
    const PieceReader read = [&](const Parameter& parameter, const Piece& piece, std::span<float> values) {
      progress.beat();
      source.read(parameter, piece, values);
    };
    write_base(planned.job.output.dir, planned.forward, planned.job.lora, {read, source.dtype}, guard, record);
  });
}

WeightSource branch(const World& world, const Setup& setup, const RankState& state, Console& console,
                    const Origin& origin) {
  const bool is_full = setup.planned.job.train.init == Init::kFull;
  WeightSource source =
      load_from(world, setup, state, origin, is_full ? Contents::kAllState : Contents::kWeights, !is_full);
  world.on_root([&] {
    if (is_full) report_changes(origin.record.value(), initial_record(setup), console);
  });
  return source;
}

}  // namespace weft
