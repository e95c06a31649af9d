#include "setup/inheritance.hpp"

#include "checkpoint/run_folder.hpp"
#include "job/keys.hpp"

namespace weft {
namespace {

/// The first lora key by which the job asks for another adapter than the origin's, or for none; or empty.
std::string differing_key(const Job& job, const Origin& origin) {
  const Job::Lora& now = job.lora;
  const Job::Lora& before = origin.job.value().lora;
  if (before.rank == 0) return now.rank > 0 ? "lora.rank" : (now.from.empty() ? "" : "lora.from");
  const auto is_among = [&](const std::string& module) {
    return std::ranges::count(before.modules_to_save, module) > 0;
  };
  const bool has_all_targets = now.targets == std::vector<std::string>{"all-linear"} && before.targets.empty();
  if (job.sets("lora.rank") && now.rank != before.rank && (now.rank > 0 || now.from.empty())) return "lora.rank";
  if (now.alpha > 0 && now.alpha != before.alpha) return "lora.alpha";
  if (!now.targets.empty() && !has_all_targets && !std::ranges::is_permutation(now.targets, before.targets))
    return "lora.targets";
  if (!std::ranges::all_of(now.modules_to_save, is_among)) return "lora.modules_to_save";
  // In a run's own folder, its content is compared later.
  return !origin.is_own && !now.from.empty() && adapter_checksum(job) != origin.record.value().adapter_checksum
             ? "lora.from"
             : "";
}

}  // namespace

void fall_back_on_base(Job& job, const Origin& origin) {
  const bool is_gone =
      !is_present(job.model.path) || (is_folder(job.model.path) && !is_present(job.model.path / "config.json") &&
                                      !is_present(job.model.path / kLayerFileName));
  if (is_gone && origin.record && !origin.record->base.empty()) job.model.path = base_folder_of(origin.path);
}

void inherit_adapter(Job& job, const Origin& origin, bool trains) {
  if (!origin.job) return;
  const Job& earlier = *origin.job;
  const std::string key = differing_key(job, origin);
  const bool has_other_objective = trains && job.compares_pairs() != earlier.compares_pairs();
  if (!key.empty() || has_other_objective) {
    const std::string changed = key.empty() ? "train.objective" : key;
    if (origin.is_own)
      job.reject(
          changed,
          fmt::format("differs from that of {}, which had {}; use another output.dir, with this run in train.init_from",
                      job.output.dir.string(), settings_of(earlier).at(changed).value_or("none")));
    if (job.train.init == Init::kFull && job.sets("train.init") && !job.is_saved)
      job.reject("train.init", fmt::format("cannot go on with another {}; use weights", changed));
    job.train.init = Init::kWeights;
  }
  if (!key.empty() || earlier.lora.rank == 0) return;
  const double dropout = job.sets("lora.dropout") || job.compares_pairs() ? job.lora.dropout : earlier.lora.dropout;
  static_cast<Adapter&>(job.lora) = earlier.lora;
  job.lora.dropout = dropout;
  job.lora.is_inherited = true;
  job.lora.starts_trained = (trains && !origin.is_own && job.train.init == Init::kWeights) ||
                            std::ranges::any_of(origin.record.value().base, is_adapter_tensor, &BaseTensor::name);
}

}  // namespace weft
