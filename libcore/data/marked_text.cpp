#include "data/marked_text.hpp"

#include "base/encoding.hpp"
#include "base/text.hpp"

namespace weft {

MarkedText decode_marked(const Ids& tokens, const std::vector<bool>& is_target, const Tokenizer* tokenizer) {
  MarkedText marked;
  std::string run;
  for (size_t at = 0; at < tokens.size(); ++at) {
    run += tokenizer != nullptr ? std::string(tokenizer->bytes_of(tokens[at]))
                                : std::string(1, static_cast<char>(tokens[at]));
    const bool is_last = at + 1 == tokens.size();
    if (!is_last && is_target[at + 1] == is_target[at]) continue;
    // A character that is split goes with the run that completes it.
    const size_t whole = is_last ? run.size() : complete_utf8_prefix(run);
    const size_t first = marked.text.size();
    marked.text += replace_invalid_utf8(std::string_view(run).substr(0, whole));
    run.erase(0, whole);
    if (is_target[at] && whole > 0) marked.targets.push_back({first, marked.text.size()});
  }
  return marked;
}

std::string for_display(const MarkedText& marked, bool in_colour, size_t most_bytes) {
  const std::string_view text = marked.text;
  const auto boundary = [&](size_t at) { return complete_utf8_prefix(text.substr(0, at)); };
  const Stretch gap =
      text.size() > most_bytes ? Stretch{boundary(most_bytes / 2), boundary(text.size() - most_bytes / 2)} : Stretch{};
  std::string shown;
  auto target = marked.targets.begin();
  bool is_marked = false;
  for (size_t at = 0; at <= text.size(); ++at) {
    if (!gap.empty() && at == gap.first) {
      shown += fmt::format(" [... {} ...] ", counted(static_cast<int64_t>(gap.end - gap.first), "byte"));
      at = gap.end;
    }
    while (target != marked.targets.end() && target->end <= at) ++target;
    const bool is_inside = target != marked.targets.end() && target->first <= at;
    if (is_inside != is_marked)
      shown += in_colour ? (is_inside ? "\033[1;32m" : "\033[0m") : (is_inside ? "\u27E6" : "\u27E7");
    is_marked = is_inside;
    if (at == text.size()) break;
    const auto byte = static_cast<unsigned char>(text[at]);
    const bool is_control = (byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7F;
    shown += is_control ? fmt::format("\\x{:02x}", byte) : std::string(1, text[at]);
  }
  return shown;
}

}  // namespace weft
