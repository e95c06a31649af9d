#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/outputs.hpp"
#include "job/choices.hpp"
#include "memory/chunk_search.hpp"
#include "model/adapter.hpp"
#include "model/mixture.hpp"
#include "objective/objective.hpp"
#include "optimizer/optimizer.hpp"
#include "pipeline/partition.hpp"
#include "pipeline/schedule.hpp"

namespace weft {

inline constexpr double kUsualCheckpointMinutes = 30;
inline constexpr std::string_view kSavedJobHeading = "# Written by weft-train, with every default filled in.\n";

/// One of a key's choices, or else a file.
template <class Enum>
struct ChoiceOrFile {
  Enum choice = {};
  Path file = {};

  auto operator<=>(const ChoiceOrFile&) const = default;
  [[nodiscard]] bool is(Enum wanted) const { return file.empty() && choice == wanted; }
  [[nodiscard]] std::string text() const { return file.empty() ? to_string(choice) : file.string(); }
};

/// Written with a unit, as "70GiB".
struct ByteCount {
  std::optional<int64_t> bytes;
};

/// Written with a unit, as "90s" or "12h".
struct Duration {
  std::optional<double> seconds;
};

/// A job's settings, with their defaults. keys.cpp declares each one's name, limits and meaning.
/// An absent optional is chosen by the planner.
struct Job {
  struct Model {
    Path path;
    Path tokenizer;
    std::optional<int64_t> labels;
    std::vector<std::string> freeze;
    std::optional<int64_t> norm_group;
    // These are no keys.
    std::vector<std::string> label_names;       ///< as the data has them
    std::string path_advice, tokenizer_advice;  ///< how to download what they may name
  } model;

  struct Data {
    std::vector<Path> train;
    std::vector<Path> eval;
    std::vector<std::string> weights;
    std::optional<int64_t> seq_len, target_len;
    bool shuffle = true;
    bool pack = false;
    std::string text_column = "text", pair_column = "text_pair", label_column = "label", image_column = "image";
    Augmentation augment = Augmentation::kNone;
    ChoiceOrFile<ChatStyle> chat_template;
    std::string chat_date;  ///< empty for today's
    double mask_rate = 0.15;
    std::optional<int64_t> mask_token;
    std::vector<std::string> skip_steps;
  } data;

  struct Train {
    int64_t steps = 1000;
    double epochs = 0;
    int64_t tokens = 0;
    int64_t first_step = 0;                ///< no key: the step after which a branch's length and schedule count
    const Objective* objective = nullptr;  ///< null for auto
    int64_t seed = 0;
    int64_t batch = 8;
    std::optional<int64_t> micro_batch;
    bool deterministic = false;
    Precision precision = Precision::kAuto;
    DeviceChoice device = DeviceChoice::kAuto;
    bool cudnn = true;
    std::optional<int64_t> threads;
    Path init_from;
    Init init = Init::kFull;
    int64_t nonfinite_limit = 5;
    Duration time_limit;
    Duration hang_timeout{600};
  } train;

  struct Eval {
    int64_t every = 100;
    int64_t rows = 256;
    bool scores_rows = false;  ///< no key: whether each row's log-likelihood is needed
  } eval;

  struct Optimizer : OptimizerOptions {
    const OptimizerKind* kind = optimizer_kinds().data();
    double lr = 3e-4;
    RateSchedule schedule = RateSchedule::kConstant;
    double warmup = 0;  ///< a share of the run, until resolve_schedule makes it steps
    std::optional<int64_t> decay_steps;
    double min_lr = 0;
  } optimizer;

  struct Lora : Adapter {
    Path from;
    bool is_inherited = false;  ///< no key: whether it is that of the checkpoint that the job goes on from
  } lora;

  struct Dpo {
    double beta = 0.1;
  } dpo;
  Balancing moe;

  struct Parallel {
    std::optional<int64_t> dp;
    int64_t cp = 1;
    int64_t tp = 1;
    int64_t pp = 1;
    int64_t ep = 1;
    Dispatch dispatch = Dispatch::kAuto;
    bool sequence = false;
    bool overlap = true;
    std::optional<int64_t> overlap_pieces;
    ChoiceOrFile<PolicyChoice> policy;
    std::string solved_policy;  ///< no key: the text that `auto` stands for, once it is solved
    double solver_seconds = 10;
    Partition partition = Partition::kCompute;
    std::vector<std::string> split_after;
    Ranges ranges;
    ChoiceOrFile<ScheduleKind> schedule;
    std::optional<int64_t> virtual_stages;
    std::optional<int64_t> zero;
    std::optional<int64_t> zero_group;

    /// The ranks that have tokens of their own, once dp is resolved.
    [[nodiscard]] int64_t data_ranks() const { return dp.value() * cp; }
  } parallel;

  struct Memory {
    Recompute recompute = Recompute::kNone;
    OffloadChoice offload = OffloadChoice::kNone;
    Path offload_dir;
    ByteCount limit;
    ChunkMethod chunk_search = ChunkMethod::kMinWaste;
    int64_t split_number = 10;
    double allocate_factor = 0.6;
    std::optional<int64_t> blocks;
  } memory;

  struct Output {
    Path dir;
    int64_t checkpoint_every = 1000;
    double checkpoint_minutes = kUsualCheckpointMinutes;
    int64_t keep = 3;
    int64_t keep_every = 0;
    bool background = true;
    std::vector<std::string> io_hints;
  } output;

  /// For each key that the user set, where: "job.toml:14" or "command line".
  std::map<std::string, std::string> places;
  std::string file;       ///< the job file, for messages about keys that it leaves out
  bool is_saved = false;  ///< whether that is a run's own job.toml, which sets every key

  [[nodiscard]] bool sets(const std::string& key) const { return places.contains(key); }
  [[nodiscard]] bool compares_pairs() const {
    return train.objective != nullptr && train.objective->facts.compares_pairs;
  }
  /// Throws "place: key = value <complaint>".
  [[noreturn]] void reject(const std::string& key, const std::string& complaint) const;
};

/// The first and last step of each item of data.skip_steps. Refuses one that is neither a step nor a range.
std::vector<std::array<int64_t, 2>> skipped_steps(const Job& job);

/// data.weights as numbers. Refuses any but one share for each path of data.train.
std::vector<double> source_weights(const Job& job);

/// The files and folders that the job reads.
std::vector<Input> inputs_of(const Job& job);

/// Gives the warm-up and the decay in steps, once the run's length is known.
void resolve_schedule(Job& job);
/// The learning rate of a step, from 1, after that.
double learning_rate(const Job& job, int64_t step);

/// Such as "dp 4", or "dp 4 x cp 2".
std::string data_ranks_text(const Job::Parallel& parallel);

}  // namespace weft
