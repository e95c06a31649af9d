#include "setup/origin.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/text.hpp"
#include "checkpoint/base.hpp"
#include "checkpoint/initial_weights.hpp"
#include "checkpoint/run_folder.hpp"
#include "hf/peft.hpp"
#include "job/keys.hpp"
#include "job/read.hpp"
#include "setup/setup.hpp"

namespace weft {
namespace {

Origin origin_in(const Checkpoint& checkpoint, bool is_own) {
  return {checkpoint.path(),
          checkpoint.record(),
          parse_job(checkpoint.record().job, "the checkpoint's job"),
          is_own,
          checkpoint.weights_checksum(),
          checkpoint.header()};
}

const char* remedy_for(const Origin& origin) {
  return origin.is_own ? "or use another output.dir" : "or name another checkpoint in train.init_from";
}

/// What of tokenizer.json decides a text's ids.
nlohmann::json tokenizing_parts(const CompanionFiles& files) {
  auto parts = parse_json<nlohmann::json>(files.at(kTokenizerName), kTokenizerName);
  for (const char* unused : {"truncation", "padding", "decoder", "version"}) {
    if (parts.is_object()) parts.erase(unused);
  }
  return parts;
}

void check_same_tokenizer(const Origin& origin, const Setup& setup) {
  const RunRecord& saved = origin.record.value();
  const Job& job = setup.planned.job;
  const CompanionFiles& files = setup.coding->files();
  const auto reject = [&](std::string_view cause) {
    refuse("{}: {}; name the one that it was trained with in model.tokenizer, {}", origin.path.string(), cause,
           remedy_for(origin));
  };
  if (saved.tokens_are_bytes && files.contains(kTokenizerName))
    refuse("{}: was trained on bytes, but this job has the tokenizer of {}; remove that, {}", origin.path.string(),
           setup.coding->place(), remedy_for(origin));
  if (saved.files.contains(kTokenizerName) && files.contains(kTokenizerName) &&
      saved.files.at(kTokenizerName) != files.at(kTokenizerName) &&
      tokenizing_parts(saved.files) != tokenizing_parts(files))
    reject(fmt::format("was trained with another tokenizer than that of {}", setup.coding->place()));
  if (!origin.is_own || !setup.train_rows || saved.rows_checksum == 0) return;
  // The tokenizer's other files add tokens, and choose the end token and the chat template.
  const auto before = settings_of(origin.job.value());
  const auto keeps_rows = [&](const auto& setting) {
    const std::string& key = setting.first;
    const bool shapes_rows = key.ends_with("_column") || key.starts_with("data.chat_") || key == "data.seq_len" ||
                             key == "data.pack" || key == "data.shuffle";
    return !shapes_rows || setting.second == before.at(key);
  };
  const bool has_same_rows = saved.data_checksum == fmt::format("{:016x}", setup.train_rows->checksum()) &&
                             std::ranges::all_of(settings_of(job), keeps_rows);
  if (has_same_rows && saved.files != files && saved.rows_checksum != setup.rows_checksum)
    reject(fmt::format("got other tokens from the same data than the tokenizer's files in {} now give",
                       setup.coding->place()));
}

/// All that a config says of a model's arithmetic, but for its dropout.
std::string arithmetic_of(const std::string& config, const Job& job, const LayerTypes& types) {
  constexpr int64_t kPositionsCompared = 64;
  const Config parsed(config, "the model's config");
  const ModelSpec model = describe_model(parsed, types);
  const int64_t length =
      model.context_is_limit ? std::min(model.context, job.data.seq_len.value()) : job.data.seq_len.value();
  std::string text =
      to_string(build_graph(model, {Purpose::kEvaluation, 1, length})) + join(parsed.label_names(), "\n");
  for (const Constant& constant :
       build_graph(model, {Purpose::kEvaluation, 1, std::min(length, kPositionsCompared)}).constants)
    text += join(constant.compute(), " ");
  return text;
}

void check_same_start(const Origin& origin, const Job& job) {
  const RunRecord& saved = origin.record.value();
  const Job& before = origin.job.value();
  if (const uint64_t adapter = adapter_checksum(job); adapter != 0 && adapter != saved.adapter_checksum)
    job.reject("lora.from", fmt::format("is not what {} started from; remove it, or use another output.dir",
                                        job.output.dir.string()));
  std::error_code absent;
  if (!before.train.init_from.empty() ||
      std::filesystem::equivalent(job.model.path, base_folder_of(origin.path), absent))
    return;
  const uint64_t now = starting_weights_checksum(
      job.model.path, saved.base.empty() ? Unreadable::kIsRefused : Unreadable::kCountsAsNone);
  uint64_t then = saved.weights_checksum;
  // A file that lacks the checksum still names the folder.
  if (then == 0 && saved.is_pretrained)
    then = is_present(before.model.path) ? starting_weights_checksum(before.model.path) : 0;
  if (now == 0 || now == then || (then == 0 && saved.is_pretrained)) return;
  job.reject(
      "model.path",
      fmt::format("has other weights than {} started from, which were {}; name those{}, or use another output.dir",
                  job.output.dir.string(), saved.is_pretrained ? "those of " + before.model.path.string() : "random",
                  saved.base.empty() ? "" : " or their copy, " + base_folder_of(origin.path).string()));
}

/// Without their adapters, and in any order.
void check_same_model(const Origin& origin, const PlannedJob& planned) {
  RunRecord whole;
  whole.tensors = RunWeights(std::make_shared<const Checkpoint>(origin.path, origin.header)).merged_tensors();
  std::vector<Storage> wanted = model_tensors(planned.forward);
  for (std::vector<Storage>* tensors : {&whole.tensors, &wanted}) std::ranges::sort(*tensors, {}, &Storage::name);
  check_same_tensors(origin.path, whole, wanted, origin.is_own);
}

/// A run's own checkpoints come before train.init_from, which must not look like a way back to an earlier one.
void check_same_branch(const Origin& origin, const Job& job) {
  const RunRecord& saved = origin.record.value();
  const Path& named = job.train.init_from;
  const Path& before = origin.job.value().train.init_from;
  if (named.empty()) return;
  const Path file = is_folder(named) ? checkpoint_path(named, saved.origin_step) : named;
  const auto name_of = [](const Path& path) { return (path / "").lexically_normal().parent_path().filename(); };
  // The checkpoint that it began from may have been pruned since.
  if (saved.origin_step > 0 && is_present(file)
          ? Checkpoint(file).weights_checksum() == saved.origin_checksum
          : !before.empty() && name_of(before) == name_of(std::filesystem::absolute(named)))
    return;
  job.reject("train.init_from",
             fmt::format("starts a new run, but {} holds one that began elsewhere; use another output.dir",
                         job.output.dir.string()));
}

}  // namespace

Origin find_origin(const World& world, const Job& job) {
  Origin origin;
  world.on_root([&] { origin = find_origin(job); });
  const bool is_own = world.sum(origin.is_own ? 1 : 0) > 0;
  const Path path = world.broadcast(origin.path.string());
  const std::string header = world.broadcast(origin.header);
  world.alike([&] {
    if (!world.is_root() && !path.empty()) origin = origin_in(Checkpoint(path, header), is_own);
  });
  return origin;
}

Origin find_origin(const Job& job) {
  const Path& run = job.output.dir;
  for (auto steps = run.empty() ? std::vector<int64_t>() : checkpoint_steps(run); !steps.empty(); steps.pop_back()) {
    try {
      return origin_in(Checkpoint(checkpoint_path(run, steps.back())), true);
    } catch (const DamagedCheckpoint&) {
      continue;  // a resume says what is wrong with it
    }
  }
  if (job.train.init_from.empty()) return {};
  if (!is_present(job.train.init_from))
    job.reject("train.init_from", "does not exist; name a checkpoint, or a run's folder");
  try {
    return origin_in(Checkpoint(checkpoints_at(job.train.init_from).back()), false);
  } catch (const DamagedCheckpoint& damage) {
    damage.refuse_with_remedy();
  }
}

bool keeps_structure(const Job& job, const Origin& origin) {
  return job.lora.is_inherited || (job.lora.rank == 0 && job.lora.from.empty() && origin.job.value().lora.rank == 0);
}

uint64_t adapter_checksum(const Job& job) {
  const Path file = job.lora.from / kAdapterWeightsName;
  return !job.lora.from.empty() && is_present(file) ? weights_checksum(open_safetensors(file)) : 0;
}

void check_same_tensors(const Path& checkpoint, const RunRecord& saved, const std::vector<Storage>& tensors,
                        bool is_own) {
  const auto describe = [](const Storage& tensor) { return tensor.name + " " + to_string(tensor.shape); };
  const auto [theirs, ours] = std::ranges::mismatch(saved.tensors, tensors, {}, describe, describe);
  if (theirs == saved.tensors.end() && ours == tensors.end()) return;
  refuse("{}: is of another model: it has {} where this job has {}; {}", checkpoint.string(),
         theirs == saved.tensors.end() ? "nothing" : describe(*theirs),
         ours == tensors.end() ? "nothing" : describe(*ours),
         is_own ? "use another output.dir" : "change train.init_from or model.path");
}

void check_made_alike(const Origin& origin, const Setup& setup, const LayerTypes& types) {
  if (!origin.record) return;
  const Job& job = setup.planned.job;
  if (keeps_structure(job, origin))
    check_same_tensors(origin.path, *origin.record, setup.planned.tensors, origin.is_own);
  if (!keeps_structure(job, origin) || job.lora.rank > 0) check_same_model(origin, setup.planned);
  const OptimizerKind* before = origin.job.value().optimizer.kind;
  if (setup.planned.plan.optimizer && before != job.optimizer.kind &&
      (origin.is_own || job.train.init == Init::kFull)) {
    job.reject("optimizer.name",
               fmt::format("cannot go on from the state of {}, which {} holds; use that optimizer, or start {}from the "
                           "weights alone with {}train.init = weights",
                           before->name, origin.path.string(), origin.is_own ? "another output.dir " : "",
                           origin.is_own ? "train.init_from and " : ""));
  }
  if (origin.is_own) check_same_branch(origin, job);
  check_same_tokenizer(origin, setup);
  if (!origin.is_own) return;
  check_same_start(origin, job);
  if (origin.record->config != setup.config &&
      arithmetic_of(origin.record->config, job, types) != arithmetic_of(setup.config, job, types)) {
    job.reject(
        "model.path",
        fmt::format("describes a model that computes otherwise, or has other labels, than that of {}; restore it, "
                    "or branch into another output.dir with train.init_from",
                    job.output.dir.string()));
  }
}

}  // namespace weft
