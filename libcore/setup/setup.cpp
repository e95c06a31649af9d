#include "setup/setup.hpp"

#include <omp.h>

#include "base/atomic_file.hpp"
#include "checkpoint/initial_weights.hpp"
#include "job/command_line.hpp"
#include "report/memory_reports.hpp"
#include "setup/defaults.hpp"
#include "setup/inheritance.hpp"
#include "setup/reading.hpp"

namespace weft {
namespace {

bool awaits_masking(const Setup& setup) {
  return (setup.train_rows && setup.train_rows->awaits_masking()) ||
         (setup.eval_rows && setup.eval_rows->awaits_masking());
}

void inherit_mask_token(const Setup& setup, const Origin& origin, Job& job) {
  if (awaits_masking(setup) && !job.data.mask_token && origin.job) job.data.mask_token = origin.job->data.mask_token;
}

void set_up_masking(Setup& setup, const Origin& origin, std::vector<std::string>& notices) {
  if (!awaits_masking(setup)) return;
  const Job& job = setup.planned.job;
  std::vector<std::string> guesses;
  setup.masking = read_masking(setup.coding->files(), setup.coding->place(), setup.planned.model.vocabulary,
                               job.data.mask_token, job.data.mask_rate, guesses);
  // Random weights learn whichever id they are given, and trained ones know only their own.
  if (!guesses.empty() && !origin.record && open_model_weights(job.model.path)) {
    refuse(
        "{}: has trained weights but no tokenizer with a [MASK]; give the id that they were trained with in "
        "data.mask_token",
        model_folder(job.model.path).string());
  }
  std::ranges::copy(guesses, std::back_inserter(notices));
}

/// Only a CPU leaves padding out by itself.
void advise_packing(const Job& job, const Dataset& rows, const Resources& resources,
                    std::vector<std::string>& notices) {
  double tokens = 0;
  for (const RowRange& path : rows.paths()) tokens += static_cast<double>(path.tokens);
  const double padding =
      1 - tokens / static_cast<double>(rows.rows() * job.data.seq_len.value() * (job.compares_pairs() ? 2 : 1));
  if (resources.device == DeviceKind::kCuda && !job.data.pack && !job.data.target_len && padding > 0.5)
    notices.push_back(
        fmt::format("{:.0f}% of each step is padding; set data.pack to fill it with further rows", 100 * padding));
}

DumpSink dump_to(const Path& folder) {
  make_output_folder(folder, "--dump");
  return
      [folder](const std::string& pass, const std::string& text) { write_atomically(folder / (pass + ".txt"), text); };
}

}  // namespace

void check_dump_files(const Path& folder, OutputGuard& guard) {
  for (const std::string& pass : dump_names())
    guard.check_within_folder(folder / (pass + ".txt"), "--dump",
                              marked_by({"given:\n  ", "\nlayers:\n  stage 0", "\npipeline rank 0\n"}));
}

Setup set_up(const World& world, const Hardware& hardware, Job job, const LayerTypes& types, const Origin& origin,
             const LayoutRequest& layout, const Path& dump_folder) {
  Setup setup;
  const Resources& resources = hardware.resources();
  const ModelCheck check_outline = [&](const ModelSpec& model) {
    if (!layout.searches) outline_job(job, model, resources);
  };
  const Reading reading =
      read_model_and_rows(world, job, types, origin, resources.threads, ReadFor::kTraining, check_outline, setup);
  std::vector<std::string> notices = hardware.notices();
  std::ranges::copy(reading.notices, std::back_inserter(notices));
  world.alike([&] {
    place_after(setup.train_rows->paths(), source_weights(job));
    setup.first_row = settle_schedule(job, *setup.train_rows, origin, reading.has_weights);
    inherit_mask_token(setup, origin, job);
    advise_packing(job, *setup.train_rows, resources, notices);
  });
  const DecidedLayout decided = decide_layout(world, hardware, job, types, layout);
  setup.layout = decided.record;
  world.on_root_quietly([&] {
    setup.planned =
        plan_job(decided.job, reading.model, resources, dump_folder.empty() ? DumpSink() : dump_to(dump_folder));
    check_fits(decided.job, setup.planned, resources);
  });
  const std::string decisions = world.broadcast(world.is_root() ? decisions_of(setup.planned) : "");
  world.together([&] {
    if (!world.is_root()) setup.planned = replan_job(decided.job, reading.model, resources, decisions);
    set_up_masking(setup, origin, notices);
    notices.insert(notices.end(), decided.notices.begin(), decided.notices.end());
    for (const std::string& notice : notices) {
      if (std::ranges::count(setup.planned.notices, notice) == 0) setup.planned.notices.push_back(notice);
    }
  });
  world.on_root([&] { check_made_alike(origin, setup, types); });
  hardware.check_memory(setup.planned);
  return setup;
}

Job resolve_by_data(Job job, const LayerTypes& types) {
  const Origin origin = find_origin(job);
  Setup setup;
  if (job.data.seq_len && job.sets("train.steps")) {
    DataIndex index;
    settle_pairs(job, list_data(job.data.train, "data.train"), index);
    inherit_adapter(job, origin, true);
    return job;
  }
  const Reading reading = read_model_and_rows(job, types, origin, omp_get_max_threads(), setup);
  settle_schedule(job, setup.train_rows.value(), origin, reading.has_weights);
  return job;
}

Setup set_up_evaluation(const World& world, const Hardware& hardware, Job job, const LayerTypes& types,
                        const Origin& origin) {
  Setup setup;
  Reading reading =
      read_model_and_rows(world, job, types, origin, hardware.resources().threads, ReadFor::kEvaluation, {}, setup);
  world.alike([&] {
    inherit_mask_token(setup, origin, job);
    setup.planned = plan_evaluation(job, reading.model, hardware.resources());
    set_up_masking(setup, origin, reading.notices);
    std::ranges::copy(reading.notices, std::back_inserter(setup.planned.notices));
  });
  world.on_root([&] { check_made_alike(origin, setup, types); });
  hardware.check_memory(setup.planned);
  return setup;
}

std::optional<std::string> keep_data_index(const Setup& setup) {
  try {
    setup.index->write(setup.planned.job.output.dir / kDataIndexName, version());
    return std::nullopt;
  } catch (const std::exception& error) {
    return fmt::format("the next launch will scan the data again: {}", error.what());
  }
}

}  // namespace weft
