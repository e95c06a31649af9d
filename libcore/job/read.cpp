#include "job/read.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "base/toml.hpp"
#include "hf/cache.hpp"
#include "job/keys.hpp"

namespace weft {
namespace {

/// A value as the user gave it, in a flag or in TOML.
struct Given {
  std::vector<std::string> items;
  std::string place;
  Path base;  ///< what relative paths start from
  bool is_list = false;
  bool is_from_file = false;
  const toml::node* number = nullptr;  ///< where TOML has parsed one
};

class Assigner {
 public:
  Assigner(const Key& key, const Given& given) : key_(key), given_(given) {}

  void operator()(bool* field) const {
    const std::string word = lower_case(single());
    if (word != "true" && word != "false") reject("must be true or false");
    *field = word == "true";
  }
  void operator()(int64_t* field) const {
    const std::optional<int64_t> count =
        given_.number != nullptr ? given_.number->value<int64_t>() : parse_count(single());
    if (!count) reject("must be a whole number");
    check_range(static_cast<double>(*count));
    *field = *count;
  }
  void operator()(std::optional<int64_t>* field) const {
    field->reset();
    if (single() != "auto") (*this)(&field->emplace());
  }
  void operator()(ByteCount* field) const {
    field->bytes = parse_bytes(single());
    if (!field->bytes && single() != "auto") reject("must be a size above zero, such as 70GiB or 512MiB");
  }
  void operator()(Duration* field) const {
    field->seconds = parse_duration(single());
    if (!(field->seconds >= 0.01 && field->seconds <= 1e9))
      reject("must be a time above zero and under 30 years, such as 90s, 45m or 12:00:00");
  }
  void operator()(double* field) const {
    const std::optional<double> number =
        given_.number != nullptr ? given_.number->value<double>() : parse_number(single());
    if (!number || !std::isfinite(*number)) reject("must be a number, such as 0.1 or 3e-4");
    check_range(*number);
    *field = *number;
  }
  void operator()(std::string* field) const { *field = single(); }
  void operator()(Path* field) const { *field = path_of(single()); }

  /// A bare word is a file only if there is one, so that a misspelled choice is refused as that.
  void operator()(const Choice& field) const {
    const std::string word = lower_case(single());
    const auto found = std::ranges::find(key_.choices, word);
    const bool is_file = found == key_.choices.end();
    if (is_file && field.file == nullptr) reject("is not available; use " + alternatives(key_.choices));
    if (is_file && word.find_first_of("./") == std::string::npos && !is_present(path_of(single())))
      reject(fmt::format("is not available; use {} or a file", join(key_.choices, ", ")));
    field.set(is_file ? 0 : found - key_.choices.begin());
    if (field.file != nullptr) *field.file = is_file ? path_of(single()) : Path();
  }

  /// A flag may also list names between commas, or as TOML does.
  void operator()(std::vector<std::string>* field) const {
    const std::string text = join(given_.items, ",");
    const bool is_bracketed = !given_.is_list && text.starts_with('[') && text.ends_with(']');
    *field = split(is_bracketed ? text.substr(1, text.size() - 2) : text, ",\"' ");
    std::erase(*field, "");
  }

  void operator()(Ranges* field) const {
    const std::string text = given_.is_list ? "[" + join(given_.items, ",") + "]" : single();
    const auto is_number = [](const nlohmann::json& item) { return item.is_number_unsigned() && item <= INT32_MAX; };
    const auto is_range = [&](const nlohmann::json& item) {
      return item.is_array() && item.size() == 2 && is_number(item[0]) && is_number(item[1]);
    };
    const auto is_rank = [&](const nlohmann::json& item) {
      return item.is_array() && std::all_of(item.begin(), item.end(), is_range);
    };
    const nlohmann::json ranks =
        nlohmann::json::accept(text) ? parse_json<nlohmann::json>(text, given_.place) : nlohmann::json();
    if (!ranks.is_array() || !std::all_of(ranks.begin(), ranks.end(), is_rank))
      reject("must be a list of ranges for each rank, as [[[0, 2]], [[2, 5]]]");
    *field = ranks.get<Ranges>();
  }

  void operator()(std::vector<Path>* field) const {
    field->clear();
    for (const std::string& item : given_.items) {
      if (!item.empty()) field->push_back(path_of(item));
    }
  }

 private:
  [[noreturn]] void reject(const std::string& complaint) const {
    const std::string value = excerpt(join(given_.items, ", "));
    refuse("{}: {} = {} {}", given_.place, key_.name, value.empty() ? "\"\"" : value, complaint);
  }

  [[nodiscard]] const std::string& single() const {
    if (given_.items.size() != 1) reject("must be one value, not a list");
    return given_.items.front();
  }

  void check_range(double value) const {
    if (value < key_.least) reject(fmt::format("is too small; use at least {}", key_.least));
    if (value > key_.most) reject(fmt::format("is too large; use at most {}", key_.most));
  }

  [[nodiscard]] Path path_of(const std::string& given) const {
    const std::string text = given_.is_from_file ? path_from_text(given) : given;
    if (text.empty() || text.find('\0') != std::string::npos) reject("is not a path");
    const char* home = std::getenv("HOME");
    return text.starts_with("~/") && home != nullptr ? Path(home) / text.substr(2) : given_.base / text;
  }

  const Key& key_;
  const Given& given_;
};

void look_in_hub_cache(const std::string& given, Path& path, std::string& advice) {
  if (is_present(path)) return;
  path = find_in_hub_cache(given).value_or(path);
  advice = download_advice(given);
}

/// A flag for the run's length wins over the file's other keys for it too.
void choose_length(Job& job, const FlagValues& flags) {
  std::vector<std::string> given;
  if (job.sets("train.steps")) given.emplace_back("train.steps");
  if (job.train.epochs > 0) given.emplace_back("train.epochs");
  if (job.train.tokens > 0) given.emplace_back("train.tokens");
  if (std::ranges::any_of(given, [&](const std::string& key) { return flags.contains(key); }))
    std::erase_if(given, [&](const std::string& key) { return !flags.contains(key); });
  if (given.size() > 1) job.reject(given[1], fmt::format("is set beside {}; keep one of them", given[0]));
  for (const std::string key : {"train.steps", "train.epochs", "train.tokens"}) {
    if (std::ranges::count(given, key) == 0) job.places.erase(key);
  }
  if (!job.sets("train.epochs")) job.train.epochs = 0;
  if (!job.sets("train.tokens")) job.train.tokens = 0;
}

void assign(Job& job, const std::string& name, const Given& given) {
  const std::vector<Key> keys = keys_of(job);
  const auto key = std::ranges::find(keys, name, &Key::name);
  if (key == keys.end()) {
    std::vector<std::string> names(keys.size());
    std::ranges::transform(keys, names.begin(), &Key::name);
    refuse("{}: unknown key {}; the nearest is {}", given.place, excerpt(name), nearest_name(name, names));
  }
  std::visit(Assigner(*key, given), key->field);
  job.places[name] = given.place;
  if (name == "model.path") look_in_hub_cache(given.items.front(), job.model.path, job.model.path_advice);
  if (name == "data.train" || name == "data.eval") {
    std::vector<Path>& paths = name == "data.train" ? job.data.train : job.data.eval;
    for (auto path = paths.begin(); const std::string& item : given.items) {
      if (item.empty()) continue;
      if (!is_present(*path)) *path = find_in_hub_cache(item, HubKind::kDataSet).value_or(*path);
      ++path;
    }
  }
  if (name == "lora.from" && !is_present(job.lora.from))
    job.lora.from = find_in_hub_cache(given.items.front()).value_or(job.lora.from);
  if (name == "model.tokenizer")
    look_in_hub_cache(given.items.front(), job.model.tokenizer, job.model.tokenizer_advice);
}

std::string scalar_text(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  std::ostringstream out;
  out << toml::toml_formatter(node);
  return out.str();
}

void assign_table(Job& job, const toml::table& table, const std::string& prefix, const Path& file) {
  for (const auto& [key, node] : table) {
    const std::string name = prefix + std::string(key.str());
    if (node.is_table() && prefix.empty()) {
      assign_table(job, *node.as_table(), name + ".", file);
      continue;
    }
    Given given{{}, fmt::format("{}:{}", file.string(), key.source().begin.line), file.parent_path()};
    given.is_list = node.is_array();
    given.is_from_file = true;
    given.number = node.is_number() ? &node : nullptr;
    if (const auto* array = node.as_array()) {
      for (const toml::node& item : *array) given.items.push_back(scalar_text(item));
    } else {
      given.items.push_back(scalar_text(node));
    }
    assign(job, name, given);
  }
}

}  // namespace

void apply_flags(Job& job, const FlagValues& flags, const std::string& place) {
  for (const auto& [name, items] : flags) assign(job, name, {items, place, {}});
}

Job parse_job(const std::string& text, const Path& file, const FlagValues& flags, JobUse use) {
  Job job;
  job.file = file.string();
  job.is_saved = text.starts_with(kSavedJobHeading);
  assign_table(job, parse_toml(text, file), "", file);
  apply_flags(job, flags, "command line");
  for (const Key& key : keys_of(job)) {
    if (key.unset == "required" && !key.text() && (use == JobUse::kTraining || key.name == "model.path"))
      job.reject(key.name, "is not set; add it to the job, or pass --" + key.name);
  }
  choose_length(job, flags);
  if (!job.data.chat_date.empty() && !parse_date(job.data.chat_date))
    job.reject("data.chat_date", "must be a date, such as 2026-01-31");
  skipped_steps(job);
  source_weights(job);
  for (const std::string& hint : job.output.io_hints) {
    const std::vector<std::string> halves = split(hint, "=");
    if (halves.size() != 2 || halves[0].empty() || halves[1].empty() || halves[0].size() > 32 || halves[1].size() > 200)
      job.reject("output.io_hints",
                 fmt::format("has {}, which is not a hint such as striping_factor=16", excerpt(hint)));
  }
  const auto usual = settings_of(Job());
  for (const OptimizerKind& other : optimizer_kinds()) {
    const std::string key(other.own_key);
    if (&other != job.optimizer.kind && job.sets(key) && settings_of(job).at(key) != usual.at(key))
      job.reject(key, fmt::format("is for optimizer.name = {}; set that, or remove it", other.name));
  }
  if (job.optimizer.warmup > 1 && std::floor(job.optimizer.warmup) != job.optimizer.warmup)
    job.reject("optimizer.warmup",
               "is neither a whole number of steps nor a share below 1; use one such as 100 or 0.03");
  if (job.optimizer.schedule != RateSchedule::kConstant && job.optimizer.min_lr > job.optimizer.lr)
    job.reject("optimizer.min_lr", fmt::format("is above optimizer.lr = {}; lower it", job.optimizer.lr));
  return job;
}

Job read_job(const Path& file, const FlagValues& flags, JobUse use) {
  return parse_job(file.empty() ? "" : read_text_file(file, "the job file", kMostJobFileBytes), file, flags, use);
}

}  // namespace weft
