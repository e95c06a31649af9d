// Turns a layer file's instances into layer specs.

#include <algorithm>
#include <numeric>

#include "graph/ops/router.hpp"
#include "model/compose.hpp"
#include "model/families/families.hpp"
#include "model/layer_file/instances.hpp"

namespace weft {
namespace {

ValueId value_of(LayerBuilder& b, const LayerSource& source) {
  return std::holds_alternative<int>(source) ? b.output_of(std::get<int>(source))
                                             : b.batch(std::get<BatchInput>(source));
}

/// Gives a refusal the place of what was being built.
template <class Build>
ValueId placed(const std::string& place, const std::string& subject, const Build& build) {
  try {
    return build();
  } catch (const LayerFileError&) {
    throw;
  } catch (const InputError& error) {
    throw LayerFileError(fmt::format("{}: {}: {}", place, subject, error.what()));
  }
}

ValueId call(LayerBuilder& b, const TypeUse& use, const LayerInstance& layer, const ModelFacts& model, Values inputs) {
  LayerArguments arguments = use.arguments;
  const ValueId output = placed(arguments.place(), fmt::format("{} ({})", layer.name, use.name),
                                [&] { return use.type(b, {layer.weights, std::move(inputs), arguments, model}); });
  arguments.reject_unasked();
  return output;
}

ValueId call_functions(LayerBuilder& b, const std::vector<TypeUse>& uses, const LayerInstance& layer,
                       const ModelFacts& model, ValueId x) {
  for (const TypeUse& use : uses) {
    const int before = b.parameter_uses().all;
    x = call(b, use, layer, model, {x});
    if (b.parameter_uses().all != before)
      use.arguments.reject(use.name, "has parameters, so it cannot run before or after a layer; make it a layer");
  }
  return x;
}

ValueId build_layer(LayerBuilder& b, const LayerInstance& layer, const ModelFacts& model) {
  Values inputs = transformed(layer.inputs, [&](const LayerSource& source) { return value_of(b, source); });
  if (layer.is_frozen) b.freeze();
  inputs[0] = call_functions(b, layer.before, layer, model, inputs[0]);
  ValueId output = layer.body ? call(b, *layer.body, layer, model, inputs) : inputs[0];
  if (layer.shares && b.parameter_uses().all > 0 && b.parameter_uses().tied == 0) {
    refuse(
        "shares the weights of {}, but that has none of the same names; share between layers of one type, or an "
        "embedding and a head",
        layer.weights);
  }
  if (!layer.shares && b.parameter_uses().tied > 0)
    refuse("has a tensor of the same name as an earlier layer's; rename one of them");
  output = call_functions(b, layer.after, layer, model, output);
  if (layer.residual) {
    const ValueId residual = value_of(b, *layer.residual);
    if (b.type(residual) != b.type(output)) {
      refuse("its output is {}, but its residual is {}; make them equal", to_string(b.type(output)),
             to_string(b.type(residual)));
    }
    output = b.add(residual, output);
  }
  if (b.units_so_far() == 0) refuse("computes nothing; remove it");
  return output;
}

void check_ends_in_one_head(const std::vector<LayerInstance>& layers) {
  std::vector<bool> is_read(layers.size());
  for (const LayerInstance& layer : layers) {
    std::vector<LayerSource> sources = layer.inputs;
    if (layer.residual) sources.push_back(*layer.residual);
    for (const LayerSource& source : sources) {
      if (std::holds_alternative<int>(source)) is_read[std::get<int>(source)] = true;
    }
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    const LayerInstance& layer = layers[i];
    const bool is_last = i + 1 == layers.size();
    const bool is_head = layer.body && layer.body->name == "head";
    if (is_last && (!is_head || !layer.after.empty() || layer.residual)) {
      refuse("{}: {} ends the model, which must end in a head with nothing after it; add a layer of type \"head\"",
             layer.place, layer.name);
    }
    if (!is_last && is_head)
      refuse("{}: {} is a head, which gives the loss; make it the last layer", layer.place, layer.name);
    if (!is_last && !is_read[i])
      refuse("{}: nothing takes the output of {}; name it as an input, or remove it", layer.place, layer.name);
  }
}

Mixture mixture_in(const Graph& graph) {
  Mixture mixture{.has_bias = true};
  for (const Node& node : graph.nodes) {
    const auto* router = dynamic_cast<const Router*>(node.op.get());
    if (router == nullptr) continue;
    mixture.experts = std::gcd(mixture.experts, graph.values[node.inputs[0]].type.shape.back());
    mixture.picks = std::max<int64_t>(mixture.picks, router->options.picks);
    mixture.has_bias = mixture.has_bias && router->options.has_bias;
  }
  return mixture;
}

}  // namespace

ModelSpec describe_layer_file(const Config& config, const LayerTypes& types) {
  const auto file =
      std::make_shared<const LayerFile>(read_layer_file(config.words("text"), config.words("file"), types));
  if (file->layers.empty()) refuse("{}: has no layers to run; list some in order", config.words("file"));
  check_ends_in_one_head(file->layers);
  ModelSpec model{"layer file", file->model.vocabulary, file->model.context, false, ""};
  model.task = file->model.task;
  for (const LayerInstance& layer : file->layers) {
    model.context_is_limit =
        model.context_is_limit || std::ranges::count(layer.inputs, LayerSource(batch::kPositions)) > 0;
    const auto build = [file, &layer](LayerBuilder& b, ValueId /*previous*/) {
      return placed(layer.place, layer.name, [&] { return build_layer(b, layer, file->model); });
    };
    model.layers.push_back({layer.name, build, layer.splits_after});
  }
  model.normalises_batches = std::ranges::any_of(
      file->layers, [](const LayerInstance& layer) { return layer.body && layer.body->name == "batch_norm"; });
  const auto has_experts = [](const LayerInstance& layer) { return layer.body && layer.body->name == "experts"; };
  if (std::ranges::any_of(file->layers, has_experts))
    model.mixture = mixture_in(build_graph(model, {.seq_len = model.context}));
  return model;
}

}  // namespace weft
