// Turns text of any size into ids, on several threads and in bounded memory.
#pragma once

#include <functional>

#include "data/records.hpp"
#include "data/source.hpp"
#include "tokenizer/model_tokenizer.hpp"

namespace weft {

struct DocumentOptions {
  int threads = 1;
  std::string text_column = "text";
  /// Of JSON Lines, it takes only every `shards`th block of lines, and of text files every `shards`th, from `shard` on.
  int64_t shard = 0, shards = 1;
  /// Told how many bytes of the files have been read.
  std::function<void(int64_t)> progress = {};
  /// May refuse a row of JSON Lines. Any thread calls it.
  std::function<void(const Record&)> check = {};
  /// With these, a row that is no document is encoded as a job would, and keeps its targets. They must outlive the
  /// call.
  const RowLimits* rows = nullptr;
};

/// Some of a document. The last has the end-of-text token.
struct Passage {
  std::span<const int32_t> ids;
  bool ends_document;
  int64_t file_bytes;                     ///< of its text file, as that is stored; 0 for a row of JSON Lines
  std::span<const uint8_t> targets = {};  ///< of a row that is no document: a flag for each id
};

struct TokenizingFindings {
  bool has_chats = false;
  std::string unwritten = {};  ///< as ExampleEncoder has it
};

/// A text file is one document, and so is each row of JSON Lines. Empty ones are left out. The sink gets them in order,
/// on the calling thread. "-" is JSON Lines on standard input.
TokenizingFindings tokenize_documents(const std::vector<Path>& files, const ModelTokenizer& tokenizer,
                                      const DocumentOptions& options, const std::function<void(const Passage&)>& sink);

}  // namespace weft
