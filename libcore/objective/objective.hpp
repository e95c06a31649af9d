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
};

/// The outputs of a HeadLoss on the batch's targets.
Values emit_head_loss(Builder& builder, const Head& head, bool counts_hits);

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
    std::string_view task;      ///< in a layer file
    std::string_view summary;   ///< for people
    bool writes_text = false;   ///< then it learns from dialogues too, and can be sampled from
    bool hides_tokens = false;  ///< of the rows that have no labels
    bool labels_rows = false;   ///< then a row has one label, and cannot come from a stream of tokens
    int lookahead = 0;          ///< the tokens past a row's end that its targets need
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
/// One fact of each, in that order.
std::vector<std::string> objective_words(std::string_view Objective::Facts::* word);

}  // namespace weft
