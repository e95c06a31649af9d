#include "train/setup.hpp"

#include <omp.h>

#include <cmath>

#include "base/atomic_file.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "checkpoint/initial_weights.hpp"
#include "job/command_line.hpp"
#include "planner/memory_reports.hpp"
#include "train/defaults.hpp"
#include "train/reading.hpp"

namespace weft {
namespace {

void set_up_masking(Setup& setup, const Origin& origin, std::vector<std::string>& notices) {
  const auto awaits = [](const std::optional<Dataset>& rows) { return rows && rows->awaits_masking(); };
  if (!awaits(setup.train_rows) && !awaits(setup.eval_rows)) return;
  const Job& job = setup.planned.job;
  std::vector<std::string> guesses;
  const std::optional<int64_t> named =
      job.data.mask_token || !origin.job ? job.data.mask_token : origin.job->data.mask_token;
  setup.masking = read_masking(setup.coding->files(), setup.coding->place(), setup.planned.model.vocabulary, named,
                               job.data.mask_rate, guesses);
  // Random weights learn whichever id they are given, and trained ones know only their own.
  if (!guesses.empty() && !origin.record && open_model_weights(job.model.path)) {
    refuse(
        "{}: has trained weights but no tokenizer with a [MASK]; give the id that they were trained with in "
        "data.mask_token",
        model_folder(job.model.path).string());
  }
  if (!job.data.mask_token) setup.planned.job.data.mask_token = named;
  std::ranges::copy(guesses, std::back_inserter(notices));
}

constexpr std::array kDumps{"1-build", "2-plan",   "3-differentiate", "4-reshard", "5-fuse",
                            "6-cut",   "7-expand", "8-schedule",      "9-allocate"};

DumpSink dump_to(const Path& folder) {
  make_output_folder(folder, "--dump");
  return
      [folder](const std::string& pass, const std::string& text) { write_atomically(folder / (pass + ".txt"), text); };
}

}  // namespace

void check_dump_files(const Path& folder, OutputGuard& guard) {
  for (const std::string pass : kDumps)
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
  });
  const DecidedLayout decided = decide_layout(world, hardware, job, types, layout);
  setup.layout = decided.record;
  world.together([&] {
    const DumpSink dump = !dump_folder.empty() && world.is_root() ? dump_to(dump_folder) : DumpSink();
    setup.planned = plan_job(decided.job, reading.model, resources, dump);
    check_fits(decided.job, setup.planned, resources);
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

std::optional<PieceReader> published_weights(const Setup& setup, std::vector<std::string>& notices) {
  const PlannedJob& planned = setup.planned;
  std::optional<SafeTensors> stored = open_model_weights(planned.job.model.path);
  if (!stored) return std::nullopt;
  return pretrained_weights(std::move(*stored), model_folder(planned.job.model.path), planned.model, planned.tensors,
                            planned.job.train.seed, notices);
}

}  // namespace weft
