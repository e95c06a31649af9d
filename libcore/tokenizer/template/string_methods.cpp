#include <unicode/uchar.h>

#include <algorithm>

#include "tokenizer/template/builtins.hpp"
#include "tokenizer/template/characters.hpp"

namespace weft::jinja {
namespace {

template <bool kAtStart, bool kAtEnd>
Value strip_method(Run& run, const Value& self, const Arguments& arguments) {
  return stripped(run, self, arguments.bind(0, "")[0], kAtStart, kAtEnd);
}

template <Case kCase>
Value case_method(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::string(run, in_case(run, self.as_text(), kCase)).with_markup(self.is_markup());
}

std::string_view separator_of(const Value& value) {
  if (value.as_text().empty()) fault("the separator is empty; give one");
  return value.as_text();
}

/// Where the first or the last run of white space starts and ends. `text` has none at that end.
std::pair<size_t, size_t> find_space(Run& run, std::string_view text, bool from_end) {
  for (size_t at = from_end ? text.size() : 0; from_end ? at > 0 : at < text.size();) {
    const size_t first = from_end ? previous_character(text, at) : at;
    size_t end = first;
    run.spend(1);
    if (is_space(read_character(text, end))) {
      return {without_trailing_space(text.substr(0, first)).size(),
              text.size() - without_leading_space(text.substr(end)).size()};
    }
    at = from_end ? first : end;
  }
  return {kNowhere, kNowhere};
}

template <bool kFromEnd>
Value split_method(Run& run, const Value& self, const Arguments& arguments) {
  const auto [given, limit] = arguments.bind(0, "sep", "maxsplit");
  const bool at_space = !is_given(given);
  const std::string_view separator = at_space ? "" : separator_of(*given);
  std::string_view rest = self.as_text();
  if (at_space) {
    run.spend(rest.size());
    rest = kFromEnd ? without_trailing_space(rest) : without_leading_space(rest);
  }
  std::vector<Value> pieces;
  for (const int64_t most = limit != nullptr ? limit->as_integer() : -1; std::ssize(pieces) != most;) {
    std::pair<size_t, size_t> gap;
    if (at_space) {
      gap = find_space(run, rest, kFromEnd);
    } else {
      gap.first = kFromEnd ? find_last(run, rest, separator) : find_first(run, rest, separator);
      gap.second = gap.first + separator.size();
    }
    if (gap.first == kNowhere) break;
    check_list_size(pieces.size());
    pieces.push_back(self.part(kFromEnd ? rest.substr(gap.second) : rest.substr(0, gap.first)));
    rest = kFromEnd ? rest.substr(0, gap.first) : rest.substr(gap.second);
  }
  if (!at_space || !rest.empty()) pieces.push_back(self.part(rest));
  if (kFromEnd) std::reverse(pieces.begin(), pieces.end());
  return Value::of_items(run, Kind::kList, std::move(pieces));
}

template <bool kFromEnd>
Value partition_method(Run& run, const Value& self, const Arguments& arguments) {
  const std::string_view text = self.as_text(), separator = separator_of(arguments.only(""));
  const size_t found = kFromEnd ? find_last(run, text, separator) : find_first(run, text, separator);
  const size_t first = found != kNowhere ? found : kFromEnd ? 0 : text.size();
  const size_t size = found != kNowhere ? separator.size() : 0;
  return Value::of_items(run, Kind::kTuple,
                         {self.part(0, first), self.part(first, size), self.part(text.substr(first + size))});
}

/// The part of the text that a search looks at. There is none if it starts after its end.
std::optional<std::string_view> searched(Run& run, std::string_view text, const Value* start, const Value* stop) {
  const size_t first = is_given(start) ? offset_of_character(run, text, start->as_integer()) : 0;
  const size_t end = is_given(stop) ? offset_of_character(run, text, stop->as_integer()) : text.size();
  if (first > end) return std::nullopt;
  if (is_given(start) && first == text.size() && std::cmp_greater(start->as_integer(), count_characters(text))) {
    return std::nullopt;
  }
  return text.substr(first, end - first);
}

template <bool kAtEnd>
Value affix_method(Run& run, const Value& self, const Arguments& arguments) {
  const auto [affixes, start, stop] = arguments.bind(1, "", "", "");
  const auto text = searched(run, self.as_text(), start, stop);
  const bool is_tuple = affixes->is(Kind::kTuple);
  for (size_t at = 0; at < (is_tuple ? affixes->size() : 1); ++at) {
    const Value item = is_tuple ? affixes->item(at) : *affixes;
    const std::string_view affix = item.as_text();
    run.spend_on_bytes(affix.size());
    if (text && (kAtEnd ? text->ends_with(affix) : text->starts_with(affix))) return Value::boolean(true);
  }
  return Value::boolean(false);
}

template <bool kAtEnd>
Value remove_affix(Run& run, const Value& self, const Arguments& arguments) {
  const std::string_view text = self.as_text(), affix = arguments.only("").as_text();
  run.spend_on_bytes(affix.size());
  if (!(kAtEnd ? text.ends_with(affix) : text.starts_with(affix))) return self;
  return self.part(kAtEnd ? 0 : affix.size(), text.size() - affix.size());
}

template <bool kFromEnd, bool kMustFind>
Value find_method(Run& run, const Value& self, const Arguments& arguments) {
  const auto [given, start, stop] = arguments.bind(1, "", "", "");
  const std::string_view text = self.as_text(), sought = given->as_text();
  const auto part = searched(run, text, start, stop);
  const size_t found = !part ? kNowhere : kFromEnd ? find_last(run, *part, sought) : find_first(run, *part, sought);
  if (found == kNowhere && kMustFind) fault("the string lacks what `index` seeks; test it with `in` first");
  if (found == kNowhere) return Value::integer(-1);
  return Value::integer(static_cast<int64_t>(length_of(run, self.part(0, part->data() - text.data() + found))));
}

Value count_method(Run& run, const Value& self, const Arguments& arguments) {
  const auto [given, start, stop] = arguments.bind(1, "", "", "");
  const std::string_view sought = given->as_text();
  const auto text = searched(run, self.as_text(), start, stop);
  if (!text) return Value::integer(0);
  if (sought.empty()) return Value::integer(static_cast<int64_t>(length_of(run, self.part(*text))) + 1);
  int64_t count = 0;
  for (size_t at = 0; (at = find_first(run, *text, sought, at)) != kNowhere; at += sought.size()) ++count;
  return Value::integer(count);
}

Value replace_method(Run& run, const Value& self, const Arguments& arguments) {
  const auto [old, fresh, most] = arguments.bind(2, "", "", "count");
  const Value put_in = self.is_markup() ? escaped(run, *fresh) : *fresh;
  return replaced(run, self, old->as_text(), put_in.as_text(), most != nullptr ? most->as_integer() : -1)
      .with_markup(self.is_markup());
}

Value join_method(Run& run, const Value& self, const Arguments& arguments) {
  const Value items = items_of(run, arguments.only(""));
  std::string text;
  for (size_t at = 0; at < items.size(); ++at) {
    if (at > 0) append(run, text, self.as_text());
    append(run, text, (self.is_markup() ? escaped(run, items.item(at)) : items.item(at)).as_text());
  }
  return Value::string(run, std::move(text)).with_markup(self.is_markup());
}

Value splitlines_method(Run& run, const Value& self, const Arguments& arguments) {
  return Value::of_items(run, Kind::kList, lines_of(run, self, is_true(arguments.bind(0, "keepends")[0])));
}

template <char kSide>
Value pad_method(Run& run, const Value& self, const Arguments& arguments) {
  const auto [width, fill] = arguments.bind(1, "", "");
  if (fill != nullptr && count_characters(fill->as_text()) != 1) fill->unfit("one character");
  return padded(run, self.as_text(), width->as_integer(), fill != nullptr ? fill->as_text() : " ", kSide);
}

Value zfill_method(Run& run, const Value& self, const Arguments& arguments) {
  const std::string_view text = self.as_text();
  const int sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const int64_t width = std::max<int64_t>(arguments.only("").as_integer(), 0);
  return Value::joined(run, self.part(0, sign), padded(run, text.substr(sign), width - sign, "0", '>'));
}

bool is_letter(int32_t code) { return u_isalpha(code) != 0; }
int numeric_type(int32_t code) { return u_getIntPropertyValue(code, UCHAR_NUMERIC_TYPE); }
bool is_decimal(int32_t code) { return numeric_type(code) == U_NT_DECIMAL; }
bool is_any_digit(int32_t code) { return is_decimal(code) || numeric_type(code) == U_NT_DIGIT; }
bool is_numeric(int32_t code) { return numeric_type(code) != U_NT_NONE; }
bool is_letter_or_numeric(int32_t code) { return is_letter(code) || is_numeric(code); }
bool is_ascii(int32_t code) { return code < 0x80; }

template <bool (*kHolds)(int32_t), bool kIfEmpty = false>
Value class_method(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  const std::string_view text = self.as_text();
  for (size_t at = 0; at < text.size(); run.spend(1)) {
    if (!kHolds(read_character(text, at))) return Value::boolean(false);
  }
  return Value::boolean(kIfEmpty || !text.empty());
}

template <bool kUpper>
Value is_case_method(Run& run, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(is_all_in_case(run, self.as_text(), kUpper));
}

}  // namespace

Value stripped(Run& run, const Value& text, const Value* characters, bool at_start, bool at_end) {
  const bool has_characters = is_given(characters);
  const std::string_view unwanted = has_characters ? characters->as_text() : "";
  std::string_view rest = text.as_text();
  const auto goes = [&](size_t first) {
    size_t end = first;
    const int32_t code = read_character(rest, end);
    run.spend(1);
    return has_characters ? find_first(run, unwanted, rest.substr(first, end - first)) != kNowhere : is_space(code);
  };
  while (at_start && !rest.empty() && goes(0)) rest.remove_prefix(next_character(rest, 0));
  while (at_end && !rest.empty() && goes(previous_character(rest, rest.size()))) {
    rest = rest.substr(0, previous_character(rest, rest.size()));
  }
  return text.part(rest);
}

Value replaced(Run& run, const Value& text, std::string_view old, std::string_view fresh, int64_t most) {
  const std::string_view whole = text.as_text();
  std::string result;
  size_t copied = 0;
  for (size_t at = 0, count = 0; std::cmp_not_equal(count, most); ++count) {
    at = find_first(run, whole, old, at);
    if (at == kNowhere && count == 0) return text;
    if (at == kNowhere) break;
    append(run, result, whole.substr(copied, at - copied));
    append(run, result, fresh);
    copied = at + old.size();
    at = old.empty() ? next_character(whole, at) : copied;
  }
  append(run, result, whole.substr(copied));
  return Value::string(run, std::move(result));
}

std::vector<Value> lines_of(Run& run, const Value& text, bool keeps_ends) {
  const std::string_view whole = text.as_text();
  run.spend(whole.size());
  std::vector<Value> lines;
  size_t first = 0;
  for (size_t at = 0; at < whole.size();) {
    const size_t end = at;
    if (!is_line_break(read_character(whole, at))) continue;
    if (whole.substr(end).starts_with("\r\n")) at = end + 2;
    check_list_size(lines.size());
    lines.push_back(text.part(first, (keeps_ends ? at : end) - first));
    first = at;
  }
  if (first < whole.size()) lines.push_back(text.part(whole.substr(first)));
  return lines;
}

Value padded(Run& run, std::string_view text, int64_t width, std::string_view fill, char side) {
  const auto length = static_cast<int64_t>(count_characters(text));
  const int64_t room = std::max(width, length) - length;
  const int64_t before = side == '<' ? 0 : side == '>' ? room : room / 2 + (room & width & 1);
  std::string result;
  append_repeated(run, result, fill, before);
  append(run, result, text);
  append_repeated(run, result, fill, room - before);
  return Value::string(run, std::move(result));
}

bool is_all_in_case(Run& run, std::string_view text, bool upper) {
  bool has_case = false;
  for (size_t at = 0; at < text.size(); run.spend(1)) {
    const int32_t code = read_character(text, at);
    if (u_hasBinaryProperty(code, UCHAR_CASED) == 0) continue;
    if (u_hasBinaryProperty(code, upper ? UCHAR_UPPERCASE : UCHAR_LOWERCASE) == 0) return false;
    has_case = true;
  }
  return has_case;
}

std::span<const Builtin> string_methods() {
  static constexpr auto kMethods = std::to_array<Builtin>({
      {"strip", strip_method<true, true>},
      {"lstrip", strip_method<true, false>},
      {"rstrip", strip_method<false, true>},
      {"lower", case_method<Case::kLower>},
      {"upper", case_method<Case::kUpper>},
      {"casefold", case_method<Case::kFolded>},
      {"capitalize", case_method<Case::kCapitalized>},
      {"title", case_method<Case::kTitle>},
      {"split", split_method<false>},
      {"rsplit", split_method<true>},
      {"splitlines", splitlines_method},
      {"partition", partition_method<false>},
      {"rpartition", partition_method<true>},
      {"startswith", affix_method<false>},
      {"endswith", affix_method<true>},
      {"removeprefix", remove_affix<false>},
      {"removesuffix", remove_affix<true>},
      {"find", find_method<false, false>},
      {"rfind", find_method<true, false>},
      {"index", find_method<false, true>},
      {"rindex", find_method<true, true>},
      {"count", count_method},
      {"replace", replace_method},
      {"join", join_method},
      {"format", brace_formatted},
      {"ljust", pad_method<'<'>},
      {"rjust", pad_method<'>'>},
      {"center", pad_method<'^'>},
      {"zfill", zfill_method},
      {"isalpha", class_method<is_letter>},
      {"isalnum", class_method<is_letter_or_numeric>},
      {"isdecimal", class_method<is_decimal>},
      {"isdigit", class_method<is_any_digit>},
      {"isnumeric", class_method<is_numeric>},
      {"isspace", class_method<is_space>},
      {"isascii", class_method<is_ascii, true>},
      {"isprintable", class_method<is_printable, true>},
      {"islower", is_case_method<false>},
      {"isupper", is_case_method<true>},
  });
  return kMethods;
}

}  // namespace weft::jinja
