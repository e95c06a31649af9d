#include "objective/objective.hpp"

#include "graph/batch_input.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

Row row_for(std::string_view name, const Annotations& given) {
  Row row{{5, 6, 7, 8}, {}};
  objective_named(name).set_targets(row, given);
  objective_named(name).align_targets(row);
  return row;
}

TEST(Objectives, EachPutsATargetAtTheTokenThatPredictsIt) {
  EXPECT_THAT(row_for("causal", {.may_be_target = {false, false, true, true}}).targets,
              ElementsAre(kNoTarget, 7, 8, kNoTarget));
  EXPECT_THAT(row_for("masked", {.token_labels = {kNoTarget, 9, kNoTarget, 3}}).targets,
              ElementsAre(kNoTarget, 9, kNoTarget, 3));
  EXPECT_THAT(row_for("classify", {.label = 2}).targets, ElementsAre(2, kNoTarget, kNoTarget, kNoTarget));
  EXPECT_EQ(objective_named("causal").count_targets(row_for("causal", {})), 3);
}

TEST(Objectives, AClassifierPredictsItsHighestLogit) {
  const Prediction prediction = objective_named("classify").predict(std::array{0.0F, std::log(3.0F)});
  EXPECT_EQ(prediction.label, 1);
  EXPECT_NEAR(prediction.probabilities.at(1), 0.75, 1e-6);
}

}  // namespace
}  // namespace weft::test
