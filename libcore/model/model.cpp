#include "model/model.hpp"

#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.hpp"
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
      config.reject("architectures", "names a head that weft does not have for this family; use a causal model");
  }
}

}  // namespace

std::vector<LayerSpec> transformer_layers(int64_t blocks, decltype(LayerSpec::build) embed, const BlockHalf& attend,
                                          const BlockHalf& mlp, decltype(LayerSpec::build) head) {
  std::vector<LayerSpec> layers{{"embedding", std::move(embed)}};
  for (int64_t i = 0; i < blocks; ++i) {
    layers.push_back(
        {fmt::format("block.{}.attention", i), [=](LayerBuilder& b, ValueId x) { return attend(b, x, i); }});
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
#define WEFT_EACH(name) Family{#name, describe_##name},
#include "families.inc"
#undef WEFT_EACH
  };
  if (!config.has("model_type")) config.reject("model_type", "is missing; name the family, such as \"llama\"");
  const Family& family = families.at(config.choice("model_type", transformed(families, &Family::model_type)));

  config.allow_only("quantization_config");
  config.allow_only("pruned_heads", {"{}"});
  config.allow_only("is_encoder_decoder", {"false"});

  ModelSpec model = family.describe(config);
  model.family = family.model_type;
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
    LayerBuilder builder(graph, options, shared, model.task);
    graph.result = graph.layer_outputs.emplace_back(layer.build(builder, graph.result));
    if (layer.splits_after) graph.split_markers.push_back(count_of(graph.layers) - 1);
  }
  return graph;
}

std::vector<Storage> stored_tensors(const Graph& graph) {
  std::vector<Storage> tensors;
  std::set<std::string> seen;
  for (const Parameter& parameter : graph.parameters) {
    if (seen.insert(parameter.storage.name).second)
      tensors.push_back({parameter.storage.name, parameter.storage.shape});
  }
  return tensors;
}

}  // namespace weft
