#include "objective/objective.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "graph/ops/loss.hpp"
#include "objective/causal.hpp"
#include "objective/classify.hpp"
#include "objective/dpo.hpp"
#include "objective/masked.hpp"
#include "objective/regress.hpp"
#include "objective/seq2seq.hpp"

namespace weft {
namespace {

template <class... Objectives>
std::span<const Objective* const> table_of() {
  static const std::tuple<Objectives...> kInstances;
  static const std::array<const Objective*, sizeof...(Objectives)> kTable{&std::get<Objectives>(kInstances)...};
  return kTable;
}

Values emit_loss(Builder& builder, const Head& head, HeadLoss loss) {
  loss.cap = head.cap;
  const Shape tokens = builder.type(head.features).shape;
  Values inputs{head.features, head.table, builder.input_of(batch::kTargets, {tokens[0], tokens[1]})};
  if (head.bias != kNone) inputs.push_back(head.bias);
  return builder.emit_all(loss, inputs);
}

}  // namespace

std::span<const Objective* const> all_objectives() {
  return table_of<Causal, Masked, Classify, Regress, Seq2Seq, Dpo>();
}

const Objective& objective_named(std::string_view name) {
  for (const Objective* objective : all_objectives()) {
    if (objective->facts.name == name) return *objective;
  }
  fail("there is no objective {}", name);
}

std::vector<std::string> objective_words(std::string_view Objective::Facts::* word) {
  auto words = transformed(all_objectives(), [&](const Objective* own) { return std::string(own->facts.*word); });
  std::erase(words, "");
  return words;
}

void Objective::write_inputs(const Row& row, const InputSink& put) const {
  std::vector<int32_t> segments = row.segments;
  segments.resize(row.tokens.size(), 1);
  std::vector<int32_t> positions(row.tokens.size());
  for (size_t at = 1; at < positions.size(); ++at)
    positions[at] = segments[at] == segments[at - 1] ? positions[at - 1] + 1 : 0;
  put(batch::kTokens, row.tokens, 0);
  put(batch::kPositions, positions, 0);
  put(batch::kSegments, segments, 0);
  put(batch::kKeySegments, segments, 0);
  put(batch::kTokenTypes, row.token_types, 0);
  put(batch::kTargets, row.targets, kNoTarget);
  put(batch::kImage, row.pixels, 0);
}

int64_t Objective::count_targets(const Row& row) const {
  return std::ssize(row.targets) - std::ranges::count(row.targets, kNoTarget);
}

ValueId Objective::add_totals(Builder& builder, const Head& head) const {
  const ValueId loss = emit_head_loss(builder, head, false).front();
  builder.add_total({kLossName, loss, 1});
  return loss;
}

Prediction Objective::predict(std::span<const float> /*logits*/) const { fail("{} predicts no label", facts.name); }

Values emit_head_loss(Builder& builder, const Head& head, bool counts_hits) {
  return emit_loss(builder, head, HeadLoss(head.classes, counts_hits));
}

ValueId emit_token_losses(Builder& builder, const Head& head) {
  return emit_loss(builder, head, HeadLoss(head.classes, false, 0, true)).front();
}

}  // namespace weft
