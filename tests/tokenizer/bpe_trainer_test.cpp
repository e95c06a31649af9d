#include "tokenizer/bpe_trainer.hpp"

#include <map>

#include "base/random.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

using SymbolPair = std::array<int32_t, 2>;

/// Counts every pair anew for each merge.
std::vector<SymbolPair> slowly_learnt(const WordTally& tally) {
  std::vector<std::pair<Ids, int64_t>> words;
  for (const auto& [word, count] : tally) words.emplace_back(Ids(word.begin(), word.end()), count);
  for (std::vector<SymbolPair> merges;;) {
    std::map<SymbolPair, int64_t> counts;
    for (const auto& [word, count] : words) {
      for (size_t at = 1; at < word.size(); ++at) counts[{word[at - 1], word[at]}] += count;
    }
    const auto best = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
    if (best == counts.end() || best->second < 2) return merges;
    for (auto& [word, count] : words) {
      for (int64_t at = 1; at < std::ssize(word); ++at) {
        if (SymbolPair{word[at - 1], word[at]} != best->first) continue;
        word[at - 1] = static_cast<int32_t>(256 + merges.size());
        word.erase(word.begin() + at);
      }
    }
    merges.push_back(best->first);
  }
}

TEST(BpeTrainer, LearnsWhatCountingAnewDoes) {
  WordTally tally;
  for (uint64_t i = 0; i < 300; ++i) {
    std::string word;
    for (uint64_t at = 0; at <= i % 14; ++at) word += "aaabc"[fold(hash_name(std::to_string(i)), at) % 5];
    tally[word] += static_cast<int64_t>(1 + i % 3);
  }
  const std::vector<SymbolPair> merges = learn_merges(tally, 10'000);
  EXPECT_GT(merges.size(), 200);
  EXPECT_EQ(merges, slowly_learnt(tally));
}

TEST(BpeTrainer, CountsTheWordsBetweenSpecialTokens) {
  WordTally tally;
  WordCounter({"<a", "<a|b>"}).count("it's<a|b>it  is<a" + std::string(300, 'x'), tally);
  const WordTally expected{
      {"it", 2}, {"'s", 1}, {" ", 1}, {" is", 1}, {std::string(256, 'x'), 1}, {std::string(44, 'x'), 1}};
  EXPECT_EQ(tally, expected);
  EXPECT_EQ(WordCounter::last_gap("a b\u00a0 \n c"), 1);
}

TEST(BpeTrainer, ForgetsTheRarestWordsWhenMemoryIsFull) {
  WordCounts counts(10'000);
  for (int i = 0; i < 1000; ++i) counts.add({{"common", 1}, {std::to_string(i), 1}});
  const WordTally kept = counts.take();
  EXPECT_LT(kept.size(), 150);
  EXPECT_EQ(kept.at("common"), 1000);
  EXPECT_EQ(counts.forgotten() + std::ssize(kept) - 1, 1000);
}

}  // namespace
}  // namespace weft::test
