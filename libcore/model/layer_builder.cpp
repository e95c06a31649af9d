#include "model/layer_builder.hpp"

#include <array>
#include <cmath>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "graph/ops/add.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/convolution.hpp"
#include "graph/ops/dropout.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/row_sums.hpp"
#include "graph/ops/soft_cap.hpp"
#include "hf/stacks.hpp"

namespace weft {
namespace {

int64_t width_of(const Dims& dims) {
  int64_t width = 1;
  for (const NamedSize& dim : dims) width *= dim.size;
  return width;
}

Linear::Fused place_of(const Linear& linear) {
  return linear.fused.value_or(Linear::Fused{linear.name, width_of(linear.out), 0});
}

/// Gives a convolution's matrix the two dimensions of its window. A pointwise one has them only where it is stored.
Parameter with_window(Parameter matrix, const std::optional<Sliding>& window) {
  if (!window) return matrix;
  matrix.storage.shape.resize(4, window->side);
  if (!window->is_pointwise())
    matrix.dims.insert(matrix.dims.end(), {{"rows", window->side}, {"columns", window->side}});
  return matrix;
}

Parameter weight_of(const Linear& linear) {
  const Linear::Fused place = place_of(linear);
  const std::string name = place.name + ".weight";
  const int64_t in = width_of(linear.in);
  Dims dims = linear.stored_in_by_out ? linear.in : linear.out;
  const Dims& second = linear.stored_in_by_out ? linear.out : linear.in;
  const Storage storage =
      linear.stored_in_by_out
          ? Storage{name, {in, place.width}, count_of(dims), 0, place.start, {}, true}
          : Storage{name, {place.width, in}, count_of(dims), place.start, 0, {}, false, place.stride};
  dims.insert(dims.end(), second.begin(), second.end());
  return with_window({linear.name + ".weight", dims, storage, {0, linear.deviation}}, linear.window);
}

Parameter bias_of(const Linear& linear) {
  const Linear::Fused place = place_of(linear);
  return {linear.name + ".bias",
          linear.out,
          {place.name + ".bias", {place.width}, count_of(linear.out), place.start, 0, {}, false, place.stride},
          {}};
}

}  // namespace

ValueId LayerBuilder::batch(const BatchInput& input, const Dims& sizes) {
  Dims known{{"batch", options_.batch},
             {"seq", options_.seq_len},
             {"source", options_.source_len > 0 ? options_.source_len : options_.seq_len},
             {"height", image_.height},
             {"width", image_.width},
             {"colours", 3}};
  known.insert(known.end(), sizes.begin(), sizes.end());
  Shape shape;
  for (const std::string_view dim : input.dims) {
    const auto named = std::ranges::find(known, dim, &NamedSize::name);
    if (named != known.end()) shape.push_back(named->size);
    if (named == known.end() && !dim.empty()) fail("the input {} has no size for {}", input.name, dim);
  }
  return input_of(input, shape);
}

ValueId LayerBuilder::parameter(Parameter parameter) {
  constexpr double kMostElements = 0x1p40;
  double elements = 1;
  for (const NamedSize& dim : parameter.dims) elements *= static_cast<double>(dim.size);
  if (elements > kMostElements)
    refuse("{} would be {}, which is over 2^40 elements; lower its sizes", parameter.name, parameter.dimensions_text());
  const Adapter& adapter = options_.adapter;
  const std::string& tensor = parameter.storage.name;
  const bool is_trained =
      !freezes_ && (adapter.rank == 0 || !is_of_model(tensor) || adapter.saves(tensor) || is_running_statistic(tensor));
  if (is_trained && role_.is_reference) parameter.name = "reference." + parameter.name;
  const auto [entry, is_new] = shared_.emplace("parameter " + parameter.name, kNone);
  ++uses_.all;
  if (is_new) {
    parameter.is_of_base = is_trained ? role_.is_reference : adapter.rank > 0 && is_of_model(tensor);
    if (freezes_ || parameter.is_of_base) parameter.update = {};
    parameter.is_frozen = freezes_ || parameter.is_of_base || parameter.is_state;
    parameter.is_block_matrix = parameter.storage.shape.size() >= 2;
    const TensorType type{parameter.is_state ? DType::kF32 : options_.precision, parameter.shape()};
    entry->second = graph().add_value({type, Source::kParameter, count_of(graph().parameters)});
    graph().parameters.push_back(std::move(parameter));
    return entry->second;
  }
  uses_.tied += graph().values[entry->second].index < first_parameter_ ? 1 : 0;
  const Parameter& first = graph().parameters[graph().values[entry->second].index];
  if (first.shape() != parameter.shape() || first.storage.shape != parameter.storage.shape) {
    refuse("needs {} as {}, but it is shared with a layer that has it as {}; give both the same sizes", first.name,
           parameter.dimensions_text(), first.dimensions_text());
  }
  if (freezes_ && !first.is_frozen)
    refuse("is frozen, but shares {} with a layer that is not; freeze the first that uses it", first.name);
  return entry->second;
}

ValueId LayerBuilder::state(const std::string& name, const NamedSize& size, float initial, StateUpdate update) {
  Parameter own{name, {size}, {name, {size.size}}, {initial}};
  own.is_state = true;
  if (options_.purpose == Purpose::kTraining) own.update = std::move(update);
  return parameter(std::move(own));
}

ValueId LayerBuilder::constant(Constant constant) {
  const auto [entry, is_new] = shared_.emplace(constant.name, kNone);
  if (is_new) {
    entry->second = graph().add_value({{DType::kF32, constant.shape}, Source::kConstant, count_of(graph().constants)});
    graph().constants.push_back(std::move(constant));
  }
  return entry->second;
}

ValueId LayerBuilder::not_of_blocks(ValueId parameter) {
  graph().parameters[graph().values[parameter].index].is_block_matrix = false;
  return parameter;
}

ValueId LayerBuilder::table(const std::string& name, const NamedSize& rows, int64_t hidden, Initial initial) {
  return not_of_blocks(parameter({name, {rows, {"hidden", hidden}}, {name, {rows.size, hidden}}, initial}));
}

ValueId LayerBuilder::bias_beside(ValueId table, const std::string& name) {
  const Parameter& weight = graph().parameters.at(graph().values.at(table).index);
  return parameter({name, {weight.dims.front()}, {name, {weight.storage.rows()}}, {}});
}

ValueId LayerBuilder::vocabulary_table(const std::string& name, int64_t vocabulary, int64_t hidden, Initial initial) {
  const Dims dims{{"vocab", round_up(vocabulary, options_.vocabulary_multiple)}, {"hidden", hidden}};
  return not_of_blocks(parameter({name, dims, {name, {vocabulary, hidden}}, initial}));
}

ValueId LayerBuilder::add(ValueId a, ValueId b) { return emit(Add(), {a, b}); }

ValueId LayerBuilder::project(ValueId x, ValueId weight, const Linear& linear, const std::string& out) {
  if (linear.window && !linear.window->is_pointwise())
    return emit(Convolution(*linear.window, type(x).shape), {x, weight});
  const std::string rows = any_factors(type(x).rank() - count_of(linear.in));
  const std::string in = std::string("ijkl").substr(0, linear.in.size());
  return emit(Product(rows + in, linear.stored_in_by_out ? in + out : out + in, rows + out), {x, weight});
}

ValueId LayerBuilder::linear(ValueId x, const Linear& linear) {
  const std::string out = std::string("mnop").substr(0, linear.out.size());
  ValueId y = project(x, parameter(weight_of(linear)), linear, out);
  if (linear.bias) y = emit(AddBias(), {y, parameter(bias_of(linear))});
  return adapts(place_of(linear).name) ? add(y, adaptation(x, linear, out)) : y;
}

/// Projections that are stored as one tensor are one module to PEFT, so they share its A, and each has some rows of its
/// B.
ValueId LayerBuilder::adaptation(ValueId x, const Linear& linear, const std::string& out) {
  const std::string rows = any_factors(type(x).rank() - count_of(linear.in));
  const Adapter& adapter = options_.adapter;
  const Linear::Fused place = place_of(linear);
  const NamedSize rank{"rank", adapter.rank};
  const std::string narrowed = fmt::format("{} of %{}, {}", place.name, x, role_.is_reference);
  if (!shared_.contains(narrowed)) {
    const Linear narrowing{.name = place.name + ".lora_A", .in = linear.in, .out = {rank}, .window = linear.window};
    Parameter matrix = weight_of(narrowing);
    matrix.initial = initial_of_adapter(matrix.storage.columns());
    const ValueId a = parameter(std::move(matrix));
    const size_t first_node = graph().nodes.size();
    shared_[narrowed] = project(dropout(x, adapter.dropout, place.name), a, narrowing, "r");
    graph().nodes[first_node].is_adapter = true;
  }
  Dims dims = linear.out;
  dims.push_back(rank);
  const Storage storage{
      place.name + kAdapterB, {place.width, rank.size}, count_of(linear.out), place.start, 0, {}, false, place.stride};
  return emit(Product(rows + "r", out + "r", rows + out).scaled(static_cast<float>(adapter.scale())),
              {shared_.at(narrowed), parameter(with_window({linear.name + kAdapterB, dims, storage, {}},
                                                           linear.window ? std::optional(Sliding()) : std::nullopt))});
}

ValueId LayerBuilder::norm(ValueId x, const std::string& name, NormKind kind, double epsilon, const char* dimension) {
  const int64_t width = type(x).shape.back();
  const auto vector = [&](const std::string& full_name, float value) {
    return parameter({full_name, {{dimension, width}}, {full_name, {width}}, {value}});
  };
  Values inputs{x, vector(name + ".weight", 1 - weight_offset(kind))};
  if (kind == NormKind::kLayer) inputs.push_back(vector(name + ".bias", 0));
  return emit(Norm(kind, epsilon), inputs);
}

uint64_t LayerBuilder::site_key(const std::string& site) const { return hash_name(graph().layers.back() + "/" + site); }

ValueId LayerBuilder::dropout(ValueId x, double probability, const std::string& site) {
  if (probability == 0) return x;
  if (!drops_out()) {
    graph().add_unit();
    return x;
  }
  return emit(Dropout(probability, site_key(site)), {x, batch(batch::kRows)});
}

ValueId LayerBuilder::attention(ValueId q, ValueId k, ValueId v, AttentionOptions wanted, const BatchInput& keys,
                                const Values& biases) {
  if (!drops_out()) wanted.dropout = 0;
  if (wanted.mask.window >= std::max(positions(), options_.source_len)) wanted.mask.window = 0;
  wanted.site = site_key("attention");
  wanted.packed = options_.is_packed;
  wanted.shaping.has_table = !biases.empty();
  Values inputs{q, k, v, batch(keys), batch(batch::kRows)};
  inputs.insert(inputs.end(), biases.begin(), biases.end());
  return emit(Attention(wanted), inputs);
}

ValueId LayerBuilder::head(const Head& head) {
  for (int index = first_parameter_; index < count_of(graph().parameters); ++index)
    graph().parameters[index].is_block_matrix = false;
  if (role_.is_reference) return emit_token_losses(*this, head);
  if (options_.purpose == Purpose::kScoring) {
    const ValueId sums = emit(RowSums(options_.scored_rows), {emit_token_losses(*this, head), batch(batch::kRows)});
    add_total({kRowLossesName, sums});
    return sums;
  }
  if (options_.purpose != Purpose::kSampling) {
    Head own = head;
    own.beta = options_.beta;
    if (objective_.facts.compares_pairs)
      own.reference_losses = shared_.at(reference_output_name(count_of(graph().layers) - 1));
    return objective_.add_totals(*this, own);
  }
  Values inputs{head.features, head.table};
  if (head.bias != kNone) inputs.push_back(head.bias);
  const ValueId logits = emit(Product("bsh", "vh", "bsv"), inputs);
  return head.cap > 0 ? emit(SoftCap(head.cap), {logits}) : logits;
}

Initial initial_of_adapter(int64_t width) {
  return {.deviation = 1 / std::sqrt(static_cast<float>(width)), .is_uniform = true};
}

int64_t read_padding_row(const Config& config, int64_t vocabulary, int64_t fallback) {
  if (!config.has("pad_token_id")) return config.is_null("pad_token_id") || fallback >= vocabulary ? kNone : fallback;
  return (config.integer("pad_token_id", 0, -vocabulary, vocabulary - 1) + vocabulary) % vocabulary;
}

Task read_task(const Config& config, std::string_view usual) {
  if (!config.is_classifier()) return {&objective_named(usual)};
  config.allow_only("problem_type", {R"("single_label_classification")", R"("regression")"});
  const std::optional<Config> names = config.object("id2label");
  const int64_t classes = config.size("num_labels", names ? names->keys() : 2);
  if (names && names->keys() != classes)
    config.reject("num_labels", fmt::format("disagrees with the {} of id2label; remove one of them", names->keys()));
  if (config.has("problem_type") && config.lists("problem_type", "regression") != (classes == 1))
    config.reject("problem_type",
                  fmt::format("does not suit {}; a regression has one score, and a classifier two classes or more",
                              counted(classes, "label")));
  return {&objective_named(classes == 1 ? "regress" : "classify"), 0, classes};
}

ActivationKind read_activation(const Config& config, const std::string& key, ActivationKind fallback) {
  using enum ActivationKind;
  const std::vector<std::string> names{
      "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu", "gelu_python", "relu", "silu", "swish", "tanh"};
  constexpr std::array kKinds{kGeluTanh, kGeluTanh, kGeluTanh, kGeluErf, kGeluErf, kRelu, kSilu, kSilu, kTanh};
  return config.has(key) ? kKinds.at(config.choice(key, names)) : fallback;
}

}  // namespace weft
