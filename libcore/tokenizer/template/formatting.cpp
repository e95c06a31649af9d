// Python's % and str.format.
#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "tokenizer/template/builtins.hpp"
#include "tokenizer/template/characters.hpp"

namespace weft::jinja {
namespace {

constexpr int64_t kMostDecimals = 500;

struct FieldFormat {
  std::string_view fill = " ";
  char side = 0, sign = '-', grouping = 0, type = 0;
  bool is_alternate = false;
  int64_t width = 0, precision = -1, least_digits = 0;
};

[[noreturn]] void bad_format(std::string_view format) {
  fault("the format '{}' is malformed, unknown or unfit for its arguments; correct it", excerpt(format));
}

bool is_among(char letter, std::string_view letters) { return letters.find(letter) != kNowhere; }

/// Takes the first byte if it is one of `letters`.
char take_among(std::string_view& text, std::string_view letters) {
  if (text.empty() || !is_among(text.front(), letters)) return 0;
  return std::exchange(text, text.substr(1)).front();
}

int64_t take_count(std::string_view& text) {
  int64_t count = 0;
  while (const char digit = take_among(text, "0123456789")) {
    count = 10 * count + (digit - '0');
    check_string_size(count);
  }
  return count;
}

std::string digits_of_real(double size, const FieldFormat& format) {
  if (format.precision > kMostDecimals) fault("a format has over {} decimals; ask for fewer", kMostDecimals);
  const int precision = format.precision < 0 ? 6 : static_cast<int>(format.precision);
  if (format.type == 0 && format.precision < 0) return repr_of_real(size);
  if (format.type == '%') return fmt::format("{:.{}f}%", 100 * size, precision);
  if (is_among(format.type, "fF")) return fmt::format("{:.{}f}", size, precision);
  if (is_among(format.type, "eE")) return fmt::format("{:.{}e}", size, precision);
  std::string digits = fmt::format("{:.{}g}", size, std::max(precision, 1));
  if (format.type != 0 || digits.find_first_of(".en") != kNowhere) return digits;
  if (std::ssize(digits) < precision) return digits + ".0";
  // With no type, Python writes an exponent where ".0" would exceed the precision.
  std::string rest = digits.substr(1);
  rest.erase(rest.find_last_not_of('0') + 1);
  return fmt::format("{}{}{}e+{:02}", digits.front(), rest.empty() ? "" : ".", rest, digits.size() - 1);
}

void append_aligned(Run& run, std::string& text, std::string_view sign, std::string_view body,
                    const FieldFormat& format, char usual_side) {
  const char side = format.side != 0 ? format.side : usual_side;
  const int64_t room = std::max<int64_t>(0, format.width - static_cast<int64_t>(sign.size() + count_characters(body)));
  const int64_t before = side == '<' ? 0 : side == '^' ? room / 2 : room;
  if (side == '=') text += sign;
  append_repeated(run, text, format.fill, before);
  if (side != '=') text += sign;
  append(run, text, body);
  append_repeated(run, text, format.fill, room - before);
}

void append_number(Run& run, std::string& text, const Value& number, const FieldFormat& format) {
  const double real = number.as_real();
  std::string sign = std::signbit(real) && !std::isnan(real) ? "-" : format.sign == '-' ? "" : std::string{format.sign};
  std::string digits;
  const bool has_radix = is_among(format.type, "xXob");
  if (has_radix || format.type == 'd' || (format.type == 0 && number.is_whole())) {
    if (!number.is_whole()) number.unfit("an integer");
    const auto size = static_cast<uint64_t>(std::abs(number.as_exact()));
    digits = fmt::format(fmt::runtime(has_radix ? std::string{'{', ':', format.type, '}'} : "{}"), size);
    digits.insert(0, std::max<int64_t>(0, format.least_digits - std::ssize(digits)), '0');
    if (has_radix && format.is_alternate) sign += {'0', format.type};
  } else {
    if (format.is_alternate) fault("weft has no '#' in the format of a float; leave it out");
    digits = digits_of_real(std::abs(real), format);
    if (is_among(format.type, "EFG")) digits = in_case(run, digits, Case::kUpper);
  }
  run.spend(16 + digits.size());
  if (format.grouping != 0) {
    if (format.side == '=' && format.fill == "0") fault("weft does not group padding zeros; pad with spaces");
    const size_t group = has_radix ? 4 : 3;
    size_t end = has_radix ? digits.size() : std::min(digits.find_first_not_of("0123456789"), digits.size());
    for (; end > group; end -= group) digits.insert(end - group, 1, format.grouping);
  }
  append_aligned(run, text, sign, digits, format, '>');
}

void append_cut(Run& run, std::string& text, std::string_view string, const FieldFormat& format, char usual_side) {
  if (format.precision >= 0) string = string.substr(0, offset_of_character(run, string, format.precision));
  append_aligned(run, text, "", string, format, usual_side);
}

/// `conversion` is 's' or 'r'.
Value converted(Run& run, const Value& value, char conversion) {
  if (conversion == 's') return str_of(run, value);
  std::string text;
  append_repr(run, text, value);
  return Value::string(run, std::move(text));
}

void append_percent_field(Run& run, std::string& text, const Value& value, FieldFormat format, bool escapes) {
  if (is_among(format.type, "src")) {
    Value string = value;
    if (format.type != 'c') {
      string = converted(run, value, format.type);
    } else if (value.is_whole()) {
      std::string character;
      append_character(character, value.as_integer());
      string = Value::string(run, std::move(character));
    }
    if (format.type == 'c' && length_of(run, string) != 1) string.unfit("one character");
    if (escapes) string = escaped(run, string);
    format.fill = " ";
    return append_cut(run, text, string.as_text(), format, '>');
  }
  if (is_among(format.type, "iu")) format.type = 'd';
  format.least_digits = format.precision;
  const bool truncates = format.type == 'd' && value.is(Kind::kReal);
  append_number(run, text, truncates ? Value::integer(truncated(value.as_real())) : value, format);
}

void append_brace_field(Run& run, std::string& text, const Value& value, std::string_view specification) {
  if (specification.empty()) return append_str(run, text, value);
  std::string_view rest = specification;
  FieldFormat format;
  const size_t second = next_character(rest, 0);
  const bool has_fill = second < rest.size() && is_among(rest[second], "<>^=");
  if (has_fill) format.fill = std::exchange(rest, rest.substr(second)).substr(0, second);
  format.side = take_among(rest, "<>^=");
  if (const char sign = take_among(rest, "+- ")) format.sign = sign;
  format.is_alternate = take_among(rest, "#") != 0;
  if (!has_fill && take_among(rest, "0") != 0) {
    format.fill = "0";
    if (format.side == 0 && value.is_number()) format.side = '=';
  }
  format.width = take_count(rest);
  format.grouping = take_among(rest, ",_");
  if (take_among(rest, ".") != 0) format.precision = take_count(rest);
  format.type = take_among(rest, value.is_number() ? "dxXobeEfFgG%" : "s");
  const bool is_integer = value.is_whole() && (format.type == 0 || is_among(format.type, "dxXob"));
  const bool needs_number = format.grouping != 0 || format.sign != '-' || format.is_alternate || format.side == '=';
  if (!rest.empty() || (is_integer && format.precision >= 0) || (needs_number && !value.is_number()))
    bad_format(specification);
  if (value.is_number()) return append_number(run, text, value, format);
  append_cut(run, text, value.as_text(), format, '<');
}

class BraceFormatter {
 public:
  BraceFormatter(Run& run, const Arguments& arguments, bool escapes)
      : run_(run), arguments_(arguments), escapes_(escapes) {}

  std::string format(std::string_view pattern, bool is_nested) {
    run_.spend(pattern.size());
    std::string text;
    for (size_t at = 0; at < pattern.size(); ++at) {
      const char byte = pattern[at];
      if (!is_among(byte, "{}") || (at + 1 < pattern.size() && pattern[at + 1] == byte)) {
        text += byte;
        if (is_among(byte, "{}")) ++at;
        continue;
      }
      const size_t first = at + 1;
      for (int open = 1; open > 0;) {
        ++at;
        if (byte == '}' || at == pattern.size() || (is_nested && pattern[at] == '{')) bad_format(pattern);
        open += pattern[at] == '{' ? 1 : pattern[at] == '}' ? -1 : 0;
      }
      std::string_view field = pattern.substr(first, at - first);
      Value value = take_value(field);
      const char conversion = take_among(field, "!") != 0 ? take_among(field, "sr") : '\0';
      if (conversion != 0) value = converted(run_, value, conversion);
      if (!field.empty() && take_among(field, ":") == 0) bad_format(pattern);
      if (escapes_ && !value.is_number()) value = escaped(run_, value);
      append_brace_field(run_, text, value, format(field, true));
    }
    return text;
  }

 private:
  static std::string_view take_until(std::string_view& text, std::string_view stops) {
    const std::string_view taken = text.substr(0, text.find_first_of(stops));
    text.remove_prefix(taken.size());
    return taken;
  }
  static bool is_count(std::string_view word) { return word.find_first_not_of("0123456789") == kNowhere; }

  Value take_value(std::string_view& field) {
    const std::string_view whole = field;
    std::string_view name = take_until(field, ".[!:");
    const bool is_positional = is_count(name);
    const std::span<const Value> values = is_positional ? arguments_.positional() : arguments_.named();
    run_.spend(arguments_.names.size());
    const size_t index = name.empty()    ? next_++
                         : is_positional ? take_count(name)
                                         : std::ranges::find(arguments_.names, name) - arguments_.names.begin();
    if (index >= values.size()) bad_format(whole);
    Value value = values[index];
    while (const char opener = take_among(field, ".[")) {
      name = take_until(field, opener == '.' ? ".[!:" : "]");
      if (name.empty() || (opener == '[' && take_among(field, "]") == 0)) bad_format(whole);
      value = opener == '.'
                  ? attribute_of(run_, value, name, Methods(name))
                  : subscript(run_, value, is_count(name) ? Value::integer(take_count(name)) : Value::view(name));
    }
    return value;
  }

  Run& run_;
  const Arguments& arguments_;
  bool escapes_;
  size_t next_ = 0;
};

}  // namespace

Value percent_formatted(Run& run, const Value& format, const Value& arguments) {
  const std::string_view pattern = format.as_text();
  const bool is_tuple = arguments.is(Kind::kTuple);
  const size_t count = is_tuple ? arguments.size() : 1;
  size_t used = 0;
  const auto next = [&] {
    if (used >= count) bad_format(pattern);
    return is_tuple ? arguments.item(used++) : (++used, arguments);
  };
  run.spend(pattern.size());
  std::string text;
  for (std::string_view rest = pattern; !rest.empty();) {
    if (take_among(rest, "%") == 0 || rest.starts_with('%')) {
      text += std::exchange(rest, rest.substr(1)).front();
      continue;
    }
    std::optional<Value> named;
    if (take_among(rest, "(") != 0) {
      const size_t end = rest.find(')');
      if (end == kNowhere || !arguments.is(Kind::kDict)) bad_format(pattern);
      const size_t found = arguments.find_text(run, rest.substr(0, end));
      if (found == arguments.size()) bad_format(pattern);
      named = arguments.entry(found);
      rest.remove_prefix(end + 1);
    }
    FieldFormat field;
    while (const char flag = take_among(rest, "-+ #0")) {
      if (flag == '-' || (flag == '0' && field.side == 0)) field.side = flag == '-' ? '<' : '=';
      if (flag == '+' || (flag == ' ' && field.sign != '+')) field.sign = flag;
      field.is_alternate |= flag == '#';
    }
    const auto take_size = [&] {
      if (take_among(rest, "*") == 0) return take_count(rest);
      const int64_t size = next().as_integer();
      if (size < 0) bad_format(pattern);
      check_string_size(size);
      return size;
    };
    field.width = take_size();
    if (take_among(rest, ".") != 0) field.precision = take_size();
    if (field.side == '=') field.fill = "0";
    field.type = take_among(rest, "srcdiuxXoeEfFgG");
    if (field.type == 0) bad_format(pattern);
    append_percent_field(run, text, named ? *named : next(), field, format.is_markup());
  }
  // Python lets whatever has subscripts go unused.
  const bool may_be_unused = arguments.is(Kind::kDict) || arguments.is(Kind::kList) || arguments.is(Kind::kRange) ||
                             arguments.is(Kind::kUndefined);
  if (used < count && !may_be_unused) bad_format(pattern);
  return Value::string(run, std::move(text)).with_markup(format.is_markup());
}

Value brace_formatted(Run& run, const Value& self, const Arguments& arguments) {
  return Value::string(run, BraceFormatter(run, arguments, self.is_markup()).format(self.as_text(), false))
      .with_markup(self.is_markup());
}

}  // namespace weft::jinja
