// weft's own token files, which docs/data.md specifies.
#pragma once

#include "data/parts.hpp"
#include "data/token_array.hpp"
#include "tokenizer/model_tokenizer.hpp"

namespace weft {

/// What one says of itself.
struct TokenFile {
  TokenLayout layout;
  uint64_t fingerprint = 0;  ///< of its tokenizer
  uint64_t checksum = 0;     ///< the sum of fold(id, place)
  std::string tokenizer_name = {};
  int32_t end_of_text = 0;
  std::optional<CorpusPart> part = {};

  static auto fields(auto& self) {
    return std::tie(self.layout, self.fingerprint, self.checksum, self.tokenizer_name, self.end_of_text, self.part);
  }

  /// Nothing if the file is not HDF5. Refuses one that is damaged, or no token file.
  static std::optional<TokenFile> open(const Path& path);
  /// Its tokenizer.json.
  [[nodiscard]] std::string tokenizer() const;
};

/// The file appears, whole, only when it is finished.
class TokenFileWriter {
 public:
  TokenFileWriter(Path path, const ModelTokenizer& tokenizer);

  void append(std::span<const int32_t> ids);
  void end_document();
  void finish(const std::optional<CorpusPart>& part = {});

  [[nodiscard]] int64_t tokens() const { return tokens_; }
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
  Spool ids_, ends_;
  int64_t tokens_ = 0, documents_ = 0, last_end_ = 0;
  uint64_t checksum_ = 0;
};

}  // namespace weft
