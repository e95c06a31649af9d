#include "tokenizer/template/lexer.hpp"

#include <unicode/uchar.h>

#include <algorithm>
#include <charconv>

#include "base/text.hpp"
#include "tokenizer/template/characters.hpp"

namespace weft::jinja {
namespace {

constexpr std::string_view kDecimalDigits = "0123456789";

/// Every line end becomes LF, and one at the end is dropped.
std::string with_plain_line_ends(std::string_view source) {
  std::string text;
  for (size_t at = 0; at < source.size(); ++at) {
    text += source[at] == '\r' ? '\n' : source[at];
    if (source.substr(at).starts_with("\r\n")) ++at;
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

/// `at` is after the backslash, and moves past the escape.
void append_unescaped(std::string& text, std::string_view literal, size_t& at) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv", kMeanings = "\\'\"\a\b\f\n\r\t\v";
  const size_t first = at;
  const int32_t code = read_character(literal, at);
  const char letter = literal[first];
  if (code >= 0x80) {
    text += escape_of(code);  // Jinja escapes the character first, and the two backslashes make one
  } else if (const size_t found = kLetters.find(letter); found != kNowhere) {
    text += kMeanings[found];
  } else if (const bool is_octal = letter >= '0' && letter <= '7';
             is_octal || letter == 'x' || letter == 'u' || letter == 'U') {
    const size_t count = is_octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    const std::string_view digits = literal.substr(is_octal ? first : at, count);
    uint32_t value = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), value, is_octal ? 8 : 16).ptr;
    if (!is_octal && std::cmp_less(end - digits.data(), count))
      fault("\\{} needs {} hex digits; add them", letter, count);
    append_character(text, value);
    at = end - literal.data();
  } else if (letter == 'N') {
    fault("weft does not know characters by name; write the character itself");
  } else if (letter != '\n') {
    text += {'\\', letter};
  }
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> tokens() && {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kNowhere && rest_.substr(tag + 1, 1).find_first_of("{%#") == kNowhere)
        tag = rest_.find('{', tag + 1);
      if (tag == kNowhere) {
        add(TokenKind::kText, take(rest_.size()));
        break;
      }
      const char opener = rest_[tag + 1];
      read_text_and_opener(tag);
      if (opener == '#') {
        skip_comment();
      } else if (const size_t end = opener == '%' ? end_of_word(rest_, "raw", false) : 0; end > 0) {
        skip_closer(end, false);
        read_raw();
      } else {
        read_tag(opener == '%');
      }
    }
    add(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void add(TokenKind kind, std::string_view text) { tokens_.push_back({kind, line_, std::string(text)}); }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(count);
    return taken;
  }
  void skip_space() { take(rest_.size() - without_leading_space(rest_).size()); }

  static size_t sign_length(std::string_view text) { return text.starts_with('-') || text.starts_with('+') ? 1 : 0; }

  void read_text_and_opener(size_t tag) {
    std::string_view text = rest_.substr(0, tag);
    const std::string_view after = rest_.substr(tag + 2);
    if (after.starts_with('-')) {
      text = without_trailing_space(text);
    } else if (!after.starts_with('+') && rest_[tag + 1] != '{') {
      const size_t last_line = text.rfind('\n') + 1, offset = source_.size() - rest_.size();
      const bool starts_line = last_line > 0 || offset == 0 || source_[offset - 1] == '\n';
      if (starts_line && without_leading_space(text.substr(last_line)).empty()) text = text.substr(0, last_line);
    }
    if (!text.empty()) add(TokenKind::kText, text);
    take(tag + 2 + sign_length(after));
  }

  /// Moves to `end`, the end of a tag, and past the white space that the tag trims.
  void skip_closer(size_t end, bool trims_line_end) {
    const std::string_view taken = take(end);
    const char sign = end > 2 ? taken[end - 3] : ' ';
    if (sign == '-') skip_space();
    if (sign != '-' && sign != '+' && trims_line_end && rest_.starts_with('\n')) take(1);
  }

  static size_t closer_length(std::string_view text, std::string_view closer, bool takes_plus) {
    const size_t sign = text.starts_with('-') || (takes_plus && text.starts_with('+')) ? 1 : 0;
    return text.substr(sign).starts_with(closer) ? sign + 2 : 0;
  }

  /// The end of a block tag that holds only `word`, or 0.
  static size_t end_of_word(std::string_view text, std::string_view word, bool takes_plus) {
    std::string_view rest = without_leading_space(text);
    if (!rest.starts_with(word)) return 0;
    rest = without_leading_space(rest.substr(word.size()));
    const size_t closer = closer_length(rest, "%}", takes_plus);
    return closer == 0 ? 0 : text.size() - rest.size() + closer;
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere && !rest_.empty()) fault("a comment is not closed; end it with #}}");
    if (end != kNowhere) skip_closer(end + 2, true);
  }

  void read_raw() {
    for (size_t tag = rest_.find("{%"); tag != kNowhere; tag = rest_.find("{%", tag + 2)) {
      const std::string_view after = rest_.substr(tag + 2);
      if (const size_t end = end_of_word(after.substr(sign_length(after)), "endraw", true); end > 0) {
        read_text_and_opener(tag);
        return skip_closer(end, true);
      }
    }
    if (!rest_.empty()) fault("a raw block is not closed; add {{% endraw %}}");
  }

  void read_tag(bool is_block) {
    add(is_block ? TokenKind::kBlockStart : TokenKind::kOutputStart, "");
    const std::string_view closer = is_block ? "%}" : "}}";
    const int first_line = line_;
    int open_brackets = 0;
    for (skip_space(); !rest_.empty(); skip_space()) {
      if (const size_t end = open_brackets > 0 ? 0 : closer_length(rest_, closer, is_block); end > 0) {
        add(TokenKind::kTagEnd, closer);
        return skip_closer(end, is_block);
      }
      if (rest_.starts_with('"') || rest_.starts_with('\'')) {
        read_string();
      } else if (is_at(0, kDecimalDigits)) {
        read_number();
      } else if (!read_name()) {
        open_brackets += is_at(0, "([{") ? 1 : is_at(0, ")]}") ? -1 : 0;
        read_symbol();
      }
    }
    line_ = first_line;
    fault("a tag is not closed; close its brackets and end it with {}", closer);
  }

  [[nodiscard]] bool is_at(size_t at, std::string_view letters) const {
    return at < rest_.size() && letters.find(rest_[at]) != kNowhere;
  }

  void read_string() {
    std::string text;
    size_t at = 1;
    while (at < rest_.size() && rest_[at] != rest_.front()) {
      const char byte = rest_[at++];
      if (byte == '\\' && at < rest_.size()) {
        append_unescaped(text, rest_, at);
      } else {
        text += byte;
      }
    }
    if (at == rest_.size()) fault("a string is not closed; end it with {}", rest_.front());
    add(TokenKind::kString, text);
    take(at + 1);
  }

  [[nodiscard]] size_t end_of_digits(size_t at, std::string_view digits = kDecimalDigits) const {
    while (is_at(at, digits) || (is_at(at, "_") && is_at(at + 1, digits))) ++at;
    return at;
  }

  void read_number() {
    constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";
    const bool has_radix = is_at(0, "0") && is_at(1, "xXoObB") && end_of_digits(2, kHexDigits) > 2;
    const size_t whole = has_radix ? end_of_digits(2, kHexDigits) : end_of_digits(0);
    size_t end = whole;
    // In `rows.0.1` there is no float.
    if (!has_radix && source_[source_.size() - rest_.size() - 1] != '.') {
      if (is_at(end, ".") && is_at(end + 1, kDecimalDigits)) end = end_of_digits(end + 1);
      const size_t exponent = end + (is_at(end + 1, "+-") ? 2 : 1);
      if (is_at(end, "eE") && is_at(exponent, kDecimalDigits)) end = end_of_digits(exponent);
    }
    add(end > whole ? TokenKind::kReal : TokenKind::kInteger, take(end));
    std::erase(tokens_.back().text, '_');
  }

  bool read_name() {
    size_t end = 0;
    for (size_t at = 0; at < rest_.size(); end = at) {
      const int32_t code = read_character(rest_, at);
      if (code != '_' && u_hasBinaryProperty(code, end > 0 ? UCHAR_XID_CONTINUE : UCHAR_XID_START) == 0) {
        break;
      }
    }
    if (end > 0) add(TokenKind::kName, take(end));
    return end > 0;
  }

  void read_symbol() {
    if (!is_at(0, "+-*/%~[](){}=<>.:|,") && !rest_.starts_with("!=")) {
      fault("'{}' has no meaning in a tag; remove it", excerpt(rest_.substr(0, next_character(rest_, 0))));
    }
    const bool is_pair = rest_.starts_with("//") || rest_.starts_with("**") || (is_at(0, "=!<>") && is_at(1, "="));
    add(TokenKind::kSymbol, take(is_pair ? 2 : 1));
  }

  std::string_view source_, rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokens_of(std::string_view source, int& line) {
  return Lexer(with_plain_line_ends(source), line).tokens();
}

}  // namespace weft::jinja
