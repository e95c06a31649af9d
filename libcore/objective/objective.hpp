#pragma once

#include <boost/core/noncopyable.hpp>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/builder.hpp"
#include "objective/row.hpp"

namespace weft {

/// What a record says beside its tokens, whatever its format. An empty list says nothing.
struct Annotations {
  std::vector<int32_t> token_labels = {};
  std::vector<bool> may_be_target = {};
  int32_t label = kNoTarget;  ///< of the whole row
};

/// The end of a model: each token's features, and the table that scores them against the classes.
struct Head {
  ValueId features, table;
  int64_t classes;
  ValueId bias = kNone;
  float cap = 0;  ///< of a SoftCap on the logits; 0 for none
  /// For an objective that compares pairs: each token's loss under the reference, and dpo.beta.
  ValueId reference_losses = kNone;
  double beta = 0;
};

/// The outputs of a HeadLoss on the batch's targets.
Values emit_head_loss(Builder& builder, const Head& head, bool counts_hits);
/// Each token's loss.
ValueId emit_token_losses(Builder& builder, const Head& head);

/// What an objective makes of one row's logits.
struct Prediction {
  int64_t label;
  std::vector<double> probabilities;
};

/// What a model learns: how a row becomes inputs, the losses and metrics, and the count that divides them.
/// The defaults are those of cross-entropy on a row's targets.
class Objective : boost::noncopyable {
 public:
  struct Facts {
    std::string_view name;      ///< in train.objective
    std::string_view task;      ///< in a layer file; empty if no model is made for it
    std::string_view summary;   ///< for people
    bool writes_text = false;   ///< then it learns from dialogues too, and can be sampled from
    bool hides_tokens = false;  ///< of the rows that have no labels
    bool labels_rows = false;   ///< then a row has one label, and cannot come from a stream of tokens
    int lookahead = 0;          ///< the tokens past a row's end that its targets need
    /// Then a row is two sequences, a chosen and a rejected one, and the starting weights run beside the model.
    bool compares_pairs = false;
    bool regresses = false;   ///< then a row's label is a score, and its target has the bits of that in fp32
    bool has_source = false;  ///< then a row has a second sequence, which an encoder reads
  };
  /// Takes a row's values of one input, and the value that pads them.
  using InputSink = std::function<void(const BatchInput&, const std::vector<int32_t>&, int32_t padding)>;

  explicit Objective(const Facts& own) : facts(own) {}
  virtual ~Objective() = default;

  /// Gives a row that has its tokens a target for each of them.
  virtual void set_targets(Row& row, const Annotations& given) const = 0;
  /// Puts each target at the token that predicts it, once the row has been cut to its length.
  virtual void align_targets(Row& /*row*/) const {}
  virtual void write_inputs(const Row& row, const InputSink& put) const;
  /// The row's part of the count that divides a step's totals.
  [[nodiscard]] virtual int64_t count_targets(const Row& row) const;

  /// Adds the graph's totals, the first of which is named kLossName, and returns that one.
  virtual ValueId add_totals(Builder& builder, const Head& head) const;
  /// For an objective that labels rows, from the logits of a row's first token.
  [[nodiscard]] virtual Prediction predict(std::span<const float> logits) const;

  const Facts facts;
};

/// The first is a model's unless it says otherwise.
std::span<const Objective* const> all_objectives();
const Objective& objective_named(std::string_view name);
/// One fact of each that has it, in that order.
std::vector<std::string> objective_words(std::string_view Objective::Facts::* word);

}  // namespace weft
