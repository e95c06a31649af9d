// A classifier's labels, and the classes that they make.
#pragma once

#include <map>

#include "data/records.hpp"
#include "data/source.hpp"

namespace weft {

/// The key of the record's label; nothing if it has none.
std::optional<std::string> label_key(const Record& record, const Columns& columns);

/// A classifier's target: the class of that name or number, or a regression's score; or kNoTarget for a mark of a row
/// without a label.
int32_t label_of(const Record& record, const RowLimits& limits);

/// Whether a number that is none of these names may stand for a class's place among them.
bool numbers_are_places(const std::vector<std::string>& names);

/// The distinct labels of some rows.
class LabelCensus {
 public:
  void add(const Record& record, const std::string& key);
  /// Also true of rows whose label is empty.
  [[nodiscard]] bool has_labels() const { return !labels_.empty(); }
  [[nodiscard]] bool has_only(const std::vector<std::string>& names) const;

  /// In order of number, or else of the alphabet. Refuses labels that seem not to be one class each, unless `stated`,
  /// which is model.labels, counts them so. `of_model` is how many the model has; 0 if it is no classifier.
  [[nodiscard]] std::vector<std::string> classes(std::optional<int64_t> stated, int64_t of_model) const;

  static auto fields(auto& self) { return std::tie(self.labels_, self.rows_); }

 private:
  /// Without the marks of rows that have no label.
  [[nodiscard]] std::vector<std::string> without_marks(const std::vector<std::string>& all, int64_t of_model) const;
  void check_are_classes(const std::vector<std::string>& names, const std::string& remedy) const;

  std::map<std::string, std::string> labels_;  ///< each with the place of its first row
  int64_t rows_ = 0;
};

/// The label as a whole number, if it is one.
std::optional<int64_t> label_number(const std::string& label);

}  // namespace weft
