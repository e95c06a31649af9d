#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(ExpandHead, TheLogitsBecomeTheirOwnGradient) {
  Toy toy;
  EXPECT_EQ(toy.after("cut_stages", "head_loss|logit"), R"(
totals+8, %23, gradients.2+1024 = head_loss<with gradients>(%10, weights.2+1024, targets) + totals+8, gradients.2+1024
)");
  EXPECT_EQ(toy.after("expand_head", "head_loss|logit"), R"(
logits = product(%10, weights.2+1024)
totals+8, logits = logit_loss(logits, targets) + totals+8
%23 = product(logits, weights.2+1024)
gradients.2+1024 = product(logits, %10) + gradients.2+1024
)");
}

TEST(ExpandHead, RanksThatSplitTheVocabularyExchangeOneNumberAToken) {
  Toy toy(2, {{"parallel.tp", {"2"}}});
  EXPECT_EQ(toy.after("expand_head", "logit_stats", Show::kTypes), R"(
logit_stats:[4] = logit_stats(logits:[4,64], targets:int32[4])
all_logit_stats:[2,4] = all_gather<tp>(logit_stats:[4])
totals+8:fp64[], logits:[4,64] = logit_loss(logits:[4,64], targets:int32[4], all_logit_stats:[2,4]) + totals+8:fp64[]
)");
}

}  // namespace
}  // namespace weft::test
