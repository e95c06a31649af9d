// The rules that each of Transformers' tokenizer classes puts in the place of tokenizer.json's.
#pragma once

#include <map>

#include "tokenizer/part.hpp"

namespace weft {

enum class VocabularyKind : uint8_t { kOther, kWordPiece, kByteLevel, kSpaceMarks, kUnigram };

VocabularyKind vocabulary_kind(const nlohmann::json& tokenizer);

struct TokenizerClass {
  std::vector<std::string> names;  ///< without "Fast"
  VocabularyKind kind;
  std::map<std::string, std::string> special_tokens;  ///< by their keys, where no file names others
  /// The tokenizer has its added tokens by then, and the settings name each special token as text.
  void (*rebuild)(nlohmann::json& tokenizer, const Part& settings);
  bool has_sentinels = false;  ///< as many as extra_ids says
};

const std::vector<TokenizerClass>& tokenizer_classes();

}  // namespace weft
