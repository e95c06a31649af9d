// The splits of a published data set, which its files' and folders' names tell.
#pragma once

#include "base/file.hpp"

namespace weft {

enum class Split : uint8_t { kNone, kTrain, kValidation, kTest };

/// From the path within the data set, such as data/train-00000-of-00002.parquet or validation/a.arrow. A folder that is
/// named only for a split decides; failing that, the last such word does.
Split split_of(const Path& within);

/// By its name.
bool may_hold_rows(const Path& file);

/// Whether the folder came from the hub, or has a data set's card. Its scripts and pictures are then no data.
bool is_downloaded_data_set(const Path& folder);

/// The split that these files should give: to train on, or else to evaluate on. Nothing where they are no data set, as
/// in a corpus of texts of which some happen to be named test.
std::optional<Split> wanted_split(const std::vector<Path>& within, bool is_held_out);

/// Whether the whole name is that of a split.
bool names_split(const Path& name);

}  // namespace weft
