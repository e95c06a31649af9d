#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/builder.hpp"
#include "graph/ops/activation.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/norm.hpp"
#include "model/model.hpp"

namespace weft {

/// The parameters and constants of one graph, by name. Asking for a name again ties the two uses.
using SharedValues = std::map<std::string, ValueId>;

using Dims = std::vector<NamedSize>;

/// A linear layer from the last dimensions of its input, `in`, to `out`.
struct Linear {
  std::string name;  ///< without ".weight"
  Dims in;
  Dims out;
  float deviation = 0;
  bool bias = false;
  bool stored_in_by_out = false;  ///< as GPT-2's Conv1D; torch.nn.Linear is out by in
  /// Where one stored tensor holds several projections side by side: its name and width, and this one's start.
  struct Fused {
    std::string name;
    int64_t width;
    int64_t start;
  };
  std::optional<Fused> fused = std::nullopt;
};

/// The parts that families are written in.
class LayerBuilder : public Builder {
 public:
  /// Builds the graph's last named layer.
  LayerBuilder(Graph& graph, const GraphOptions& options, SharedValues& shared, const Task& task = {})
      : Builder(graph), options_(options), shared_(shared), objective_(*task.objective) {}

  [[nodiscard]] int64_t positions() const { return std::max(options_.seq_len, options_.positions); }

  [[nodiscard]] ValueId output_of(int earlier_layer) const { return graph().layer_outputs.at(earlier_layer); }
  [[nodiscard]] bool is_parameter(ValueId id) const { return graph().values.at(id).source == Source::kParameter; }
  /// In this layer.
  [[nodiscard]] int units_so_far() const { return count_of(graph().layer_of_unit) - first_unit_; }

  /// How often this layer has asked for a parameter, and how often for an earlier layer's.
  struct ParameterUses {
    int all = 0;
    int tied = 0;
  };
  [[nodiscard]] const ParameterUses& parameter_uses() const { return uses_; }
  /// The parameters that this layer goes on to make are never trained.
  void freeze() { freezes_ = true; }

  /// `sizes` has those of its dimensions that are neither "batch" nor "seq".
  ValueId batch(const BatchInput& input, const Dims& sizes = {});
  /// Refuses a name that is already there with another shape.
  ValueId parameter(Parameter parameter);
  ValueId constant(Constant constant);
  ValueId table(const std::string& name, const NamedSize& rows, int64_t hidden, Initial initial);
  /// A bias with an element for each row of such a table.
  ValueId bias_beside(ValueId table, const std::string& name);
  /// A table with a row for each token, padded as the options ask.
  ValueId vocabulary_table(const std::string& name, int64_t vocabulary, int64_t hidden, Initial initial);

  ValueId add(ValueId a, ValueId b);
  ValueId linear(ValueId x, const Linear& linear);
  ValueId norm(ValueId x, const std::string& name, NormKind kind, double epsilon, const char* dimension = "hidden");
  /// `site` names the random stream; it is unique within the layer.
  ValueId dropout(ValueId x, double probability, const std::string& site);
  ValueId attention(ValueId q, ValueId k, ValueId v, double scale, double dropout, AttentionMask mask = {});
  /// The objective's loss, or the logits when sampling.
  ValueId head(const Head& head);

 private:
  ValueId not_of_blocks(ValueId parameter);
  [[nodiscard]] uint64_t site_key(const std::string& site) const;

  const GraphOptions& options_;
  SharedValues& shared_;
  const Objective& objective_;
  int first_unit_ = count_of(graph().layer_of_unit);
  int first_parameter_ = count_of(graph().parameters);
  ParameterUses uses_;
  bool freezes_ = false;
};

/// pad_token_id as torch.nn.Embedding's padding_idx, which may count from the end; kNone if it is null.
int64_t read_padding_row(const Config& config, int64_t vocabulary, int64_t fallback);

/// The number of a classifier's labels. Refuses regression and several labels a row.
int64_t read_classes(const Config& config);

/// Reads an activation's name as Transformers spells it.
ActivationKind read_activation(const Config& config, const std::string& key, ActivationKind fallback);

}  // namespace weft
