// Shows a row as the model sees it.
#pragma once

#include "objective/row.hpp"
#include "tokenizer/template/template.hpp"
#include "tokenizer/tokenizer.hpp"

namespace weft {

struct MarkedText {
  std::string text;
  std::vector<Stretch> targets;  ///< in order, and of whole characters
};

/// `is_target` is by token. Without a tokenizer they are bytes.
MarkedText decode_marked(const Ids& tokens, const std::vector<bool>& is_target, const Tokenizer* tokenizer);

/// With the targets in colour, or else in double brackets, and no control characters but line breaks and tabs. The
/// middle of a text of over `most_bytes` is left out.
std::string for_display(const MarkedText& marked, bool in_colour, size_t most_bytes = SIZE_MAX);

}  // namespace weft
