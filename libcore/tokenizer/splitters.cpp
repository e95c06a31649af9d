#include "tokenizer/splitters.hpp"

#include <algorithm>
#include <array>

#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

constexpr const char* kPunctuation = R"(\p{P}!-/:-@\[-`{-~)";

/// What becomes of a match, in the order of tokenizer.json's names.
enum class Behavior : uint8_t { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior read_behavior(const Part& part) {
  constexpr std::array kNames{"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
  const std::string name = part.text("behavior", "Isolated");
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) part.unsupported("behavior " + name);
  return static_cast<Behavior>(found - kNames.begin());
}

/// With `inverts`, what lies between matches counts as a match, and they do not.
Splitter splitter(Pattern pattern, Behavior behavior, bool inverts = false) {
  return [pattern = std::move(pattern), behavior, inverts](std::string_view text, PieceStart start,
                                                           const PieceSink& sink) {
    size_t open = 0;  // the piece that may still grow
    size_t done = 0;
    bool last_matched = false;
    const auto close = [&] {
      if (done > open && !(last_matched && behavior == Behavior::kRemoved))
        sink(text.substr(open, done - open), open == 0 ? start : PieceStart{});
      open = done;
    };
    const auto take = [&](size_t end, bool matched) {
      if (end == done) return;
      const bool joins = (behavior == Behavior::kMergedWithPrevious && matched && !last_matched) ||
                         (behavior == Behavior::kMergedWithNext && !matched && last_matched) ||
                         (behavior == Behavior::kContiguous && matched == last_matched);
      if (!joins) close();
      done = end;
      last_matched = matched;
    };
    pattern.for_each_match(text, [&](size_t first, size_t end) {
      take(first, inverts);
      take(end, !inverts);
    });
    take(text.size(), inverts);
    close();
  };
}

Splitter keeping(const std::string& words) { return splitter(Pattern(words), Behavior::kRemoved, true); }

void split_at_spaces(std::string_view text, PieceStart start, const PieceSink& sink) {
  size_t first = 0;
  const auto close = [&](size_t end) {
    if (end > first) sink(text.substr(first, end - first), first == 0 ? start : PieceStart{});
  };
  for (size_t at = 0; at < text.size();) {
    const size_t end = at;
    if (text[at] > ' ' && text[at] <= '~') {
      ++at;
    } else if (is_space(next_character(text, at))) {
      close(end);
      first = at;
    }
  }
  close(text.size());
}

void add_byte_level(const Part& part, std::vector<Splitter>& steps) {
  if (part.flag("add_prefix_space", true)) {
    steps.emplace_back([](std::string_view text, PieceStart start, const PieceSink& sink) {
      sink(text.starts_with(' ') || start.continues ? text : std::string_view(" " + std::string(text)), start);
    });
  }
  if (part.flag("use_regex", true)) steps.push_back(splitter(Pattern(kByteLevelWords), Behavior::kIsolated));
}

void add_metaspace(const Part& part, std::vector<Splitter>& steps) {
  const std::string mark = part.at("replacement").text();
  const std::string scheme = part.flag("add_prefix_space", true) ? part.text("prepend_scheme", "always") : "never";
  if (scheme != "always" && scheme != "first" && scheme != "never") part.unsupported("prepend_scheme " + scheme);
  part.expect(!mark.empty() && mark.size() <= 4, "a Metaspace of one character");
  const bool splits = part.flag("split", true);
  steps.emplace_back([=](std::string_view text, PieceStart start, const PieceSink& sink) {
    const bool prepends = !start.continues && (scheme == "always" || (scheme == "first" && start.is_first));
    std::string marked = prepends && !text.starts_with(' ') && !text.starts_with(mark) ? mark : "";
    for (size_t at = 0; at < text.size();) {
      const size_t space = std::min(text.find(' ', at), text.size());
      marked.append(text, at, space - at);
      if (space < text.size()) marked += mark;
      at = space + 1;
    }
    for (std::string_view rest = marked; !rest.empty(); start = {}) {
      const size_t end = splits ? std::min(rest.find(mark, 1), rest.size()) : rest.size();
      sink(rest.substr(0, end), start);
      rest.remove_prefix(end);
    }
  });
}

Splitter read_splitter(const Part& part) {
  const std::string type = part.type();
  if (type == "Split") return splitter(part.pattern(), read_behavior(part), part.flag("invert", false));
  if (type == "Digits")
    return splitter(Pattern(R"(\p{N})"),
                    part.flag("individual_digits", false) ? Behavior::kIsolated : Behavior::kContiguous);
  if (type == "Punctuation") return splitter(Pattern(fmt::format("[{}]", kPunctuation)), read_behavior(part));
  if (type == "BertPreTokenizer") return keeping(fmt::format(R"([{0}]|[^{0}\s]+)", kPunctuation));
  if (type == "WhitespaceSplit") return split_at_spaces;
  if (type != "Whitespace") part.unsupported(type);
  return keeping(fmt::format(R"([{0}]+|[^{0}\s]+)", R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200c}\x{200d})"));
}

}  // namespace

Splitting read_splitting(const Part& part) {
  Splitting splitting;
  for (const Part& step : part.steps("pretokenizers")) {
    if (splitting.is_byte_level) step.unsupported(step.type() + " after ByteLevel");
    splitting.is_byte_level = step.type() == "ByteLevel";
    if (splitting.is_byte_level) {
      add_byte_level(step, splitting.steps);
    } else if (step.type() == "Metaspace") {
      add_metaspace(step, splitting.steps);
    } else {
      splitting.steps.push_back(read_splitter(step));
    }
  }
  return splitting;
}

}  // namespace weft
