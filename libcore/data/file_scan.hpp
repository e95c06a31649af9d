// What kind of data one file holds, from its start.
#pragma once

#include "data/inputs.hpp"
#include "data/source.hpp"
#include "data/token_file.hpp"

namespace weft {

/// The keys of a file's first row of text.
struct RowFields {
  std::string place;
  std::vector<std::string> keys;

  static auto fields(auto& self) { return std::tie(self.place, self.keys); }
};

/// A token file of any kind. For another program's, `header` has only its layout.
struct ArrayScan {
  TokenFile header;
  bool is_own = false;
  FileSample sample = {};
  uint64_t checksum = 0;

  static auto fields(auto& self) { return std::tie(self.header, self.is_own, self.sample, self.checksum); }
};

/// Nothing for a file of text. `check_header` sees weft's own before a sample of their ids is checked.
std::optional<ArrayScan> scan_array(const Path& path, const std::string& key, const RowLimits& limits,
                                    const std::function<void(const TokenFile&)>& check_header);

/// What a text file's first row shows.
struct TextStart {
  RowFormat format = RowFormat::kText;
  bool has_documents = false, has_ids = false;
  std::optional<RowFields> first_fields = {};

  static auto fields(auto& self) { return std::tie(self.format, self.has_documents, self.has_ids, self.first_fields); }
};

TextStart scan_start(const Path& path, const std::string& key, const RowLimits& limits);

struct TextScan {
  StoredText stored;
  uint64_t checksum = 0;
  std::optional<RowFields> first_fields = {};  ///< of a table

  static auto fields(auto& self) { return std::tie(self.stored, self.checksum, self.first_fields); }
};

TextScan scan_text(const MappedText& file, RowFormat format, const RowLimits& limits);

}  // namespace weft
