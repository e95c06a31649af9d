#include "train/start.hpp"

#include "base/file.hpp"
#include "checkpoint/initial_weights.hpp"

namespace weft {

void claim_folder(const World& world, const Job& job, std::optional<RunLock>& lock) {
  world.on_root([&] {
    if (!lock) lock.emplace(job.output.dir, job.train.hang_timeout.seconds.value());
  });
}

LoadedState load_state(const World& world, const Setup& setup, const Origin& origin, const RankState& state,
                       std::optional<RunLock>& lock, Console& console, RunRecord& record) {
  const Job& job = setup.planned.job;
  bool has_folder = false;
  world.on_root([&] { has_folder = is_present(job.output.dir); });
  if (world.sum(has_folder ? 1 : 0) > 0) claim_folder(world, job, lock);
  if (const std::optional<RunRecord> saved = resume(world, setup, state, console, origin)) {
    world.together([&] { take_over(*saved, setup, true, record); });
    return {fmt::format("resumed after step {}", record.step), saved->best};
  }
  if (origin.record) {
    const WeightSource source = branch(world, setup, state, console, origin);
    world.together([&] { take_over(*origin.record, setup, false, record); });
    record.origin_step = origin.record->step;
    record.origin_checksum = origin.checksum;
    claim_folder(world, job, lock);
    keep_base(world, setup, origin, source, *state.progress, record);
    return {fmt::format("{} {}", job.train.init == Init::kFull ? "branched from" : "from the weights in",
                        origin.path.string())};
  }
  std::vector<std::string> notices;
  StartingWeights weights;
  world.together([&] {
    weights = fresh_weights(setup, notices);
    fill_state(state, kMaster, weights.read);
  });
  record.is_pretrained = weights.is_pretrained;
  world.on_root([&] { record.weights_checksum = starting_weights_checksum(job.model.path); });
  claim_folder(world, job, lock);
  keep_base(world, setup, origin, weights, *state.progress, record);
  record.weights_checksum = std::stoull(world.broadcast(std::to_string(record.weights_checksum)));
  for (const std::string& notice : notices) console.notice(notice);
  return {record.is_pretrained ? "from the weights in " + model_folder(job.model.path).string()
                               : "from random weights"};
}

}  // namespace weft
