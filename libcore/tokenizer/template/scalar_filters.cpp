// Filters of one string or number.
#include <unicode/uchar.h>

#include <charconv>
#include <cmath>

#include "tokenizer/template/builtins.hpp"
#include "tokenizer/template/characters.hpp"

namespace weft::jinja {
namespace {

Value default_filter(Run& /*run*/, const Value& self, const Arguments& arguments) {
  const auto [otherwise, when_false] = arguments.bind(0, "default_value", "boolean");
  if (!self.is(Kind::kUndefined) && (!is_true(when_false) || self.truth())) return self;
  return otherwise != nullptr ? *otherwise : Value::view("");
}

Value string_filter(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return str_of(run, self);
}

Value safe_filter(Run& run, const Value& self, const Arguments& arguments) {
  return string_filter(run, self, arguments).with_markup(true);
}

template <bool kAlways>
Value escape_filter(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return escaped(run, kAlways ? self.with_markup(false) : self);
}

Value trim_filter(Run& run, const Value& self, const Arguments& arguments) {
  return stripped(run, str_of(run, self), arguments.bind(0, "chars")[0], true, true);
}

template <Case kCase>
Value case_filter(Run& run, const Value& self, const Arguments& arguments) {
  const Value text = string_filter(run, self, arguments);
  return Value::string(run, in_case(run, text.as_text(), kCase)).with_markup(self.is_markup());
}

/// Unlike in str.title, only white space, hyphens and opening brackets begin a word.
Value title_filter(Run& run, const Value& self, const Arguments& arguments) {
  const Value string = string_filter(run, self, arguments);
  const std::string_view text = string.as_text();
  const auto parts_words = [&](size_t at) {
    return std::string_view("-({[<").find(text[at]) != kNowhere || is_space(read_character(text, at));
  };
  std::string result;
  for (size_t first = 0, end = 0; first < text.size(); first = end) {
    const size_t second = end = next_character(text, first);
    while (!parts_words(first) && end < text.size() && !parts_words(end)) end = next_character(text, end);
    result += in_case(run, text.substr(first, second - first), Case::kUpper);
    result += in_case(run, text.substr(second, end - second), Case::kLower);
  }
  return Value::string(run, std::move(result));
}

Value replace_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto [old, fresh, most] = arguments.bind(2, "old", "new", "count");
  return replaced(run, str_of(run, self).with_markup(false), str_of(run, *old).as_text(), str_of(run, *fresh).as_text(),
                  is_given(most) ? most->as_integer() : -1);
}

Value indent_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto [width, with_first, with_blank] = arguments.bind(0, "width", "first", "blank");
  const bool is_text = width != nullptr && width->is(Kind::kString);
  std::string indent, text;
  append_repeated(run, indent, is_text ? width->as_text() : " ",
                  is_text            ? 1
                  : width != nullptr ? width->as_integer()
                                     : 4);
  bool is_first = true;
  for (const Value& line : lines_of(run, Value::string(run, std::string(self.as_text()) + '\n'), false)) {
    if (!is_first) text += '\n';
    if (is_first ? is_true(with_first) : is_true(with_blank) || line.truth()) append(run, text, indent);
    append(run, text, line.as_text());
    is_first = false;
  }
  return Value::string(run, std::move(text)).with_markup(self.is_markup());
}

Value center_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto [width] = arguments.bind(0, "width");
  return padded(run, str_of(run, self).as_text(), width != nullptr ? width->as_integer() : 80, " ", '^');
}

Value truncate_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto [length, cuts_words, given_end, leeway] = arguments.bind(0, "length", "killwords", "end", "leeway");
  const Value end = given_end != nullptr ? *given_end : Value::view("...");
  const int64_t most = length != nullptr ? length->as_integer() : 255;
  const int64_t spare = is_given(leeway) ? leeway->as_integer() : 5;
  const auto end_length = static_cast<int64_t>(length_of(run, end));
  if (most < end_length || spare < 0) fault("`truncate` has no room for its ending; give a greater length");
  if (static_cast<int64_t>(length_of(run, self)) - most <= spare) return self;
  std::string_view kept = self.as_text().substr(0, offset_of_character(run, self.as_text(), most - end_length));
  if (!is_true(cuts_words)) kept = kept.substr(0, kept.rfind(' '));
  return calculate(run, Operator::kAdd, self.part(kept), end);
}

Value wordcount_filter(Run& run, const Value& self, const Arguments& arguments) {
  const Value string = string_filter(run, self, arguments);
  run.spend(string.size());
  int64_t count = 0;
  bool in_word = false;
  for (size_t at = 0; at < string.size();) {
    const int32_t code = read_character(string.as_text(), at);
    const bool is_word = code == '_' || (U_GET_GC_MASK(code) & (U_GC_L_MASK | U_GC_N_MASK)) != 0;
    if (!std::exchange(in_word, is_word) && is_word) ++count;
  }
  return Value::integer(count);
}

Value format_filter(Run& run, const Value& self, const Arguments& arguments) {
  if (!arguments.names.empty() && !arguments.positional().empty()) {
    fault("`format` has arguments both with and without names; give one sort");
  }
  return percent_formatted(run, str_of(run, self),
                           arguments.names.empty()
                               ? Value::of_items(run, Kind::kTuple, {arguments.values.begin(), arguments.values.end()})
                               : Value::of_items(run, Kind::kDict, entries_from(run, arguments)));
}

/// The numeral as from_chars reads it.
std::string plain_numeral(Run& run, std::string_view text) {
  run.spend(text.size());
  text = without_trailing_space(without_leading_space(text));
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto is_digit_at = [&](size_t at) { return at < text.size() && u_isxdigit(text[at] & 0xFF) != 0; };
  std::string numeral;
  for (size_t at = 0; at < text.size();) {
    const size_t first = at;
    const int32_t code = read_character(text, at);
    if (code == '_' && is_digit_at(first - 1) && is_digit_at(at)) continue;
    numeral += u_isdigit(code) != 0 ? static_cast<char>('0' + u_charDigitValue(code)) : text[first];
  }
  return numeral;
}

std::optional<double> real_from(Run& run, const Value& value) {
  if (value.is_number() || value.is(Kind::kUndefined)) return value.as_real();
  if (!value.is(Kind::kString)) return std::nullopt;
  const std::string numeral = plain_numeral(run, value.as_text());
  double number = 0;
  const auto [end, error] = std::from_chars(numeral.data(), numeral.data() + numeral.size(), number);
  if (error == std::errc::invalid_argument || end != numeral.data() + numeral.size()) return std::nullopt;
  return error == std::errc() ? number : std::strtod(numeral.c_str(), nullptr);
}

Value float_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto [otherwise] = arguments.bind(0, "default");
  const auto number = real_from(run, self);
  return number || otherwise == nullptr ? Value::real(number.value_or(0)) : *otherwise;
}

Value int_filter(Run& run, const Value& self, const Arguments& arguments) {
  const auto [otherwise, given_base] = arguments.bind(0, "default", "base");
  if (self.is_whole()) return self.is_huge() ? self : Value::integer(self.as_integer());
  const int64_t base = given_base != nullptr ? given_base->as_integer() : 10;
  if (self.is(Kind::kString) && base >= 2 && base <= 36) {
    std::string numeral = in_case(run, plain_numeral(run, self.as_text()), Case::kLower);
    const size_t sign = numeral.starts_with('-') ? 1 : 0;
    const std::string_view prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : "";
    if (numeral.compare(sign, prefix.size(), prefix) == 0) numeral.erase(sign, prefix.size());
    int64_t number = 0;
    const char* last = numeral.data() + numeral.size();
    const auto [end, error] = std::from_chars(numeral.data(), last, number, static_cast<int>(base));
    if (error == std::errc() && end == last) return Value::integer(number);
  }
  const auto number = real_from(run, self);
  if (number && std::isfinite(*number)) return Value::integer(truncated(*number));
  return otherwise != nullptr ? *otherwise : Value::integer(0);
}

Value abs_filter(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  if (!self.is_whole()) return Value::real(std::abs(self.as_real()));
  return calculate(run, Operator::kMultiply, self, Value::integer(self.as_integer() < 0 ? -1 : 1));
}

Value round_filter(Run& run, const Value& self, const Arguments& arguments) {
  constexpr int64_t kMostPlaces = 300;
  const auto [precision, given_method] = arguments.bind(0, "precision", "method");
  const int64_t places = precision != nullptr ? precision->as_integer() : 0;
  if (places > kMostPlaces || places < -kMostPlaces) fault("`round` has over {} places; ask for fewer", kMostPlaces);
  const std::string_view method = given_method != nullptr ? given_method->as_text() : "common";
  const double number = self.as_real(), scale = std::pow(10.0, static_cast<double>(places));
  // Adding 0 drops the sign of a zero, as Python's detour through an integer does.
  if (method == "ceil") return Value::real((std::ceil(number * scale) + 0.0) / scale);
  if (method == "floor") return Value::real((std::floor(number * scale) + 0.0) / scale);
  if (method != "common") fault("`round` has no such method; give 'common', 'ceil' or 'floor'");
  if (places < 0) {
    const double unit = std::pow(10.0, static_cast<double>(-places)), rounded = std::nearbyint(number / unit) * unit;
    return self.is_whole() ? Value::integer(truncated(rounded)) : Value::real(rounded);
  }
  if (self.is_whole()) return Value::integer(self.as_integer());
  return Value::real(*real_from(run, Value::string(run, fmt::format("{:.{}f}", number, places))));
}

Value attr_filter(Run& run, const Value& self, const Arguments& arguments) {
  const std::string_view name = arguments.only("name").as_text();
  return own_attribute(run, self, name, Methods(name));
}

}  // namespace

std::span<const Builtin> scalar_filters() {
  static constexpr auto kFilters = std::to_array<Builtin>({
      {"default", default_filter},
      {"d", default_filter},
      {"tojson", to_json},
      {"string", string_filter},
      {"safe", safe_filter},
      {"escape", escape_filter<false>},
      {"e", escape_filter<false>},
      {"forceescape", escape_filter<true>},
      {"trim", trim_filter},
      {"lower", case_filter<Case::kLower>},
      {"upper", case_filter<Case::kUpper>},
      {"capitalize", case_filter<Case::kCapitalized>},
      {"title", title_filter},
      {"replace", replace_filter},
      {"indent", indent_filter},
      {"center", center_filter},
      {"truncate", truncate_filter},
      {"wordcount", wordcount_filter},
      {"format", format_filter},
      {"float", float_filter},
      {"int", int_filter},
      {"abs", abs_filter},
      {"round", round_filter},
      {"attr", attr_filter},
  });
  return kFilters;
}

}  // namespace weft::jinja
