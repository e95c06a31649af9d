// What must be known of data.train before the model is built.
#pragma once

#include "data/labels.hpp"
#include "data/selection.hpp"

namespace weft {

/// Rows of ids count only `with_ids`, since their numbers are meant for a model's config.
LabelCensus count_labels(const std::vector<Path>& paths, const NotData& not_data, const Columns& columns,
                         bool with_ids);

/// Whether any of a file's first rows of ids packs several.
bool come_packed(const std::vector<Path>& paths, const NotData& not_data);

}  // namespace weft
