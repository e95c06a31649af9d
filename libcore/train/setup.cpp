#include "train/setup.hpp"

#include <cmath>

#include "base/atomic_file.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "checkpoint/initial_weights.hpp"
#include "planner/memory_reports.hpp"
#include "train/objective.hpp"

namespace weft {
namespace {

std::shared_ptr<TextCoding> coding_of(const Job& job) {
  const Path folder = model_folder(job.model.path);
  const Path& named = job.model.tokenizer;
  if (!named.empty() && !is_present(named))
    job.reject("model.tokenizer",
               "does not exist; name a model's folder or a tokenizer.json" + job.model.tokenizer_advice);
  const Path& place = named.empty() ? folder : named;
  const auto coding = std::make_shared<TextCoding>(read_companion_files(place), place.string(), job.data.chat_template);
  if (!named.empty() && coding->tokenizer() == nullptr)
    job.reject("model.tokenizer", "has no tokenizer.json; name a folder that has one");
  return coding;
}

RowLimits row_limits(const Setup& setup) {
  const PlannedJob& planned = setup.planned;
  const Job& job = planned.job;
  return {job.data.seq_len.value(),
          planned.model.vocabulary,
          planned.model.task,
          setup.coding,
          columns_of(job),
          Config(setup.config, "").label_names(),
          static_cast<int>(job.train.threads.value())};
}

void read_training_rows(Setup& setup, std::vector<std::string>& notices) {
  const Job& job = setup.planned.job;
  const RowPacking packing =
      job.data.pack ? (job.data.shuffle ? RowPacking::kTight : RowPacking::kInOrder) : RowPacking::kNone;
  setup.train_rows.emplace(job.data.train, "data.train", row_limits(setup), notices, packing);
}

void set_up_masking(Setup& setup, std::vector<std::string>& notices) {
  const auto awaits = [](const std::optional<Dataset>& rows) { return rows && rows->awaits_masking(); };
  if (!awaits(setup.train_rows) && !awaits(setup.eval_rows)) return;
  const Job& job = setup.planned.job;
  setup.masking = read_masking(setup.coding->files(), setup.coding->place(), setup.planned.model.vocabulary,
                               job.data.mask_token, job.data.mask_rate, notices);
}

DumpSink dump_to(const Path& folder) {
  make_output_folder(folder, "--dump");
  return
      [folder](const std::string& pass, const std::string& text) { write_atomically(folder / (pass + ".txt"), text); };
}

}  // namespace

Setup set_up(const World& world, const Hardware& hardware, Job job, const LayerTypes& types, const Path& dump_folder) {
  Setup setup;
  world.together([&] {
    const DumpSink dump = !dump_folder.empty() && world.is_root() ? dump_to(dump_folder) : DumpSink();
    const Config config = read_model_config(job);
    const ModelSpec model = describe_model(config, types);
    setup.config = config.text();
    // The job is planned before its rows are read, which takes longer; and again if those decide its steps.
    const double epochs = std::exchange(job.train.epochs, 0);
    setup.planned = plan_job(job, model, hardware.resources(), dump);
    check_fits(job, setup.planned, hardware.resources());
    std::vector<std::string> notices = hardware.notices();
    setup.coding = coding_of(job);
    read_training_rows(setup, notices);
    if (!job.data.eval.empty()) setup.eval_rows.emplace(job.data.eval, "data.eval", row_limits(setup), notices);
    set_up_masking(setup, notices);
    if (epochs > 0) {
      const double rows = std::round(epochs * static_cast<double>(setup.train_rows->rows()));
      job.train.steps = std::llround(std::clamp(std::ceil(rows / static_cast<double>(job.train.batch)), 1.0, 1e12));
      setup.planned = plan_job(job, model, hardware.resources());
    }
    setup.planned.notices.insert(setup.planned.notices.end(), notices.begin(), notices.end());
  });
  hardware.check_memory(setup.planned);
  return setup;
}

Setup set_up_evaluation(const World& world, const Hardware& hardware, const Job& job, const LayerTypes& types) {
  Setup setup;
  world.together([&] {
    const Config config = read_model_config(job);
    setup.config = config.text();
    setup.planned = plan_evaluation(job, describe_model(config, types), hardware.resources());
    setup.coding = coding_of(job);
    RowLimits limits = row_limits(setup);
    limits.may_lack_labels = limits.task.kind == TaskKind::kClassification;
    setup.eval_rows.emplace(job.data.eval, "data.eval", limits, setup.planned.notices);
    set_up_masking(setup, setup.planned.notices);
  });
  hardware.check_memory(setup.planned);
  return setup;
}

std::optional<PieceReader> published_weights(const Setup& setup, std::vector<std::string>& notices) {
  const PlannedJob& planned = setup.planned;
  std::optional<SafeTensors> stored = open_model_weights(planned.job.model.path);
  if (!stored) return std::nullopt;
  return pretrained_weights(std::move(*stored), model_folder(planned.job.model.path), planned.model, planned.tensors,
                            planned.job.train.seed, notices);
}

}  // namespace weft
