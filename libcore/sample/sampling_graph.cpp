#include "sample/sampling_graph.hpp"

#include "base/error.hpp"
#include "graph/builder.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/cached_attention.hpp"
#include "graph/ops/einsum.hpp"
#include "graph/ops/embedding.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/soft_cap.hpp"

namespace weft {
namespace {

/// A constant lasts from run to run. This one has no values, so that making another executor leaves it as it is.
ValueId add_cache(Graph& graph, const TensorType& type) {
  const int index = count_of(graph.constants);
  graph.constants.push_back({fmt::format("cache.{}", index), type.shape, [] { return std::vector<float>(); }});
  return graph.add_value({type, Source::kConstant, index});
}

void attend_to_caches(Graph& graph, const SamplingShape& shape) {
  for (Node& node : graph.nodes) {
    if (node.op->name() != Attention::kName) continue;
    const AttentionOptions options = static_cast<const Attention&>(*node.op).options;
    const Shape keys = graph.values[node.inputs[1]].type.shape;
    const TensorType cache{shape.precision, {shape.slots, keys[2], shape.window, keys[3]}};
    node.op = std::make_shared<CachedAttention>(options.scale, options.mask.window, options.shaping);
    node.inputs.resize(3);
    node.inputs.insert(node.inputs.end(), {graph.add_input(batch::kCachePlaces, {keys[0], keys[1]}),
                                           graph.add_input(batch::kCacheSlots, {keys[0], keys[1]}),
                                           add_cache(graph, cache), add_cache(graph, cache)});
    node.outputs.resize(1);
    node.addends.resize(1);
  }
}

/// The head looks its rows up in the features, as in a table. `token_factor` is b or s; the other has a size of 1.
void narrow_head(Graph& graph, char token_factor, int64_t wanted) {
  const auto cap = std::dynamic_pointer_cast<const SoftCap>(graph.nodes.back().op);
  if (cap) graph.nodes.pop_back();
  const Node head = graph.nodes.back();
  if (head.op->name() != Product::kName || (!cap && head.outputs.front() != graph.result))
    fail("the model's last op is not its head");
  graph.nodes.pop_back();
  Builder builder(graph);
  Values inputs = head.inputs;
  const ValueId features = builder.emit(Einsum({"bsh"}, {token_factor, 'h'}), {inputs[0]});
  inputs[0] = builder.emit(Embedding(), {features, builder.input_of(batch::kWanted, {1, wanted})});
  const ValueId logits = builder.emit(static_cast<const Product&>(*head.op), inputs);
  graph.result = graph.layer_outputs.back() = cap ? builder.emit(*cap, {logits}) : logits;
}

}  // namespace

Graph sampling_graph(const TrainedModel& model, const SamplingShape& shape, int64_t tokens,
                     int64_t vocabulary_multiple) {
  // With a cache each token is a row, so that the tables of positions depend on the window alone.
  Graph graph = build_graph(model.spec, {.purpose = Purpose::kSampling,
                                         .batch = model.can_cache ? tokens : 1,
                                         .seq_len = model.can_cache ? 1 : tokens,
                                         .precision = shape.precision,
                                         .vocabulary_multiple = vocabulary_multiple,
                                         .positions = shape.window,
                                         .source_len = shape.source});
  if (model.can_cache) attend_to_caches(graph, shape);
  narrow_head(graph, model.can_cache ? 'b' : 's', std::min(shape.slots, tokens));
  return graph;
}

}  // namespace weft
