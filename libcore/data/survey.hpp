// What must be known of data.train before the model is built.
#pragma once

#include "data/files.hpp"
#include "data/labels.hpp"

namespace weft {

/// Rows of ids count only `with_ids`, since their numbers are meant for a model's config.
LabelCensus count_labels(const DataFiles& data, const Columns& columns, bool with_ids, DataIndex& index);

/// Whether any of a file's first rows of ids packs several.
bool come_packed(const DataFiles& data, DataIndex& index);

/// What the first row that is not multiple choice shows.
struct PairSurvey {
  std::string place = {};  ///< of that row, if it has a chosen and a rejected answer
  std::string other = {};  ///< a key of it that a causal model could learn from instead

  static auto fields(auto& self) { return std::tie(self.place, self.other); }
};

PairSurvey survey_pairs(const DataFiles& data, const Columns& columns, DataIndex& index);

}  // namespace weft
