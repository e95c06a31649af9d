#include "setup/reading.hpp"

#include "checkpoint/export.hpp"
#include "job/command_line.hpp"
#include "launch/same_files.hpp"
#include "plan/objectives.hpp"
#include "setup/defaults.hpp"
#include "setup/inheritance.hpp"
#include "setup/objective.hpp"

namespace weft {
namespace {

/// Empty for today's.
std::string inherited_date(const Origin& origin) {
  if (!origin.job) return "";
  // The first release recorded no date, and wrote this one in Llama 3.2's template.
  return origin.job->sets("data.chat_date") || !origin.is_own ? origin.job->data.chat_date : "2024-07-26";
}

/// It gives the job the date that its template prints.
std::shared_ptr<TextCoding> coding_of(Job& job, const Origin& origin, const Task& task) {
  const Path folder = model_folder(job.model.path);
  if (task.reads_images()) {
    if (!is_present(folder / kPreprocessorName) && open_model_weights(job.model.path))
      refuse("{}: has trained weights but no {}, which says how their images are sized and normalised; put it there",
             folder.string(), kPreprocessorName);
    return std::make_shared<TextCoding>(CompanionFiles{{kPreprocessorName, task.preprocessor->text}}, folder.string(),
                                        ChatSettings());
  }
  const Path& named = job.model.tokenizer;
  if (!named.empty() && !is_present(named))
    job.reject("model.tokenizer",
               "does not exist; name a model's folder or a tokenizer.json" + job.model.tokenizer_advice);
  const Path& place = named.empty() ? folder : named;
  const CompanionFiles files = read_companion_files(place);
  const bool inherits = named.empty() && !files.contains(kTokenizerName) && origin.record &&
                        origin.record->files.contains(kTokenizerName);
  ChatSettings chat(job.data.chat_template, job.data.chat_date.empty() ? inherited_date(origin) : job.data.chat_date);
  if (may_print_date(inherits ? origin.record->files : files, chat)) job.data.chat_date = chat.date;
  if (inherits) return std::make_shared<TextCoding>(origin.record->files, origin.path.string(), chat);
  const auto coding = std::make_shared<TextCoding>(files, place.string(), chat);
  if (!named.empty() && coding->tokenizer() == nullptr)
    job.reject("model.tokenizer", "has no tokenizer.json; name a folder that has one");
  return coding;
}

/// An evaluation needs data.train only to find the labels of a model without a checkpoint, or for want of data.eval.
JobData list_job_data(const Job& job, const Origin& origin, ReadFor purpose) {
  const bool trains = purpose == ReadFor::kTraining;
  return {
      list_data(trains || !origin.record ? job.data.train : std::vector<Path>(), "data.train",
                {job.data.eval, job.output.dir}),
      list_data(trains || !job.data.eval.empty() ? job.data.eval : job.data.train, "data.eval", {{}, job.output.dir})};
}

std::shared_ptr<DataIndex> index_of_run(const Path& run) {
  return std::make_shared<DataIndex>(run.empty() ? DataIndex() : DataIndex::read(run / kDataIndexName, version()));
}

/// What the first rank has settled by scanning.
struct Findings {
  bool packs = false, has_weights = false;
  std::vector<std::string> label_names = {};
  int64_t seq_len = 0;
  uint64_t rows_checksum = 0;
  std::string chat_date = {};
  bool compares_pairs = false;
  int64_t target_len = 0;

  static auto fields(auto& self) {
    return std::tie(self.packs, self.has_weights, self.label_names, self.seq_len, self.rows_checksum, self.chat_date,
                    self.compares_pairs, self.target_len);
  }
};

class Reader {
 public:
  Reader(Job& job, const LayerTypes& types, const Origin& origin, JobData data, int threads, ReadFor purpose,
         Setup& setup)
      : job_(job),
        types_(types),
        origin_(origin),
        data_(std::move(data)),
        threads_(static_cast<int>(job.train.threads.value_or(threads))),
        trains_(purpose == ReadFor::kTraining),
        setup_(setup) {}

  /// Makes every check that the rows need.
  Findings scan(const ModelCheck& check_model) {
    settle_pairs(job_, trains_ ? data_.train : data_.eval, *setup_.index);
    if (trains_ || !origin_.record) {
      resolve_objective(job_, data_.train, origin_, *setup_.index);
    } else {
      job_.model.label_names = Config(origin_.record->config, origin_.path.string()).label_names();
    }
    read_model();
    if (check_model) check_model(reading_.model);
    const bool is_open = !job_.data.seq_len && !(trains_ && origin_.is_own);
    job_.data.seq_len = first_seq_len(job_, reading_.model, origin_);
    const bool has_source = reading_.model.task.facts().has_source;
    if (has_source && !job_.data.target_len && trains_ && origin_.is_own)
      job_.data.target_len = origin_.job->data.target_len;
    read_rows();
    if (is_open && !reading_.model.task.reads_images()) fit_seq_len();
    if (has_source && !job_.data.target_len) fit_target_len();
    check_rows();
    reading_.has_weights = trains_ && !origin_.record && open_model_weights(job_.model.path);
    return {job_.data.pack,
            reading_.has_weights,
            job_.model.label_names,
            job_.data.seq_len.value(),
            trains_ ? setup_.train_rows->rows_checksum(*setup_.index) : 0,
            job_.data.chat_date,
            job_.compares_pairs(),
            job_.data.target_len.value_or(0)};
  }

  /// Comes to the same rows from the first rank's index, and opens no file of data.
  void follow(const Findings& findings, DataIndex index) {
    setup_.index = std::make_shared<DataIndex>(std::move(index));
    job_.data.pack = findings.packs;
    if (findings.compares_pairs) job_.train.objective = &objective_named("dpo");
    job_.data.chat_date = findings.chat_date;
    job_.data.seq_len = findings.seq_len;
    if (findings.target_len > 0) job_.data.target_len = findings.target_len;
    job_.model.label_names = findings.label_names;
    reading_.has_weights = findings.has_weights;
    read_model();
    read_rows();
  }

  [[nodiscard]] const Reading& reading() const { return reading_; }

 private:
  void read_model() {
    const Config config = read_model_config(job_);
    reading_.model = with_objective(describe_model(config, types_), job_);
    inherit_adapter(job_, origin_, trains_);
    setup_.config = config.text();
    if (trains_) check_keys_suit_model(job_, reading_.model);
    if (trains_) return;
    job_.data.pack = false;
    job_.data.eval = data_.eval.paths;
  }

  void read_rows() {
    // Each reading starts from the model's own tokenizer, though the last may have adopted a token file's.
    if (!setup_.coding || setup_.coding->identity() != own_coding_) {
      setup_.coding = coding_of(job_, origin_, reading_.model.task);
      own_coding_ = setup_.coding->identity();
    }
    std::vector<std::string>& notices = reading_.notices;
    notices.clear();
    const Task& task = reading_.model.task;
    RowLimits limits{job_.data.seq_len.value(),
                     reading_.model.vocabulary,
                     task,
                     setup_.coding,
                     columns_of(job_),
                     Config(setup_.config, "").label_names(),
                     threads_,
                     !trains_ && task.facts().labels_rows,
                     setup_.index};
    if (task.facts().has_source) limits.target_len = job_.data.target_len.value_or(0);
    const RowPacking packing = job_.data.shuffle ? RowPacking::kTight : RowPacking::kInOrder;
    if (trains_) setup_.train_rows.emplace(data_.train, limits, notices, job_.data.pack ? packing : RowPacking::kNone);
    if (job_.data.eval.empty()) return;
    limits.takes_choices = true;
    if (setup_.eval_rows.emplace(data_.eval, limits, notices).has_choices()) job_.eval.scores_rows = true;
  }

  /// Reading again parses only the files that had rows cut.
  void fit_seq_len() {
    const ModelSpec& model = reading_.model;
    for (bool grows = true; grows;) {
      int64_t longest = 0;
      bool has_streams = false;
      for (const std::optional<Dataset>* rows : {&setup_.train_rows, &setup_.eval_rows}) {
        longest = std::max(longest, *rows ? (*rows)->longest_example() : 0);
        has_streams = has_streams || (*rows && (*rows)->has_streams());
      }
      const int64_t fitting = fitting_seq_len(job_, model, longest, !has_streams);
      if (fitting == job_.data.seq_len) return;
      grows = fitting > job_.data.seq_len;
      // A classifier's texts are cut before their length is known.
      const bool may_need_more = grows && model.task.facts().labels_rows;
      job_.data.seq_len = may_need_more ? std::min(model.context, 2 * fitting) : fitting;
      read_rows();
    }
  }

  void fit_target_len() {
    int64_t longest = 1;
    for (const std::optional<Dataset>* rows : {&setup_.train_rows, &setup_.eval_rows})
      longest = std::max(longest, *rows ? (*rows)->longest_target() : 0);
    job_.data.target_len = std::min(job_.data.seq_len.value(), round_up(longest, kLengthMultiple));
  }

  void check_rows() {
    const auto parts_of = [](const std::optional<Dataset>& rows) {
      return rows ? std::span(rows->parts()) : std::span<const PartFile>();
    };
    check_parts(parts_of(setup_.train_rows), parts_of(setup_.eval_rows), reading_.notices);
    check_bytes_suit_weights();
    check_rows_suit_model(job_, reading_.model, origin_, trains_ ? &*setup_.train_rows : nullptr);
  }

  void check_bytes_suit_weights() const {
    const auto has_bytes = [](const std::optional<Dataset>& rows) { return rows && rows->has_bytes(); };
    if (!has_bytes(setup_.train_rows) && !has_bytes(setup_.eval_rows)) return;
    const bool is_of_bytes = takes_bytes(job_.model.path, reading_.model);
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
  const LayerTypes& types_;
  const Origin& origin_;
  JobData data_;
  int threads_;
  bool trains_;
  Setup& setup_;
  Reading reading_;
  uint64_t own_coding_ = 0;
};

/// For one of any size.
std::string broadcast_in_pieces(const World& world, std::string text) {
  constexpr size_t kPieceBytes = 1 << 26;
  const auto size = static_cast<size_t>(world.sum(std::ssize(text)));
  text.reserve(size);
  for (size_t at = 0; at < size; at += kPieceBytes) {
    const std::string piece = world.broadcast(world.is_root() ? text.substr(at, kPieceBytes) : "");
    if (!world.is_root()) text += piece;
  }
  return text;
}

}  // namespace

Reading read_model_and_rows(const World& world, Job& job, const LayerTypes& types, const Origin& origin, int threads,
                            ReadFor purpose, const ModelCheck& check_model, Setup& setup) {
  world.together([&] {
    fall_back_on_base(job, origin);
    setup.index = index_of_run(world.is_root() ? job.output.dir : "");
  });
  JobData data = check_same_files(world, job, *setup.index, [&] { return list_job_data(job, origin, purpose); });
  Reader reader(job, types, origin, std::move(data), threads, purpose, setup);
  Findings findings;
  std::string index;
  world.on_root_quietly([&] {
    findings = reader.scan(check_model);
    if (world.size() > 1) index = setup.index->bytes();
  });
  findings = deserialized<Findings>(world.broadcast(serialized(findings)));
  index = broadcast_in_pieces(world, std::move(index));
  world.alike([&] {
    if (!world.is_root()) reader.follow(findings, DataIndex(std::move(index)));
  });
  setup.rows_checksum = findings.rows_checksum;
  return reader.reading();
}

Reading read_model_and_rows(Job& job, const LayerTypes& types, const Origin& origin, int threads, Setup& setup) {
  fall_back_on_base(job, origin);
  setup.index = index_of_run(job.output.dir);
  Reader reader(job, types, origin, list_job_data(job, origin, ReadFor::kTraining), threads, ReadFor::kTraining, setup);
  reader.scan({});
  return reader.reading();
}

}  // namespace weft
