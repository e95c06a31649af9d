// weft's own token files, which docs/data.md specifies.
#pragma once

#include "data/parts.hpp"
#include "data/token_array.hpp"
#include "tokenizer/chat.hpp"
#include "tokenizer/model_tokenizer.hpp"

namespace weft {

/// Of a file whose documents are rows with targets of their own.
struct ExampleLayout {
  int64_t targets_offset = 0;      ///< of a byte for each token
  uint64_t checksum = 0;           ///< of the targets and the rows' ends
  uint64_t template_checksum = 0;  ///< 0 if no row was a chat
  int64_t targets = 0;
  std::vector<int64_t> lengths = {}, counts = {};  ///< each length that occurs, ascending, and its number of rows

  static auto fields(auto& self) {
    return std::tie(self.targets_offset, self.checksum, self.template_checksum, self.targets, self.lengths,
                    self.counts);
  }
};

/// What one says of itself.
struct TokenFile {
  TokenLayout layout;
  uint64_t fingerprint = 0;  ///< of its tokenizer
  uint64_t checksum = 0;     ///< the sum of fold(id, place)
  std::string tokenizer_name = {};
  int32_t end_of_text = 0;
  std::optional<CorpusPart> part = {};
  std::optional<ExampleLayout> examples = {};

  static auto fields(auto& self) {
    return std::tie(self.layout, self.fingerprint, self.checksum, self.tokenizer_name, self.end_of_text, self.part,
                    self.examples);
  }

  /// Nothing if the file is not HDF5. Refuses one that is damaged, or no token file.
  static std::optional<TokenFile> open(const Path& path);
  /// Its tokenizer.json.
  [[nodiscard]] std::string tokenizer() const;
  /// That, and the files of its chat template.
  [[nodiscard]] CompanionFiles tokenizer_files() const;
};

/// The file appears, whole, only when it is finished.
class TokenFileWriter {
 public:
  TokenFileWriter(Path path, const ModelTokenizer& tokenizer);

  /// `targets` has a flag for each id of a row, and is empty for a document. A file holds one kind or the other.
  void append(std::span<const int32_t> ids, std::span<const uint8_t> targets = {});
  void end_document();
  /// `chat` is the format of its chats, if it has any.
  void finish(const std::optional<CorpusPart>& part = {}, const ChatFormat* chat = nullptr);

  [[nodiscard]] int64_t tokens() const { return tokens_; }
  [[nodiscard]] bool has_rows() const { return !lengths_.empty(); }
  [[nodiscard]] int64_t targets() const { return targets_; }
  [[nodiscard]] int64_t documents() const { return documents_; }

 private:
  /// Numbers whose count is not yet known, in a file that has no name.
  struct Spool {
    File file;
    std::string buffer = {};

    void add(uint64_t number, size_t width);
    void move_to(const File& out, int64_t offset);
  };

  Path path_;
  const ModelTokenizer& tokenizer_;
  size_t width_;
  Spool ids_, ends_, flags_;
  std::map<int64_t, int64_t> lengths_;
  int64_t tokens_ = 0, documents_ = 0, last_end_ = 0, targets_ = 0;
  uint64_t checksum_ = 0, rows_checksum_ = 0;
};

}  // namespace weft
