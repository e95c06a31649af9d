#include "model/layer_builder.hpp"

#include <array>

#include "base/error.hpp"
#include "base/random.hpp"
#include "graph/ops/add.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/dropout.hpp"
#include "graph/ops/product.hpp"

namespace weft {
namespace {

int64_t width_of(const Dims& dims) {
  int64_t width = 1;
  for (const NamedSize& dim : dims) width *= dim.size;
  return width;
}

Parameter weight_of(const Linear& linear) {
  const Linear::Fused place = linear.fused.value_or(Linear::Fused{linear.name, width_of(linear.out), 0});
  const std::string name = place.name + ".weight";
  const int64_t in = width_of(linear.in);
  Dims dims = linear.stored_in_by_out ? linear.in : linear.out;
  const Dims& second = linear.stored_in_by_out ? linear.out : linear.in;
  const Storage storage = linear.stored_in_by_out ? Storage{name, {in, place.width}, count_of(dims), 0, place.start}
                                                  : Storage{name, {place.width, in}, count_of(dims), place.start, 0};
  dims.insert(dims.end(), second.begin(), second.end());
  return {linear.name + ".weight", dims, storage, {0, linear.deviation}};
}

Parameter bias_of(const Linear& linear) {
  const Linear::Fused place = linear.fused.value_or(Linear::Fused{linear.name, width_of(linear.out), 0});
  return {
      linear.name + ".bias", linear.out, {place.name + ".bias", {place.width}, count_of(linear.out), place.start}, {}};
}

}  // namespace

ValueId LayerBuilder::batch(const BatchInput& input, const Dims& sizes) {
  Dims known{{"batch", options_.batch}, {"seq", options_.seq_len}};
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
  const auto [entry, is_new] = shared_.emplace("parameter " + parameter.name, kNone);
  ++uses_.all;
  if (is_new) {
    parameter.is_frozen = freezes_;
    parameter.is_block_matrix = parameter.storage.shape.size() == 2;
    const TensorType type{options_.precision, parameter.shape()};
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

ValueId LayerBuilder::linear(ValueId x, const Linear& linear) {
  const std::string rows = any_factors(type(x).rank() - count_of(linear.in));
  const std::string in = std::string("ijkl").substr(0, linear.in.size());
  const std::string out = std::string("mnop").substr(0, linear.out.size());
  const Product product(rows + in, linear.stored_in_by_out ? in + out : out + in, rows + out);
  const ValueId y = emit(product, {x, parameter(weight_of(linear))});
  return linear.bias ? emit(AddBias(), {y, parameter(bias_of(linear))}) : y;
}

ValueId LayerBuilder::norm(ValueId x, const std::string& name, NormKind kind, double epsilon, const char* dimension) {
  const int64_t width = type(x).shape.back();
  const auto vector = [&](const std::string& full_name, float value) {
    return parameter({full_name, {{dimension, width}}, {full_name, {width}}, {value}});
  };
  Values inputs{x, vector(name + ".weight", 1)};
  if (kind == NormKind::kLayer) inputs.push_back(vector(name + ".bias", 0));
  return emit(Norm(kind, epsilon), inputs);
}

uint64_t LayerBuilder::site_key(const std::string& site) const { return hash_name(graph().layers.back() + "/" + site); }

ValueId LayerBuilder::dropout(ValueId x, double probability, const std::string& site) {
  if (probability == 0) return x;
  if (options_.purpose != Purpose::kTraining) {
    graph().add_unit();
    return x;
  }
  return emit(Dropout(probability, site_key(site)), {x, batch(batch::kRows)});
}

ValueId LayerBuilder::attention(ValueId q, ValueId k, ValueId v, double scale, double dropout, AttentionMask mask) {
  const float probability = options_.purpose == Purpose::kTraining ? static_cast<float>(dropout) : 0;
  if (mask.window >= positions()) mask.window = 0;
  const Attention attend({static_cast<float>(scale), probability, site_key("attention"), options_.is_packed, mask});
  return emit(attend, {q, k, v, batch(batch::kSegments), batch(batch::kRows)});
}

ValueId LayerBuilder::head(const Head& head) {
  for (int index = first_parameter_; index < count_of(graph().parameters); ++index)
    graph().parameters[index].is_block_matrix = false;
  if (options_.purpose != Purpose::kSampling) return objective_.add_totals(*this, head);
  Values inputs{head.features, head.table};
  if (head.bias != kNone) inputs.push_back(head.bias);
  return emit(Product("bsh", "vh", "bsv"), inputs);
}

int64_t read_padding_row(const Config& config, int64_t vocabulary, int64_t fallback) {
  if (!config.has("pad_token_id")) return config.is_null("pad_token_id") ? kNone : fallback;
  return (config.integer("pad_token_id", 0, -vocabulary, vocabulary - 1) + vocabulary) % vocabulary;
}

int64_t read_classes(const Config& config) {
  if (config.lists("problem_type", "regression"))
    config.reject("problem_type", "asks for the objective regress, which weft lacks; remove it, and give classes");
  config.allow_only("problem_type", {R"("single_label_classification")"});
  const std::optional<Config> names = config.object("id2label");
  const int64_t classes = config.size("num_labels", names ? names->keys() : 2);
  if (names && names->keys() != classes)
    config.reject("num_labels", fmt::format("disagrees with the {} of id2label; remove one of them", names->keys()));
  if (classes == 1)
    config.reject(names ? "id2label" : "num_labels",
                  "asks for regression, the objective regress, which weft lacks; give 2 labels or more");
  return classes;
}

ActivationKind read_activation(const Config& config, const std::string& key, ActivationKind fallback) {
  using enum ActivationKind;
  const std::vector<std::string> names{
      "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu", "gelu_python", "relu", "silu", "swish", "tanh"};
  constexpr std::array kKinds{kGeluTanh, kGeluTanh, kGeluTanh, kGeluErf, kGeluErf, kRelu, kSilu, kSilu, kTanh};
  return config.has(key) ? kKinds.at(config.choice(key, names)) : fallback;
}

}  // namespace weft
