// What must be known of data.train before the model is built.
#pragma once

#include "data/files.hpp"
#include "data/labels.hpp"

namespace weft {

/// Rows of ids count only `with_ids`, since their numbers are meant for a model's config.
LabelCensus count_labels(const DataFiles& data, const Columns& columns, bool with_ids, DataIndex& index);

/// Whether any of a file's first rows of ids packs several.
bool come_packed(const DataFiles& data, DataIndex& index);

}  // namespace weft
