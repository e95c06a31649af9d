#pragma once

#include "tokenizer/part.hpp"

namespace weft {

/// Changes a stretch of valid UTF-8. One that `continues` is the rest of a stretch whose start it has had already.
using Normalizer = std::function<void(std::string& text, bool continues)>;

std::vector<Normalizer> read_normalizers(const Part& part);
/// Refuses steps whose growth multiplies.
void normalize_with(const std::vector<Normalizer>& steps, std::string& text, bool continues);

/// The character that starts at `at`, which moves past it.
int32_t next_character(std::string_view text, size_t& at);
/// The one that ends there, and `at` moves to its start.
int32_t previous_character(std::string_view text, size_t& at);
void append_character(std::string& text, int32_t character);
bool is_space(int32_t character);
bool is_word_character(int32_t character);
/// In Unicode's form NFC.
std::string composed(std::string_view text);
/// In NFKC and small letters, with plain spaces, and without invisible characters.
std::string case_folded(std::string_view text);
/// Without the spaces at the chosen ends.
std::string_view trimmed(std::string_view text, bool left = true, bool right = true);

}  // namespace weft
