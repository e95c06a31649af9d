// Pre-tokenizers, which cut text into the words that a model takes one at a time.
#pragma once

#include "tokenizer/part.hpp"

namespace weft {

/// GPT-2's words. Every character is in one.
inline constexpr const char* kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Where a piece of text lies.
struct PieceStart {
  bool is_first = false;   ///< at the very start of the text
  bool continues = false;  ///< at the start of a passage that is the rest of another
};

using PieceSink = std::function<void(std::string_view, PieceStart)>;
using Splitter = std::function<void(std::string_view, PieceStart, const PieceSink&)>;

struct Splitting {
  std::vector<Splitter> steps;
  bool is_byte_level = false;  ///< then the model's tokens spell bytes, and words stay raw
};

Splitting read_splitting(const Part& part);

}  // namespace weft
