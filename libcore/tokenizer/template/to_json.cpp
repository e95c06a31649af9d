// Transformers' tojson, which is Python's json.dumps.
#include <cmath>
#include <list>
#include <numeric>

#include "tokenizer/template/builtins.hpp"
#include "tokenizer/template/characters.hpp"

namespace weft::jinja {
namespace {

struct JsonWriter {
  Run& run;
  bool is_ascii = false, sorts_keys = false, is_indented = false;
  std::string indent = {}, comma = ", ", colon = ": ", text = {};

  void write_escape(int32_t code) {
    constexpr std::string_view kShort = "\"\\\n\r\t\b\f", kLetters = "\"\\nrtbf";
    if (const size_t found = code < 0x80 ? kShort.find(static_cast<char>(code)) : kNowhere; found != kNowhere) {
      (text += '\\') += kLetters[found];
    } else if (code > 0xFFFF) {
      write_escape(0xD800 + ((code - 0x10000) >> 10));
      write_escape(0xDC00 + (code & 0x3FF));
    } else {
      text += fmt::format("\\u{:04x}", code);
    }
  }

  void write_string(std::string_view string) {
    run.spend(string.size() / 4);
    text += '"';
    size_t written = 0;
    for (size_t at = 0; at < string.size();) {
      const auto byte = static_cast<unsigned char>(string[at]);
      if (byte >= ' ' && byte != '"' && byte != '\\' && (byte < 0x7F || !is_ascii)) {
        ++at;
        continue;
      }
      append(run, text, string.substr(written, at - written));
      write_escape(read_character(string, at));
      written = at;
    }
    append(run, text, string.substr(written));
    text += '"';
  }

  void write_key(const Value& key) {
    if (key.is(Kind::kString)) return write_string(key.as_text());
    if (!key.is_number() && !key.is(Kind::kNone)) key.unfit("a key that JSON can hold");
    text += '"';
    write(key, 0);
    text += '"';
  }

  void break_line(int depth) {
    if (!is_indented) return;
    text += '\n';
    append_repeated(run, text, indent, depth);
  }

  void write_container(const Value& value, int depth) {
    const Level level = run.inside_value();
    const bool is_dict = value.is(Kind::kDict);
    std::list<size_t> sorted(is_dict && sorts_keys ? value.size() : 0);
    std::iota(sorted.begin(), sorted.end(), 0);
    sorted.sort([&](size_t left, size_t right) { return std::is_lt(order(run, value.key(left), value.key(right))); });
    text += is_dict ? '{' : '[';
    for (size_t count = 0; count < value.size(); ++count) {
      const size_t at = sorted.empty() ? count : sorted.front();
      if (!sorted.empty()) sorted.pop_front();
      if (count > 0) append(run, text, comma);
      break_line(depth + 1);
      if (is_dict) {
        write_key(value.key(at));
        append(run, text, colon);
      }
      write(is_dict ? value.entry(at) : value.item(at), depth + 1);
    }
    if (value.size() > 0) break_line(depth);
    text += is_dict ? '}' : ']';
  }

  void write(const Value& value, int depth) {
    run.spend(2);
    if (value.is(Kind::kString)) return write_string(value.as_text());
    if (value.is(Kind::kDict) || value.is_list_or_tuple()) return write_container(value, depth);
    if (value.is(Kind::kNone)) return append(run, text, "null");
    if (value.is(Kind::kBoolean)) return append(run, text, value.truth() ? "true" : "false");
    if (!value.is_number()) value.unfit("a value that JSON can hold");
    const double number = value.as_real();
    if (std::isfinite(number)) return append_repr(run, text, value);
    text += std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }
};

}  // namespace

Value to_json(Run& run, const Value& self, const Arguments& arguments) {
  const auto [ascii, indent, separators, sorts] =
      arguments.bind(0, "ensure_ascii", "indent", "separators", "sort_keys");
  JsonWriter writer{run, is_true(ascii), is_true(sorts), is_given(indent)};
  if (writer.is_indented && !self.is(Kind::kString)) {
    const bool is_text = indent->is(Kind::kString);
    append_repeated(run, writer.indent, is_text ? indent->as_text() : " ", is_text ? 1 : indent->as_integer());
    writer.comma = ",";
  }
  if (is_given(separators)) {
    const Value pair = items_of(run, *separators);
    if (pair.size() != 2) separators->unfit("a pair of separators");
    writer.comma = pair.item(0).as_text();
    writer.colon = pair.item(1).as_text();
    run.spend_on_bytes(writer.comma.size() + writer.colon.size());
  }
  writer.write(self, 0);
  return Value::string(run, std::move(writer.text));
}

}  // namespace weft::jinja
