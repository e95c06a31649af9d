#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/builder.hpp"
#include "graph/ops/activation.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/norm.hpp"
#include "graph/ops/sliding.hpp"
#include "model/mixing.hpp"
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
    int64_t stride = 0;  ///< as a Storage's row_stride, for a tensor that goes head by head
  };
  std::optional<Fused> fused = std::nullopt;
  std::optional<Sliding> window = std::nullopt;  ///< of a convolution, whose `in` and `out` are its channels
};

struct LayerRole {
  bool is_head = false;
  /// DPO builds each layer twice, first as it was at the start of the run. That one has a frozen twin of each parameter
  /// that is trained, and shares the others.
  bool is_reference = false;
};

/// Of that layer's output in the reference, among the SharedValues.
inline std::string reference_output_name(int layer) { return "reference output " + std::to_string(layer); }

/// The parts that families are written in.
class LayerBuilder : public Builder {
 public:
  /// Builds the graph's last named layer.
  LayerBuilder(Graph& graph, const GraphOptions& options, SharedValues& shared, const Task& task = {},
               LayerRole role = {})
      : Builder(graph),
        options_(options),
        shared_(shared),
        objective_(*task.objective),
        image_(task.image),
        role_(role) {}

  [[nodiscard]] int64_t positions() const { return std::max(options_.seq_len, options_.positions); }
  /// The length that rotary scalings go by.
  [[nodiscard]] int64_t context() const { return options_.context > 0 ? options_.context : positions(); }

  [[nodiscard]] ValueId output_of(int earlier_layer) const {
    return role_.is_reference ? shared_.at(reference_output_name(earlier_layer))
                              : graph().layer_outputs.at(earlier_layer);
  }
  [[nodiscard]] bool is_parameter(ValueId id) const { return graph().values.at(id).source == Source::kParameter; }
  [[nodiscard]] bool is_given(ValueId id) const { return graph().values.at(id).source == Source::kBatch; }
  [[nodiscard]] const GraphOptions& options() const { return options_; }
  [[nodiscard]] const LayerRole& role() const { return role_; }
  /// A name for something of this layer's, such as a total.
  [[nodiscard]] std::string named(const std::string& prefix) const { return prefix + graph().layers.back(); }
  [[nodiscard]] bool adapts(const std::string& module) const {
    return !freezes_ && options_.adapter.adapts(module, role_.is_head) &&
           (!role_.is_reference || options_.adapter.starts_trained);
  }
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
  [[nodiscard]] bool freezes() const { return freezes_; }
  [[nodiscard]] const ImageShape& image() const { return image_; }
  /// Whether a value of [batch, tokens, ...] has the source's tokens.
  [[nodiscard]] bool is_of_source(ValueId id) const { return values_of_source(graph()).at(id); }
  /// Which Muon leaves to AdamW.
  ValueId not_of_blocks(ValueId parameter);

  /// `sizes` has those of its dimensions that the options and the task do not give.
  ValueId batch(const BatchInput& input, const Dims& sizes = {});
  /// Refuses a name that is already there with another shape.
  ValueId parameter(Parameter parameter);
  /// A vector that a step's statistics change.
  ValueId state(const std::string& name, const NamedSize& size, float initial, StateUpdate update);
  ValueId constant(Constant constant);
  ValueId table(const std::string& name, const NamedSize& rows, int64_t hidden, Initial initial);
  /// A bias with an element for each row of such a table.
  ValueId bias_beside(ValueId table, const std::string& name);
  /// A table with a row for each token, padded as the options ask.
  ValueId vocabulary_table(const std::string& name, int64_t vocabulary, int64_t hidden, Initial initial);

  ValueId add(ValueId a, ValueId b);
  /// With its part of the adapter, if that has one.
  ValueId linear(ValueId x, const Linear& linear);
  ValueId norm(ValueId x, const std::string& name, NormKind kind, double epsilon, const char* dimension = "hidden");
  /// `site` names the random stream; it is unique within the layer.
  ValueId dropout(ValueId x, double probability, const std::string& site);
  /// `keys` tells which sequence the keys are of. With `biases`, a table and its buckets, the shaping has_table.
  ValueId attention(ValueId q, ValueId k, ValueId v, AttentionOptions wanted, const BatchInput& keys = batch::kSegments,
                    const Values& biases = {});
  /// What the graph's Purpose asks for.
  ValueId head(const Head& head);

 private:
  /// What the adapter adds to a linear layer, whose outputs have these factors.
  ValueId adaptation(ValueId x, const Linear& linear, const std::string& out);
  /// DPO has no dropout, since it would blur the comparison with the reference.
  [[nodiscard]] bool drops_out() const {
    return options_.purpose == Purpose::kTraining && !objective_.facts.compares_pairs;
  }
  /// x times a weight whose outputs have the factors `out`, or convolved with it.
  ValueId project(ValueId x, ValueId weight, const Linear& linear, const std::string& out);
  [[nodiscard]] uint64_t site_key(const std::string& site) const;

  const GraphOptions& options_;
  SharedValues& shared_;
  const Objective& objective_;
  ImageShape image_;
  LayerRole role_;
  int first_unit_ = count_of(graph().layer_of_unit);
  int first_parameter_ = count_of(graph().parameters);
  ParameterUses uses_;
  bool freezes_ = false;
};

/// Of an adapter's A, as PEFT draws it for an input of that width.
Initial initial_of_adapter(int64_t width);

/// pad_token_id as torch.nn.Embedding's padding_idx, which may count from the end; kNone if it is null.
int64_t read_padding_row(const Config& config, int64_t vocabulary, int64_t fallback);

/// A classifier's or a regression's, if `architectures` names one; otherwise that of `usual`. Refuses several labels a
/// row.
Task read_task(const Config& config, std::string_view usual);

/// Reads an activation's name as Transformers spells it.
ActivationKind read_activation(const Config& config, const std::string& key, ActivationKind fallback);

}  // namespace weft
