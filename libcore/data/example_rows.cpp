// Files in which each record is a row.
#include <algorithm>

#include "base/text.hpp"
#include "data/examples.hpp"

namespace weft {
namespace {

/// A row of ids is parsed again when it is wanted, so that a large file stays mapped. One of text is kept as ids.
class ExampleRows final : public RowSource {
 public:
  ExampleRows(MappedText file, bool is_csv, RowLimits limits, std::vector<std::string>& notices)
      : file_(std::move(file)), limits_(std::move(limits)) {
    std::optional<ExampleEncoder> encoder;
    const RecordVisitor add = [&](const Record& record) {
      bool was_cut = false;
      const bool has_ids = !is_csv && record.has("input_ids");
      if (!has_ids && !encoder) encoder.emplace(limits_);
      Row row = has_ids ? row_of_ids(record, limits_) : encoder->row(record, was_cut);
      count(row, was_cut);
      if (record.has("id")) row.id = record.object["id"].dump();
      places_.push_back({has_ids ? start_of(record.line) : kept_.size(), has_ids ? record.line : 0});
      if (!has_ids) kept_.push_back(std::move(row));
      return true;
    };
    if (is_csv) {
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

  [[nodiscard]] Row row(int64_t index) const override {
    const auto [start, line] = places_.at(index);
    if (line == 0) return kept_[start];
    const std::string_view rest = file_.text().substr(start);
    const Record record = parse_record(rest.substr(0, rest.find('\n')), file_.name(), line);
    Row row = row_of_ids(record, limits_);
    if (record.has("id")) row.id = record.object["id"].dump();
    cut_and_shift(row);
    return row;
  }

 private:
  struct Place {
    size_t start;  ///< in the file or, with line 0, among the kept rows
    int64_t line;
  };

  /// For ascending lines.
  size_t start_of(int64_t line) {
    for (; reached_.line < line; ++reached_.line) reached_.start = file_.text().find('\n', reached_.start) + 1;
    return reached_.start;
  }

  void count(Row& row, bool was_cut) {
    was_cut = was_cut || std::ssize(row.tokens) > limits_.seq_len;
    longest_ = std::max({longest_, std::ssize(row.tokens), was_cut ? limits_.seq_len + 1 : 0});
    cut_and_shift(row);
    tokens_ += std::ssize(row.tokens);
    const bool has_targets = (row.awaits_masking && !row.tokens.empty()) ||
                             std::ranges::any_of(row.targets, [](int32_t target) { return target != kNoTarget; });
    too_long_ += was_cut ? 1 : 0;
    emptied_ += was_cut && !has_targets ? 1 : 0;
    awaits_masking_ = awaits_masking_ || row.awaits_masking;
    has_targets_ = has_targets_ || has_targets;
  }

  /// As if the line had held only seq_len tokens. A causal model's targets then move back by one.
  void cut_and_shift(Row& row) const {
    for (std::vector<int32_t>* values : {&row.tokens, &row.targets, &row.token_types}) {
      values->resize(std::min<size_t>(values->size(), limits_.seq_len));
      values->shrink_to_fit();
    }
    if (limits_.task.kind != TaskKind::kNextToken || row.targets.empty()) return;
    row.targets.erase(row.targets.begin());
    row.targets.push_back(kNoTarget);
  }

  MappedText file_;
  RowLimits limits_;
  std::vector<Place> places_;
  std::vector<Row> kept_;
  Place reached_{0, 1};
  int64_t tokens_ = 0, longest_ = 0, too_long_ = 0, emptied_ = 0;
  bool has_targets_ = false;
  bool awaits_masking_ = false;
};

}  // namespace

std::unique_ptr<RowSource> read_example_rows(MappedText file, bool is_csv, const RowLimits& limits,
                                             std::vector<std::string>& notices) {
  return std::make_unique<ExampleRows>(std::move(file), is_csv, limits, notices);
}

}  // namespace weft
