#pragma once

// An image model's rows. They hold their images undecoded.

#include "data/files.hpp"
#include "data/labels.hpp"
#include "data/source.hpp"

namespace weft {

/// For images in folders, that of each one's class; and otherwise as the rows have them.
LabelCensus count_image_labels(const DataFiles& data, const Columns& columns, DataIndex& index);

struct ImageSource {
  std::unique_ptr<RowSource> rows;
  uint64_t checksum;
};

/// The rows of one of the key's paths: those of its files of rows or, if it has none, one for each image. Each image's
/// header is checked.
std::vector<ImageSource> rows_of_images(const DataFiles& data, size_t path, const RowLimits& limits,
                                        std::vector<std::string>& notices);

}  // namespace weft
