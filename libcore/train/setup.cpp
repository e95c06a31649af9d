#include "train/setup.hpp"

#include <omp.h>

#include <cmath>

#include "base/atomic_file.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "checkpoint/export.hpp"
#include "checkpoint/initial_weights.hpp"
#include "planner/memory_reports.hpp"
#include "train/defaults.hpp"
#include "train/objective.hpp"

namespace weft {
namespace {

std::shared_ptr<TextCoding> coding_of(const Job& job, const Origin& origin) {
  const Path folder = model_folder(job.model.path);
  const Path& named = job.model.tokenizer;
  if (!named.empty() && !is_present(named))
    job.reject("model.tokenizer",
               "does not exist; name a model's folder or a tokenizer.json" + job.model.tokenizer_advice);
  const Path& place = named.empty() ? folder : named;
  const CompanionFiles files = read_companion_files(place);
  if (named.empty() && !files.contains(kTokenizerName) && origin.record &&
      origin.record->files.contains(kTokenizerName))
    return std::make_shared<TextCoding>(origin.record->files, origin.path.string(), job.data.chat_template);
  const auto coding = std::make_shared<TextCoding>(files, place.string(), job.data.chat_template);
  if (!named.empty() && coding->tokenizer() == nullptr)
    job.reject("model.tokenizer", "has no tokenizer.json; name a folder that has one");
  return coding;
}

/// Reads a job's rows, at the length that they need if it names none.
class RowReader {
 public:
  RowReader(Job& job, const ModelSpec& model, const Origin& origin, const Resources& resources, Setup& setup)
      : job_(job), model_(model), origin_(origin), resources_(resources), setup_(setup) {}

  /// Returns their notices.
  std::vector<std::string> run(bool trains) {
    const bool is_open = !job_.data.seq_len && !(trains && origin_.is_own);
    job_.data.seq_len = first_seq_len(job_, model_, origin_);
    setup_.coding = coding_of(job_, origin_);
    for (read(trains); is_open; read(trains)) {
      int64_t longest = 0;
      bool has_streams = false;
      for (const std::optional<Dataset>* rows : {&setup_.train_rows, &setup_.eval_rows}) {
        longest = std::max(longest, *rows ? (*rows)->longest_example() : 0);
        has_streams = has_streams || (*rows && (*rows)->has_streams());
      }
      // Rows that were not cut are the same at any length.
      const int64_t fitting = fitting_seq_len(job_, model_, longest, !has_streams);
      if (std::exchange(job_.data.seq_len, fitting) >= fitting) break;
      // A classifier's texts are cut before their length is known.
      if (model_.task.kind == TaskKind::kClassification) job_.data.seq_len = std::min(model_.context, 2 * fitting);
    }
    check_bytes_suit_weights();
    check_rows_suit_model(job_, model_, trains ? &*setup_.train_rows : nullptr,
                          setup_.eval_rows ? &*setup_.eval_rows : nullptr);
    return notices_;
  }

 private:
  void read(bool trains) {
    notices_.clear();
    RowLimits limits{job_.data.seq_len.value(),
                     model_.vocabulary,
                     model_.task,
                     setup_.coding,
                     columns_of(job_),
                     Config(setup_.config, "").label_names(),
                     static_cast<int>(job_.train.threads.value_or(resources_.threads))};
    limits.run_folder = job_.output.dir;
    if (trains) {
      RowLimits own = limits;
      own.held_out = job_.data.eval;
      const RowPacking packing = job_.data.shuffle ? RowPacking::kTight : RowPacking::kInOrder;
      setup_.train_rows.emplace(job_.data.train, "data.train", own, notices_,
                                job_.data.pack ? packing : RowPacking::kNone);
    }
    limits.may_lack_labels = !trains && limits.task.kind == TaskKind::kClassification;
    if (!job_.data.eval.empty()) setup_.eval_rows.emplace(job_.data.eval, "data.eval", limits, notices_);
  }

  void check_bytes_suit_weights() const {
    const auto has_bytes = [](const std::optional<Dataset>& rows) { return rows && rows->has_bytes(); };
    if (!has_bytes(setup_.train_rows) && !has_bytes(setup_.eval_rows)) return;
    const bool is_of_bytes = takes_bytes(job_.model.path, model_);
    if (origin_.record ? origin_.record->tokens_are_bytes || is_of_bytes ||
                             (origin_.is_own && !origin_.record->is_pretrained && !has_bytes(setup_.train_rows))
                       : is_of_bytes || !open_model_weights(job_.model.path))
      return;
    refuse(
        "{}: has trained weights but no tokenizer.json, so they would be given raw bytes; name their tokenizer in "
        "model.tokenizer, or give rows of ids",
        origin_.record ? origin_.path.string() : model_folder(job_.model.path).string());
  }

  Job& job_;
  const ModelSpec& model_;
  const Origin& origin_;
  const Resources& resources_;
  Setup& setup_;
  std::vector<std::string> notices_;
};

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
  ModelSpec model;
  std::vector<std::string> notices = hardware.notices();
  world.together([&] {
    resolve_objective(job);
    const Config config = read_model_config(job);
    model = describe_model(config, types);
    setup.config = config.text();
    if (!layout.searches) outline_job(job, model, hardware.resources());  // whose faults need not wait for the rows
    std::ranges::copy(RowReader(job, model, origin, hardware.resources(), setup).run(true),
                      std::back_inserter(notices));
    place_after(setup.train_rows->paths(), source_weights(job));
    setup.first_row =
        settle_schedule(job, *setup.train_rows, origin, !origin.record && open_model_weights(job.model.path));
  });
  const DecidedLayout decided = decide_layout(world, hardware, job, types, layout);
  setup.layout = decided.record;
  world.together([&] {
    const DumpSink dump = !dump_folder.empty() && world.is_root() ? dump_to(dump_folder) : DumpSink();
    setup.planned = plan_job(decided.job, model, hardware.resources(), dump);
    check_fits(decided.job, setup.planned, hardware.resources());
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
  resolve_objective(job);
  const Config config = read_model_config(job);
  Setup setup;
  setup.config = config.text();
  RowReader(job, describe_model(config, types), origin, {1, omp_get_max_threads()}, setup).run(true);
  settle_schedule(job, setup.train_rows.value(), origin, !origin.record && open_model_weights(job.model.path));
  return job;
}

Setup set_up_evaluation(const World& world, const Hardware& hardware, Job job, const LayerTypes& types,
                        const Origin& origin) {
  Setup setup;
  world.together([&] {
    const Config config = read_model_config(job);
    const ModelSpec model = describe_model(config, types);
    setup.config = config.text();
    job.data.pack = false;
    std::vector<std::string> notices = RowReader(job, model, origin, hardware.resources(), setup).run(false);
    setup.planned = plan_evaluation(job, model, hardware.resources());
    set_up_masking(setup, origin, notices);
    setup.planned.notices.insert(setup.planned.notices.end(), notices.begin(), notices.end());
  });
  world.on_root([&] { check_made_alike(origin, setup, types); });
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
