#include "tokenizer/word_counts.hpp"

#include <algorithm>
#include <map>

#include "tokenizer/normalizers.hpp"
#include "tokenizer/splitters.hpp"

namespace weft {
namespace {

/// About what a word takes: its entry in the table, and its symbols and their index while merges are learnt.
int64_t memory_for(const std::string& word) { return 64 + 8 * std::ssize(word); }

Pattern longest_of(std::vector<std::string> tokens) {
  std::ranges::sort(tokens, std::greater(), &std::string::size);
  for (std::string& token : tokens) token = Pattern::escaped(token);
  return Pattern(join(tokens, "|"));
}

}  // namespace

WordCounter::WordCounter(std::vector<std::string> special_tokens)
    : special_(longest_of(std::move(special_tokens))), words_(kByteLevelWords) {}

void WordCounter::count(std::string_view text, WordTally& tally) const {
  const auto count_words = [&](std::string_view stretch) {
    words_.for_each_match(stretch, [&](size_t first, size_t end) {
      for (size_t at = first; at < end; at += kLongestCountedWord) {
        const std::string_view word = stretch.substr(at, std::min(end - at, kLongestCountedWord));
        const auto found = tally.find(word);
        ++(found != tally.end() ? found->second : tally[std::string(word)]);
      }
    });
  };
  size_t done = 0;
  special_.for_each_match(text, [&](size_t first, size_t end) {
    count_words(text.substr(done, first - done));
    done = end;
  });
  count_words(text.substr(done));
}

size_t WordCounter::last_gap(std::string_view text) {
  for (size_t at = text.find_last_of(" \n"); at != std::string_view::npos && at > 0;
       at = text.find_last_of(" \n", at - 1)) {
    if (size_t before = at; !is_space(previous_character(text, before))) return at;
  }
  return 0;
}

void WordCounts::add(WordTally tally) {
  while (!tally.empty()) {
    auto entry = tally.extract(tally.begin());
    words_ += entry.mapped();
    const auto added = counts_.insert(std::move(entry));
    if (added.inserted) {
      bytes_ += memory_for(added.position->first);
    } else {
      added.position->second += added.node.mapped();
    }
  }
  if (bytes_ > most_bytes_) forget_rarest();
}

/// All words of one count go together, so the table's order decides nothing.
void WordCounts::forget_rarest() {
  std::map<int64_t, int64_t> bytes_by_count;
  for (const auto& [word, count] : counts_) bytes_by_count[count] += memory_for(word);
  int64_t highest = 0;
  for (auto group = bytes_by_count.begin(); bytes_ > most_bytes_ / 2; ++group) {
    highest = group->first;
    bytes_ -= group->second;
  }
  for (auto entry = counts_.begin(); entry != counts_.end();) {
    const bool is_rare = entry->second <= highest;
    forgotten_ += is_rare ? entry->second : 0;
    entry = is_rare ? counts_.erase(entry) : std::next(entry);
  }
}

}  // namespace weft
