// Files in which each record is a row.
#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/examples.hpp"

namespace weft {
namespace {

/// The tokens from `first` to `end`, without their segments.
Row part_of(const Row& row, int64_t first, int64_t end) {
  const auto own = [&](const std::vector<int32_t>& values) {
    return Ids(values.begin() + first, values.begin() + end);
  };
  return {own(row.tokens), own(row.targets), own(row.token_types), row.awaits_masking};
}

/// The tokens that seq_len must be for the row to stay whole.
int64_t length_needed(const Row& row, const RowLimits& limits) {
  if (limits.task.facts().has_source)
    return std::max(std::ssize(row.source), limits.target_len > 0 ? 0 : std::ssize(row.tokens));
  const bool has_choices = !row.choice_lengths.empty();
  if (!has_choices && !limits.task.facts().compares_pairs) return std::ssize(row.tokens);
  int64_t longest = 0;
  for (const Row& sequence : sequences_of(row)) longest = std::max(longest, std::ssize(sequence.tokens));
  return has_choices ? longest - 1 : longest;
}

/// A choice's last token is only predicted, and it is the prompt that loses its start.
void cut_choice(Row& sequence, int64_t seq_len) {
  const int64_t excess = std::max<int64_t>(0, std::ssize(sequence.tokens) - 1 - seq_len);
  sequence = {Ids(sequence.tokens.begin() + excess, sequence.tokens.end() - 1),
              Ids(sequence.targets.begin() + excess + 1, sequence.targets.end())};
}

void cut_sequence(Row& row, const RowLimits& limits) {
  for (std::vector<int32_t>* values : {&row.tokens, &row.targets, &row.token_types, &row.segments})
    values->resize(std::min<size_t>(values->size(), limits.target_len > 0 ? limits.target_len : limits.seq_len));
  // As a tokenizer cuts it, a source keeps the token that ends it.
  if (std::ssize(row.source) > limits.seq_len)
    row.source.erase(row.source.begin() + limits.seq_len - 1, row.source.end() - 1);
  limits.task.objective->align_targets(row);
}

struct Place {
  int64_t start = 0;  ///< in the file or, with line 0, in the kept rows
  int64_t line = 0;
  int32_t bytes = 0;
  int32_t first = 0, end = 0;  ///< the tokens of one part of the line; an end of 0 for all
  int32_t tokens = 0;          ///< once it is cut; negative if it awaits masking
};
static_assert(std::has_unique_object_representations_v<Place>);

/// A row of ids is parsed again when it is wanted, so that a large file takes little memory. One of text is kept as
/// ids.
class ExampleScanner {
 public:
  ExampleScanner(const MappedText& file, const ExampleOptions& options, const RowLimits& limits)
      : file_(file), options_(options), limits_(limits), scan_{limits.seq_len} {
    scan_.class_counts.resize(limits.task.labels);
  }

  ExampleScan run() {
    const RecordVisitor add = [&](const Record& record) {
      if (std::ssize(record.source) > kLongestRow)
        refuse("{}: the row is over {}; split it", record.place(), format_bytes(kLongestRow));
      if (!options_.is_csv && record.has("input_ids") && !limits_.task.facts().compares_pairs) {
        add_ids(record);
      } else {
        add_text(record);
      }
      const bool has_choices =
          limits_.task.facts().writes_text && !record.has("input_ids") && is_multiple_choice(record);
      if (std::exchange(scan_.has_choices, has_choices) != has_choices && has_met_row_)
        refuse("{}: the file mixes multiple-choice rows with others; put each kind in its own file", record.place());
      has_met_row_ = true;
      return true;
    };
    if (options_.is_csv) {
      for_each_csv_record(file_.text(), file_.name(), add);
    } else {
      for_each_json_record(file_.text(), file_.name(), 1, add);
    }
    scan_.places = SharedBytes(std::move(places_));
    scan_.kept = SharedBytes(std::move(kept_));
    if (encoder_) scan_.coding = limits_.coding->identity();
    scan_.has_chats = encoder_ && encoder_->has_met_chat();
    if (encoder_) scan_.unwritten = encoder_->unwritten();
    return scan_;
  }

 private:
  void add_text(const Record& record) {
    if (!encoder_) encoder_.emplace(limits_);
    bool was_cut = false;
    Row row = encoder_->row(record, was_cut);
    add({std::ssize(kept_)}, row, was_cut);
    if (record.has("id")) row.id = record.object["id"].dump();
    Serializer(kept_).put(row);
  }

  void add_ids(const Record& record) {
    Row row = row_of_ids(record, limits_);
    Place place{record.source.data() - file_.text().data(), record.line, static_cast<int32_t>(record.source.size())};
    if (row.segments.empty() || options_.keeps_packed_rows) {
      scan_.is_packed = scan_.is_packed || !row.segments.empty();
      return add(place, row, false);
    }
    for (; place.first < std::ssize(row.tokens); place.first = place.end) {
      place.end = static_cast<int32_t>(std::ranges::upper_bound(row.segments, row.segments[place.first]) -
                                       row.segments.begin());
      Row part = part_of(row, place.first, place.end);
      add(place, part, false);
    }
  }

  void add(Place place, Row& row, bool was_cut) {
    const int64_t length = length_needed(row, limits_);
    was_cut = was_cut || length > limits_.seq_len;
    scan_.longest = std::max({scan_.longest, length, was_cut ? limits_.seq_len + 1 : 0});
    scan_.cut_targets += limits_.target_len > 0 && std::ssize(row.tokens) > limits_.target_len ? 1 : 0;
    cut_and_align(row, limits_);
    if (limits_.task.facts().has_source) scan_.longest_target = std::max(scan_.longest_target, std::ssize(row.tokens));
    scan_.tokens += std::ssize(row.tokens) + std::ssize(row.source);
    const int32_t none = row.awaits_masking ? kNeverMasked : kNoTarget;
    const bool has_targets = std::ranges::any_of(row.targets, [&](int32_t target) { return target != none; });
    if (limits_.task.facts().labels_rows && has_targets)
      ++scan_.class_counts.at(limits_.task.facts().regresses ? 0 : row.targets.front());
    scan_.too_long += was_cut ? 1 : 0;
    scan_.emptied += was_cut && !has_targets ? 1 : 0;
    scan_.awaits_masking = scan_.awaits_masking || row.awaits_masking;
    scan_.has_targets = scan_.has_targets || has_targets;
    place.tokens = static_cast<int32_t>(row.tokens.size()) * (row.awaits_masking ? -1 : 1);
    append_element(places_, place);
  }

  const MappedText& file_;
  const ExampleOptions& options_;
  const RowLimits& limits_;
  ExampleScan scan_;
  std::optional<ExampleEncoder> encoder_;
  std::string places_, kept_;
  bool has_met_row_ = false;
};

class ExampleRows final : public RowSource {
 public:
  ExampleRows(const Path& path, const StoredText& stored, ExampleScan scan, RowLimits limits)
      : file_(path, stored), scan_(std::move(scan)), limits_(std::move(limits)) {}

  [[nodiscard]] int64_t rows() const override { return scan_.places.count<Place>(); }
  [[nodiscard]] bool has_targets() const override { return scan_.has_targets; }
  [[nodiscard]] int64_t tokens() const override { return scan_.tokens; }
  [[nodiscard]] int64_t longest() const override { return scan_.longest; }
  [[nodiscard]] int64_t longest_target() const override { return scan_.longest_target; }
  [[nodiscard]] const std::string& name() const override { return file_.name(); }
  [[nodiscard]] bool awaits_masking() const override { return scan_.awaits_masking; }
  [[nodiscard]] bool is_packed() const override { return scan_.is_packed; }
  [[nodiscard]] bool has_choices() const override { return scan_.has_choices; }
  [[nodiscard]] std::vector<int64_t> class_counts() const override { return scan_.class_counts; }

  [[nodiscard]] RowShape shape(int64_t index) const override {
    const int32_t tokens = scan_.places.at<Place>(index).tokens;
    return {std::abs(tokens), tokens < 0};
  }

  [[nodiscard]] Row row(int64_t index) const override {
    const auto place = scan_.places.at<Place>(index);
    if (place.line == 0) {
      SharedBytes kept = scan_.kept;
      kept.view.remove_prefix(place.start);
      return Deserializer(std::move(kept)).next<Row>();
    }
    const std::string line = file_.read(place.start, place.bytes);
    const Record record = parse_record(line, file_.name(), place.line);
    Row row = record.has("input_ids") ? row_of_ids(record, limits_) : Row();
    const bool has_part = std::ssize(row.tokens) >= place.end;
    if (has_part && place.end > 0) row = part_of(row, place.first, place.end);
    if (record.has("id")) row.id = record.object["id"].dump();
    cut_and_align(row, limits_);
    if (!has_part || std::ssize(row.tokens) != std::abs(place.tokens))
      refuse("{}: has changed during the run; restore it, and launch again", record.place());
    return row;
  }

 private:
  HeldText file_;
  ExampleScan scan_;
  RowLimits limits_;
};

}  // namespace

void cut_and_align(Row& row, const RowLimits& limits) {
  const bool has_choices = !row.choice_lengths.empty();
  if (!has_choices && !limits.task.facts().compares_pairs) return cut_sequence(row, limits);
  std::vector<Row> sequences = sequences_of(row);
  row = {.tokens = {}, .targets = {}, .choice_lengths = row.choice_lengths, .answer = row.answer};
  for (Row& sequence : sequences) {
    has_choices ? cut_choice(sequence, limits.seq_len) : cut_sequence(sequence, limits);
    append_packed(std::move(sequence), row);
  }
}

ExampleScan scan_examples(const MappedText& file, const ExampleOptions& options, const RowLimits& limits) {
  return ExampleScanner(file, options, limits).run();
}

std::unique_ptr<RowSource> rows_of_examples(const Path& path, const StoredText& stored, ExampleScan scan,
                                            const RowLimits& limits, std::vector<std::string>& notices) {
  if (scan.too_long > 0) {
    notices.push_back(fmt::format(
        "{}: {} of {} are longer than data.seq_len = {}, and are cut to it{}", path.string(),
        with_commas(scan.too_long), counted(scan.places.count<Place>(), "row"), limits.seq_len,
        scan.emptied > 0 ? fmt::format("; {} of those then have nothing to predict", with_commas(scan.emptied)) : ""));
  }
  if (scan.cut_targets > 0) {
    notices.push_back(fmt::format("{}: {} longer than data.target_len = {}, and cut to it", path.string(),
                                  counted(scan.cut_targets, "target"), limits.target_len));
  }
  if (!scan.unwritten.empty()) notices.push_back(scan.unwritten);
  // An export carries what the tokenizer and the template add to their files, whoever ran them.
  if (!scan.kept.view.empty()) limits.coding->tokenizer();
  if (scan.has_chats) limits.coding->chat();
  return std::make_unique<ExampleRows>(path, stored, std::move(scan), limits);
}

}  // namespace weft
