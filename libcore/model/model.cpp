#include "model/model.hpp"

#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.hpp"
#include "hf/stacks.hpp"
#include "model/families/families.hpp"
#include "model/layer_builder.hpp"
#include "model/layer_type.hpp"

namespace weft {
namespace {

/// Transformers builds a model by its model_type, so the name of its class matters only for the head that it tells of.
void check_has_no_other_head(const Config& config) {
  for (const nlohmann::json& item : nlohmann::json::parse(config.text()).value("architectures", nlohmann::json())) {
    const std::string name = item.is_string() ? item.get<std::string>() : "";
    if (!name.ends_with("ForCausalLM") &&
        (!name.ends_with("Model") || name.ends_with("DoubleHeadsModel") || name.ends_with("RewardModel")))
      config.reject("architectures",
                    "names a head that weft does not have for this family; use a causal model or a classifier");
  }
}

/// A file's name, and so a function's, has no hyphen.
std::string model_type_of(const std::string& file) { return file == "xlm_roberta" ? "xlm-roberta" : file; }

std::vector<Storage> tensors_of(const Graph& graph, bool (*is_wanted)(const Parameter&)) {
  std::vector<Storage> tensors;
  std::set<std::string> seen;
  for (const Parameter& parameter : graph.parameters) {
    if (is_wanted(parameter) && seen.insert(parameter.storage.name).second)
      tensors.push_back({parameter.storage.name, parameter.storage.shape});
  }
  return tensors;
}

}  // namespace

std::vector<LayerSpec> transformer_layers(int64_t blocks, decltype(LayerSpec::build) embed, const BlockHalf& attend,
                                          const BlockHalf& mlp, decltype(LayerSpec::build) head) {
  std::vector<LayerSpec> layers{{"embedding", std::move(embed)}};
  for (int64_t i = 0; i < blocks; ++i) {
    layers.push_back({fmt::format("block.{}{}", i, mlp ? ".attention" : ""),
                      [=](LayerBuilder& b, ValueId x) { return attend(b, x, i); }});
    if (mlp)
      layers.push_back({fmt::format("block.{}.mlp", i), [=](LayerBuilder& b, ValueId x) { return mlp(b, x, i); }});
  }
  layers.push_back({"head", std::move(head)});
  return layers;
}

ModelSpec describe_model(const Config& config) { return describe_model(config, {}); }

ModelSpec describe_model(const Config& config, const LayerTypes& types) {
  if (config.is_layer_file()) return describe_layer_file(config, types);
  struct Family {
    std::string model_type;
    ModelSpec (*describe)(const Config&);
  };
  const std::array families{
#define WEFT_EACH(name) Family{model_type_of(#name), describe_##name},
#include "families.inc"
#undef WEFT_EACH
  };
  if (!config.has("model_type")) config.reject("model_type", "is missing; name the family, such as \"llama\"");
  const Family& family = families.at(config.choice("model_type", transformed(families, &Family::model_type)));

  if (config.has("quantization_config"))
    config.reject("quantization_config",
                  "is of quantised weights, which weft cannot read; use a copy of the model in bf16, whose config "
                  "lacks this key");
  config.allow_only("pruned_heads", {"{}"});

  ModelSpec model = family.describe(config);
  model.family = family.model_type;
  config.allow_only("is_encoder_decoder", {model.task.facts().has_source ? "true" : "false"});
  if (model.task.facts().writes_text) {
    check_has_no_other_head(config);
    config.allow_only("is_causal", {"true"});
    config.allow_only("loss_type", {R"("ForCausalLM")", R"("ForCausalLMLoss")"});
  }
  return model;
}

Graph build_graph(const ModelSpec& model, const GraphOptions& options) {
  Graph graph;
  SharedValues shared;
  for (const LayerSpec& layer : model.layers) {
    graph.layers.push_back(layer.name);
    const bool is_head = &layer == &model.layers.back();
    LayerBuilder builder(graph, options, shared, model.task, {.is_head = is_head});
    if (model.task.facts().compares_pairs) {
      LayerBuilder reference(graph, options, shared, model.task, {.is_head = is_head, .is_reference = true});
      const int index = count_of(graph.layers) - 1;
      const ValueId output = layer.build(reference, index > 0 ? reference.output_of(index - 1) : kNone);
      shared[reference_output_name(index)] = output;
    }
    graph.result = graph.layer_outputs.emplace_back(layer.build(builder, graph.result));
    if (layer.splits_after) graph.split_markers.push_back(count_of(graph.layers) - 1);
  }
  const auto is_balance = [](const Total& total) { return total.name.starts_with(kBalanceTotal); };
  const auto routers = static_cast<float>(std::ranges::count_if(graph.totals, is_balance));
  for (Total& total : graph.totals) total.loss_weight /= is_balance(total) ? routers : 1;
  return graph;
}

std::vector<Storage> stored_tensors(const Graph& graph) {
  return tensors_of(graph, [](const Parameter& parameter) { return !parameter.is_of_base; });
}

bool is_of_model(const std::string& tensor) { return !is_adapter_tensor(tensor) && !tensor.ends_with(kPickShares); }

std::vector<Storage> model_tensors(const Graph& graph) {
  return tensors_of(graph, [](const Parameter& parameter) { return is_of_model(parameter.storage.name); });
}

}  // namespace weft
