#include "tokenizer/normalizers.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>

#include "tokenizer/precompiled.hpp"

namespace weft {
namespace {

constexpr int32_t kReplacement = 0xFFFD;

bool is_ascii(char byte) { return static_cast<signed char>(byte) >= 0; }

/// Has change(character, out) write each character's replacement.
template <class Change>
void rewrite(std::string& text, const Change& change) {
  std::string changed;
  changed.reserve(text.size());
  for (size_t at = 0; at < text.size();) change(next_character(text, at), changed);
  text = std::move(changed);
}

/// One character's marks are put in order here, since the library's sort is quadratic in them.
void append_in_form(std::string_view run, utf8proc_option_t form, std::string& out) {
  std::vector<int32_t> characters;
  for (size_t at = 0; at < run.size();) {
    std::array<int32_t, 32> parts{};
    int boundary = 0;
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(next_character(run, at), parts.data(), parts.size(), form, &boundary);
    characters.insert(characters.end(), parts.begin(),
                      parts.begin() + std::clamp<utf8proc_ssize_t>(count, 0, parts.size()));
  }
  const auto rank = [](int32_t character) { return utf8proc_get_property(character)->combining_class; };
  for (auto first = characters.begin(); first != characters.end();) {
    const auto end = std::find_if(first, characters.end(), [&](int32_t own) { return rank(own) == 0; });
    if (end - first > 1) std::ranges::stable_sort(first, end, {}, rank);
    first = end == characters.end() ? end : end + 1;
  }
  characters.resize(
      std::max<utf8proc_ssize_t>(0, utf8proc_normalize_utf32(characters.data(), std::ssize(characters), form)));
  for (const int32_t character : characters) append_character(out, character);
}

/// ASCII is in every form, but may take the marks that follow it.
void put_in_form(std::string& text, int form) {
  std::string changed;
  changed.reserve(text.size());
  for (auto done = text.begin(); done != text.end();) {
    auto first = std::find_if_not(done, text.end(), is_ascii);
    const auto end = std::find_if(first, text.end(), is_ascii);
    if (first != done && first != end) --first;
    changed.append(done, first);
    if (first != end) append_in_form({first, end}, static_cast<utf8proc_option_t>(form | UTF8PROC_STABLE), changed);
    done = end;
  }
  text = std::move(changed);
}

void lower(std::string& text, bool /*continues*/) {
  constexpr int32_t kDottedI = 0x130;
  rewrite(text, [](int32_t character, std::string& out) {
    append_character(out, character < 128 ? (character >= 'A' && character <= 'Z' ? character + 32 : character)
                                          : utf8proc_tolower(character));
    if (character == kDottedI) append_character(out, 0x307);
  });
}

void drop_marks(std::string& text, utf8proc_category_t last_category) {
  rewrite(text, [&](int32_t character, std::string& out) {
    const utf8proc_category_t category = character < 128 ? UTF8PROC_CATEGORY_LL : utf8proc_category(character);
    if (category < UTF8PROC_CATEGORY_MN || category > last_category) append_character(out, character);
  });
}

/// The ranges are those of the library that BERT's tokenizer.json is for.
bool is_chinese(int32_t character) {
  constexpr std::array<std::array<int32_t, 2>, 7> kRanges{{{0x3400, 0x4DBF},
                                                           {0x4E00, 0x9FFF},
                                                           {0xF900, 0xFAFF},
                                                           {0x20000, 0x2A6DF},
                                                           {0x2A700, 0x2B81F},
                                                           {0x2B920, 0x2CEAF},
                                                           {0x2F800, 0x2FA1F}}};
  return character >= kRanges[0][0] && std::ranges::any_of(kRanges, [&](const auto& range) {
           return range[0] <= character && character <= range[1];
         });
}

bool is_control(int32_t character) {
  if (character < 128)
    return (character < ' ' && character != '\t' && character != '\n' && character != '\r') || character == 127;
  return character == kReplacement || utf8proc_category(character) >= UTF8PROC_CATEGORY_CC;
}

Normalizer bert_normalizer(const Part& part) {
  const bool lowers = part.flag("lowercase", true);
  return [cleans = part.flag("clean_text", true), spaces = part.flag("handle_chinese_chars", true),
          strips = part.flag("strip_accents", lowers), lowers](std::string& text, bool continues) {
    rewrite(text, [&](int32_t character, std::string& out) {
      if (cleans && is_control(character)) return;
      const bool is_apart = spaces && is_chinese(character);
      if (is_apart) out += ' ';
      append_character(out, cleans && is_space(character) ? ' ' : character);
      if (is_apart) out += ' ';
    });
    if (strips && !std::ranges::all_of(text, is_ascii)) {
      put_in_form(text, UTF8PROC_DECOMPOSE);
      drop_marks(text, UTF8PROC_CATEGORY_MN);
    }
    if (lowers) lower(text, continues);
  };
}

Normalizer read_normalizer(const Part& part) {
  const std::string type = part.type();
  const std::map<std::string, int> forms{{"NFC", UTF8PROC_COMPOSE},
                                         {"NFD", UTF8PROC_DECOMPOSE},
                                         {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
                                         {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT}};
  if (forms.contains(type)) return [form = forms.at(type)](std::string& text, bool) { put_in_form(text, form); };
  if (type == "BertNormalizer") return bert_normalizer(part);
  if (type == "Precompiled") return read_precompiled(part);
  if (type == "Lowercase") return lower;
  if (type == "StripAccents") return [](std::string& text, bool) { drop_marks(text, UTF8PROC_CATEGORY_ME); };
  if (type == "Prepend") {
    return [start = part.at("prepend").text()](std::string& text, bool continues) {
      if (!continues && !text.empty()) text.insert(0, start);
    };
  }
  if (type == "Strip") {
    return [left = part.flag("strip_left", true), right = part.flag("strip_right", true)](
               std::string& text, bool continues) { text = std::string(trimmed(text, left && !continues, right)); };
  }
  if (type != "Replace") part.unsupported(type);
  return [pattern = part.pattern(), content = part.at("content").text()](std::string& text, bool) {
    constexpr size_t kMostGrowth = 64;
    std::string changed;
    size_t done = 0;
    pattern.for_each_match(text, [&](size_t first, size_t end) {
      changed.append(text, done, first - done).append(content);
      done = end;
      if (changed.size() > kMostGrowth * text.size())
        refuse("the tokenizer's Replace makes text over {} times longer; copy its file again", kMostGrowth);
    });
    text = changed.append(text, done);
  };
}

}  // namespace

std::vector<Normalizer> read_normalizers(const Part& part) {
  std::vector<Normalizer> all;
  for (const Part& step : part.steps("normalizers")) all.push_back(read_normalizer(step));
  return all;
}

void normalize_with(const std::vector<Normalizer>& steps, std::string& text, bool continues) {
  constexpr size_t kMostGrowth = 64;
  const size_t most_bytes = kMostGrowth * (text.size() + kMostGrowth);
  for (const Normalizer& step : steps) {
    step(text, continues);
    if (text.size() > most_bytes)
      refuse("the tokenizer's normalizers make text over {} times longer; copy its file again", kMostGrowth);
  }
}

int32_t next_character(std::string_view text, size_t& at) {
  if (is_ascii(text[at])) return text[at++];
  int32_t character = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(&text[at]),
                                                   static_cast<utf8proc_ssize_t>(text.size() - at), &character);
  at += std::max<utf8proc_ssize_t>(1, length);
  return length > 0 ? character : kReplacement;
}

int32_t previous_character(std::string_view text, size_t& at) {
  do {
    --at;
  } while (at > 0 && (static_cast<unsigned char>(text[at]) & 0xC0U) == 0x80);
  size_t start = at;
  return next_character(text, start);
}

void append_character(std::string& text, int32_t character) {
  if (character < 128) return text.push_back(static_cast<char>(character));
  std::array<uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(character, bytes.data()));
}

bool is_space(int32_t character) {
  if (character < 128) return character == ' ' || (character >= '\t' && character <= '\r');
  const utf8proc_category_t category = utf8proc_category(character);
  return character == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_word_character(int32_t character) {
  const utf8proc_category_t category = utf8proc_category(character);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC;
}

std::string composed(std::string_view text) {
  std::string changed(text);
  put_in_form(changed, UTF8PROC_COMPOSE);
  return changed;
}

std::string case_folded(std::string_view text) {
  std::string changed(text);
  put_in_form(changed, UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD);
  lower(changed, false);
  rewrite(changed, [](int32_t character, std::string& out) {
    if (!is_control(character)) append_character(out, is_space(character) ? ' ' : character);
  });
  return changed;
}

std::string_view trimmed(std::string_view text, bool left, bool right) {
  for (size_t at = 0; left && !text.empty() && is_space(next_character(text, at)); at = 0) text.remove_prefix(at);
  for (size_t at = text.size(); right && at > 0 && is_space(previous_character(text, at));) text = text.substr(0, at);
  return text;
}

}  // namespace weft
