// Splits a template into text and the tokens of its tags, and applies the rules on white space.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::jinja {

enum class TokenKind : uint8_t {
  kText,
  kOutputStart,
  kBlockStart,
  kTagEnd,
  kName,
  kString,
  kInteger,
  kReal,
  kSymbol,
  kEnd
};

struct Token {
  TokenKind kind = TokenKind::kEnd;
  int line = 1;
  std::string text;  ///< a string's without quotes and escapes, a number's without underscores
};

/// The last token is kEnd. On a fault, `line` says where.
std::vector<Token> tokens_of(std::string_view source, int& line);

}  // namespace weft::jinja
