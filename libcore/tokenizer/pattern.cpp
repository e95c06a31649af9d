#include "tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

template <class Thing>
using Owned = std::unique_ptr<Thing, void (*)(Thing*)>;

std::string words_for(int error) {
  std::array<PCRE2_UCHAR, 256> words{};
  pcre2_get_error_message(error, words.data(), words.size());
  return reinterpret_cast<const char*>(words.data());
}

/// The library that wrote the pattern differs from PCRE2 in two ways. Its \s is Unicode's, without U+180E; and a class
/// within a class, as BLOOM's pattern has one, adds to it.
std::string for_pcre2(const std::string& expression) {
  std::string changed;
  int depth = 0;
  for (size_t at = 0; at < expression.size(); ++at) {
    const std::string_view rest = std::string_view(expression).substr(at);
    const bool is_named_class = depth > 0 && rest.starts_with("[:") && rest.find(":]") != std::string_view::npos;
    const std::string_view piece = rest.substr(0, is_named_class ? rest.find(":]") + 2 : (rest[0] == '\\' ? 2 : 1));
    at += piece.size() - 1;
    if (depth > 0 && (rest.starts_with("[^") || rest.starts_with("&&")))
      refuse("the pattern {} is not supported (a class within it has {})", excerpt(expression), rest.substr(0, 2));
    if (piece == "[" && ++depth > 1) continue;
    if (piece == "]" && depth > 0) {
      if (--depth > 0) continue;
    }
    changed += piece == "\\s" ? "\\p{White_Space}" : (piece == "\\S" ? "\\P{White_Space}" : piece);
  }
  return changed;
}

}  // namespace

Pattern::Pattern(const std::string& expression) {
  const std::string text = for_pcre2(expression);
  int error = 0;
  PCRE2_SIZE at = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &at, nullptr);
  if (code == nullptr) refuse("the pattern {} is not supported ({})", excerpt(expression), words_for(error));
  code_ = {code, pcre2_code_free};
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where this fails, matching is only slower
}

Pattern Pattern::literal(const std::string& text) { return Pattern(escaped(text)); }

std::string Pattern::escaped(const std::string& text) {
  std::string expression;
  for (const unsigned char letter : text)
    expression += letter < 128 ? fmt::format("\\x{{{:x}}}", letter) : std::string(1, static_cast<char>(letter));
  return expression;
}

void Pattern::for_each_match(std::string_view text, const std::function<void(size_t, size_t)>& visit) const {
  constexpr size_t kMostStackBytes = size_t{1} << 30;
  const Owned<pcre2_match_data> found(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  Owned<pcre2_match_context> context(nullptr, pcre2_match_context_free);
  Owned<pcre2_jit_stack> stack(nullptr, pcre2_jit_stack_free);
  if (!found) throw std::bad_alloc();
  const PCRE2_SIZE* span = pcre2_get_ovector_pointer(found.get());
  for (size_t at = 0; at < text.size();) {
    const int status =
        pcre2_match(static_cast<const pcre2_code*>(code_.get()), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                    at, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, found.get(), context.get());
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status < 0 && !context) {  // a very long word needs more than the usual limits
      context.reset(pcre2_match_context_create(nullptr));
      stack.reset(pcre2_jit_stack_create(1 << 20, kMostStackBytes, nullptr));
      if (!context) throw std::bad_alloc();
      pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
      pcre2_set_match_limit(context.get(),
                            static_cast<uint32_t>(std::min<size_t>(UINT32_MAX, 10'000'000 + 16 * text.size())));
      continue;
    }
    if (status < 0 || span[0] < at || span[1] <= span[0])
      refuse("the tokenizer's pattern fails on \"{}\" ({}); remove that text", excerpt(text.substr(at)),
             status < 0 ? words_for(status) : "it goes back");
    at = span[1];
    visit(span[0], at);
  }
}

}  // namespace weft
