// The token files that weft-data tokenize --shard writes, which together hold a corpus once.
#pragma once

#include <span>
#include <vector>

#include "base/file.hpp"

namespace weft {

struct CorpusPart {
  int64_t index = 0, count = 1;
  uint64_t corpus = 0;          ///< the same for all parts of the same inputs
  uint64_t held_out_share = 0;  ///< --eval-fraction, in billionths; 0 without --eval-output
  bool is_held_out = false;     ///< whether it is that output

  [[nodiscard]] std::string description() const;
  bool operator==(const CorpusPart&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.index, self.count, self.corpus, self.held_out_share, self.is_held_out);
  }
};

/// CorpusPart::corpus, from the sizes of all the files and samples of a few, wherever they lie.
uint64_t corpus_identity(const std::vector<Path>& files, const std::string& text_column);

struct PartFile {
  Path path;
  CorpusPart part;
  bool is_named = false;  ///< by its own path, and not by a folder or a glob
};

/// Refuses parts that share documents, and a corpus of data.train with a part that neither key has. One part that is
/// named alone gets a notice instead.
void check_parts(std::span<const PartFile> train, std::span<const PartFile> eval, std::vector<std::string>& notices);

}  // namespace weft
