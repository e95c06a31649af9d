// Python's str and repr.
#include <cmath>

#include "tokenizer/template/characters.hpp"
#include "tokenizer/template/loop.hpp"

namespace weft::jinja {
namespace {

void append_quoted(Run& run, std::string& text, std::string_view string) {
  run.spend(string.size());
  const char quote = string.find('\'') != kNowhere && string.find('"') == kNowhere ? '"' : '\'';
  text += quote;
  for (size_t at = 0; at < string.size();) {
    const size_t first = at;
    const int32_t code = read_character(string, at);
    if (code == quote || code == '\\') text += '\\';
    if (is_printable(code)) {
      text += string.substr(first, at - first);
    } else {
      text += code == '\n' ? "\\n" : code == '\r' ? "\\r" : code == '\t' ? "\\t" : escape_of(code);
    }
    check_string_size(text.size());
  }
  text += quote;
}

void append_contents(Run& run, std::string& text, const Value& value, std::string_view open, std::string_view close) {
  const Level level = run.inside_value();
  text += open;
  for (size_t at = 0; at < value.size(); ++at) {
    if (at > 0) text += ", ";
    if (value.is(Kind::kDict)) {
      append_repr(run, text, value.key(at));
      text += ": ";
    }
    append_repr(run, text, value.is(Kind::kDict) ? value.entry(at) : value.item(at));
  }
  append(run, text, close);
}

}  // namespace

// fmt and Python agree on the shortest digits and on when to write an exponent.
std::string repr_of_real(double number) {
  if (std::isnan(number)) return "nan";
  std::string text = fmt::format("{}", number);
  if (text.find_first_of(".en") == kNowhere) text += ".0";
  return text;
}

void append_repr(Run& run, std::string& text, const Value& value) {
  run.spend(4);
  switch (value.kind()) {
    case Kind::kUndefined: return append(run, text, "Undefined");
    case Kind::kNone: return append(run, text, "None");
    case Kind::kBoolean: return append(run, text, value.truth() ? "True" : "False");
    case Kind::kInteger:
      return append(run, text,
                    value.is_huge() ? std::to_string(static_cast<uint64_t>(value.as_exact()))
                                    : std::to_string(value.as_integer()));
    case Kind::kReal: return append(run, text, repr_of_real(value.as_real()));
    case Kind::kString:
      text += value.is_markup() ? "Markup(" : "";
      append_quoted(run, text, value.as_text());
      return append(run, text, value.is_markup() ? ")" : "");
    case Kind::kList: return append_contents(run, text, value, "[", "]");
    case Kind::kTuple: return append_contents(run, text, value, "(", value.size() == 1 ? ",)" : ")");
    case Kind::kDict: return append_contents(run, text, value, "{", "}");
    case Kind::kKeys:
    case Kind::kValues:
    case Kind::kItems: return append_contents(run, text.append(value.type_name()), value, "([", "])");
    case Kind::kRange: {
      const Range& range = *value.target<Range>();
      const std::string step = range.step == 1 ? "" : fmt::format(", {}", range.step);
      return append(run, text, fmt::format("range({}, {}{})", range.start, range.stop, step));
    }
    case Kind::kNamespace:
      return append_contents(run, text, Value::of_items(run, Kind::kDict, value.fields()), "<Namespace {", "}>");
    case Kind::kLoop:
      return append(run, text, fmt::format("<LoopContext {}/{}>", Loop::of(value).index + 1, Loop::of(value).length()));
    default:
      fault("a {} is written, for which Python gives an address; call it, or pass it through `list`",
            value.type_name());
  }
}

void append_str(Run& run, std::string& text, const Value& value) {
  if (value.is(Kind::kString)) return append(run, text, value.as_text());
  if (!value.is(Kind::kUndefined)) append_repr(run, text, value);
}

Value str_of(Run& run, const Value& value) {
  if (value.is(Kind::kString)) return value;
  std::string text;
  append_str(run, text, value);
  return Value::string(run, std::move(text));
}

Value escaped(Run& run, const Value& value) {
  if (value.is_markup()) return value;
  const Value plain = str_of(run, value);
  run.spend(plain.size());
  std::string text;
  for (const char byte : plain.as_text()) {
    switch (byte) {
      case '&': text += "&amp;"; break;
      case '<': text += "&lt;"; break;
      case '>': text += "&gt;"; break;
      case '"': text += "&#34;"; break;
      case '\'': text += "&#39;"; break;
      default: text += byte;
    }
    check_string_size(text.size());
  }
  return Value::string(run, std::move(text)).with_markup(true);
}

}  // namespace weft::jinja
