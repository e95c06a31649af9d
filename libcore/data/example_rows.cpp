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

/// A row of ids is parsed again when it is wanted, so that a large file takes no memory. One of text is kept as ids.
class ExampleRows final : public RowSource {
 public:
  ExampleRows(MappedText file, const ExampleOptions& options, RowLimits limits, std::vector<std::string>& notices)
      : file_(std::move(file)), limits_(std::move(limits)), class_counts_(limits_.task.labels) {
    std::optional<ExampleEncoder> encoder;
    const RecordVisitor add = [&](const Record& record) {
      if (std::ssize(record.source) > kLongestRow)
        refuse("{}: the row is over {}; split it", record.place(), format_bytes(kLongestRow));
      if (!options.is_csv && record.has("input_ids")) {
        add_ids(record, options.keeps_packed_rows);
        return true;
      }
      if (!encoder) encoder.emplace(limits_);
      bool was_cut = false;
      Row row = encoder->row(record, was_cut);
      count(row, was_cut);
      if (record.has("id")) row.id = record.object["id"].dump();
      places_.push_back({std::ssize(kept_), 0});
      kept_.push_back(std::move(row));
      return true;
    };
    if (options.is_csv) {
      for_each_csv_record(file_.text(), file_.name(), add);
    } else {
      for_each_json_record(file_.text(), file_.name(), 1, add);
    }
    if (too_long_ == 0) return;
    notices.push_back(fmt::format(
        "{}: {} of {} are longer than data.seq_len = {}, and are cut to it{}", file_.name(), with_commas(too_long_),
        counted(rows(), "row"), limits_.seq_len,
        emptied_ > 0 ? fmt::format("; {} of those then have nothing to predict", with_commas(emptied_)) : ""));
  }

  [[nodiscard]] int64_t rows() const override { return std::ssize(places_); }
  [[nodiscard]] bool has_targets() const override { return has_targets_; }
  [[nodiscard]] int64_t tokens() const override { return tokens_; }
  [[nodiscard]] int64_t longest() const override { return longest_; }
  [[nodiscard]] const std::string& name() const override { return file_.name(); }
  [[nodiscard]] bool awaits_masking() const override { return awaits_masking_; }
  [[nodiscard]] bool is_packed() const override { return is_packed_; }
  [[nodiscard]] std::vector<int64_t> class_counts() const override { return class_counts_; }

  [[nodiscard]] Row row(int64_t index) const override {
    const Place& place = places_.at(index);
    if (place.line == 0) return kept_[place.start];
    const std::string line = file_.read(place.start, place.bytes);
    const Record record = parse_record(line, file_.name(), place.line);
    Row row = record.has("input_ids") ? row_of_ids(record, limits_) : Row();
    if (std::ssize(row.tokens) < place.end)
      refuse("{}: has changed during the run; restore it, and launch again", record.place());
    if (place.end > 0) row = part_of(row, place.first, place.end);
    if (record.has("id")) row.id = record.object["id"].dump();
    cut_and_shift(row);
    return row;
  }

 private:
  struct Place {
    int64_t start;  ///< in the file or, with line 0, among the kept rows
    int64_t line;
    int32_t bytes = 0;
    int32_t first = 0, end = 0;  ///< the tokens of one part of the line; an end of 0 for all
  };

  void add_ids(const Record& record, bool keeps_packed_rows) {
    Row row = row_of_ids(record, limits_);
    Place place{record.source.data() - file_.text().data(), record.line, static_cast<int32_t>(record.source.size())};
    if (row.segments.empty() || keeps_packed_rows) {
      is_packed_ = is_packed_ || !row.segments.empty();
      count(row, false);
      places_.push_back(place);
      return;
    }
    for (; place.first < std::ssize(row.tokens); place.first = place.end) {
      place.end = static_cast<int32_t>(std::ranges::upper_bound(row.segments, row.segments[place.first]) -
                                       row.segments.begin());
      Row part = part_of(row, place.first, place.end);
      count(part, false);
      places_.push_back(place);
    }
  }

  void count(Row& row, bool was_cut) {
    was_cut = was_cut || std::ssize(row.tokens) > limits_.seq_len;
    longest_ = std::max({longest_, std::ssize(row.tokens), was_cut ? limits_.seq_len + 1 : 0});
    cut_and_shift(row);
    tokens_ += std::ssize(row.tokens);
    const int32_t none = row.awaits_masking ? kNeverMasked : kNoTarget;
    const bool has_targets = std::ranges::any_of(row.targets, [&](int32_t target) { return target != none; });
    if (limits_.task.kind == TaskKind::kClassification && has_targets) ++class_counts_.at(row.targets.front());
    too_long_ += was_cut ? 1 : 0;
    emptied_ += was_cut && !has_targets ? 1 : 0;
    awaits_masking_ = awaits_masking_ || row.awaits_masking;
    has_targets_ = has_targets_ || has_targets;
  }

  /// As if the line had held only seq_len tokens. A causal model's targets then move back by one.
  void cut_and_shift(Row& row) const {
    for (std::vector<int32_t>* values : {&row.tokens, &row.targets, &row.token_types, &row.segments}) {
      values->resize(std::min<size_t>(values->size(), limits_.seq_len));
      values->shrink_to_fit();
    }
    if (limits_.task.kind != TaskKind::kNextToken || row.targets.empty()) return;
    row.targets.erase(row.targets.begin());
    row.targets.push_back(kNoTarget);
    for (size_t at = 1; at < row.segments.size(); ++at) {
      if (row.segments[at] != row.segments[at - 1]) row.targets[at - 1] = kNoTarget;
    }
  }

  MappedText file_;
  RowLimits limits_;
  std::vector<int64_t> class_counts_;
  std::vector<Place> places_;
  std::vector<Row> kept_;
  int64_t tokens_ = 0, longest_ = 0, too_long_ = 0, emptied_ = 0;
  bool has_targets_ = false, awaits_masking_ = false, is_packed_ = false;
};

}  // namespace

std::unique_ptr<RowSource> read_example_rows(MappedText file, const ExampleOptions& options, const RowLimits& limits,
                                             std::vector<std::string>& notices) {
  return std::make_unique<ExampleRows>(std::move(file), options, limits, notices);
}

}  // namespace weft
