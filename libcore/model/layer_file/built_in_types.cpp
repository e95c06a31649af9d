
#include "base/random.hpp"
#include "graph/ops/embedding.hpp"
#include "model/blocks/attention.hpp"
#include "model/blocks/experts.hpp"
#include "model/blocks/mlp.hpp"
#include "model/compose.hpp"
#include "model/layer_type.hpp"
#include "model/rotary.hpp"

namespace weft {
namespace {

/// In ActivationKind's order.
const std::vector<std::string>& activation_names() {
  static const std::vector<std::string> kNames{"gelu_tanh", "gelu", "relu", "silu", "tanh"};
  return kNames;
}

int64_t width_of(const LayerBuilder& b, ValueId x) { return b.type(x).shape.back(); }

ValueId embedding(LayerBuilder& b, const LayerCall& call) {
  const int64_t width = call.arguments.size("width");
  const std::string name = call.name + ".weight";
  const Initial initial{0, call.model.deviation};
  const auto reads = [&](const BatchInput& input) { return call.inputs == Values{b.batch(input)}; };
  if (reads(batch::kTokens) || (call.model.task.facts().has_source && reads(batch::kSource)))
    return b.emit(Embedding(), {b.vocabulary_table(name, call.model.vocabulary, width, initial), call.inputs[0]});
  if (reads(batch::kPositions))
    return b.emit(Embedding(), {b.table(name, {"position", call.model.context}, width, initial), call.inputs[0]});
  if (!reads(batch::kTokenTypes))
    refuse(R"(looks up ids; give it input = "batch.tokens", "batch.positions" or "batch.token_types")");
  if (call.model.task.token_types == 0)
    refuse("reads token types; give their number as token_types, at the top of the file");
  return b.emit(Embedding(),
                {b.table(name, {"token_type", call.model.task.token_types}, width, initial), call.inputs[0]});
}

ValueId linear(LayerBuilder& b, const LayerCall& call) {
  const ValueId x = call.features(b);
  const size_t split = call.arguments.choice("shard", {"none", "outputs", "inputs"});
  const Dims in{{split == 2 ? "mlp" : "in", width_of(b, x)}};
  const Dims out{{split == 1 ? "mlp" : "out", call.arguments.size("width", width_of(b, x))}};
  return b.linear(x, {call.name, in, out, call.model.deviation, call.arguments.flag("bias", false)});
}

ValueId norm(NormKind kind, LayerBuilder& b, const LayerCall& call) {
  if (kind == NormKind::kLayer && !call.arguments.flag("bias", true)) kind = NormKind::kCentred;
  if (kind == NormKind::kRms && call.arguments.flag("from_one", false)) kind = NormKind::kRmsFromOne;
  return b.norm(call.features(b), call.name, kind, call.arguments.number("eps", 1e-5, 0, 1));
}

/// `rope` has the keys of Hugging Face's rope_parameters.
std::optional<Constant> rotary_table_of(LayerArguments& arguments, int64_t head_dim, const LayerBuilder& b) {
  const std::optional<std::string> rope = arguments.table("rope");
  if (!rope) return std::nullopt;
  if (head_dim % 2 != 0)
    arguments.reject("rope", fmt::format("needs heads of an even width, and these have {}", head_dim));
  try {
    const Config config(R"({"rope_parameters": )" + *rope + "}", "rope");
    config.allow_only_keys("rope_parameters", {"rope_type", "rope_theta", "factor", "low_freq_factor",
                                               "high_freq_factor", "original_max_position_embeddings", "beta_fast",
                                               "beta_slow", "attention_factor", "short_factor", "long_factor"});
    Constant table = rotary_table(read_rotary(config, head_dim), b.positions(), b.context());
    table.name += fmt::format(".{:x}", fold(hash_name(*rope), head_dim));
    return table;
  } catch (const InputError& error) {
    const std::string message = error.what();
    arguments.reject("rope", "is wrong: " + message.substr(message.find(' ') + 1));
  }
}

void shape_scores(const LayerCall& call, AttentionBlock& block) {
  LayerArguments& arguments = call.arguments;
  block.shaping.cap = static_cast<float>(arguments.number("soft_cap", 0, 0, 1e6));
  if (arguments.flag("alibi", false)) block.shaping.alibi_heads = static_cast<int32_t>(block.heads);
  if (const int64_t buckets = arguments.integer("buckets", 0, 4, kMostBuckets); buckets > 0) {
    block.buckets = {call.name + ".relative_attention_bias.weight", buckets,
                     arguments.integer("max_distance", 4 * buckets, buckets / 2 + 1, kFurthestBucket),
                     call.model.deviation};
  }
  const bool has_alibi = block.shaping.alibi_heads > 0;
  if (int{block.shaping.cap > 0} + int{has_alibi} + int{block.buckets.has_value()} > 1)
    refuse("has more than one of soft_cap, alibi and buckets; keep one");
  if ((has_alibi || block.buckets) && block.kv_heads != block.heads)
    arguments.reject("kv_heads", "must be as many as the heads, for biases by distance; remove it");
  if (has_alibi && !block.mask.is_causal) arguments.reject("alibi", "is for causal attention; use buckets");
}

ValueId attention(LayerBuilder& b, const LayerCall& call) {
  LayerArguments& arguments = call.arguments;
  const bool is_across = call.inputs.size() == 2;
  const auto tokens = [&](ValueId input) { return LayerCall{call.name, {input}, arguments, call.model}.tokens(b); };
  const ValueId x = is_across ? tokens(call.inputs[0]) : call.tokens(b);
  const bool is_of_source = b.is_of_source(tokens(call.inputs.back()));
  if (is_across && (!is_of_source || b.is_of_source(x)))
    refuse("with two inputs is cross-attention, which needs the target's features and then the source's");
  const int64_t heads = arguments.size("heads");
  const int64_t kv_heads = arguments.size("kv_heads", heads);
  if (heads % kv_heads != 0) arguments.reject("kv_heads", fmt::format("must divide the {} heads", heads));
  if (!arguments.has("head_dim") && width_of(b, x) % heads != 0) {
    arguments.reject("heads", fmt::format("must divide the input's width, {}; or give head_dim", width_of(b, x)));
  }
  const int64_t head_dim = arguments.size("head_dim", width_of(b, x) / heads);
  const bool bias = arguments.flag("bias", false);
  const Objective::Facts& task = call.model.task.facts();
  const AttentionMask mask =
      is_across ? AttentionMask{false}
                : AttentionMask{arguments.flag("causal", task.writes_text || (task.has_source && !is_of_source)),
                                arguments.size("window", 0)};
  const int64_t rotated = arguments.integer("rope_width", head_dim, 2, head_dim);
  const std::optional<Constant> table = is_of_source ? std::nullopt : rotary_table_of(arguments, rotated, b);
  AttentionBlock block{.names = projection_names(call.name),
                       .heads = heads,
                       .kv_heads = kv_heads,
                       .head_dim = head_dim,
                       .deviation = call.model.deviation,
                       .qkv_bias = bias,
                       .output_bias = bias,
                       .rotary_table = table,
                       .dropout = arguments.number("dropout", 0, 0, 1),
                       .mask = mask,
                       .is_of_source = is_of_source,
                       .other = is_across ? call.inputs[1] : kNone};
  if (table) block.rotates_neighbours = arguments.flag("rope_interleaved", false);
  if (arguments.has("scale")) block.scale = arguments.number("scale", 1, 1e-6, 1e6);
  if (!is_across) shape_scores(call, block);
  return block.build(b, x);
}

ValueId mlp(LayerBuilder& b, const LayerCall& call) {
  const ValueId x = call.tokens(b);
  const MlpBlock block{
      .gate = call.arguments.flag("gated", false) ? call.name + ".gate_proj" : "",
      .up = call.name + ".up_proj",
      .down = call.name + ".down_proj",
      .inner = call.arguments.size("width", 4 * width_of(b, x)),
      .activation = static_cast<ActivationKind>(call.arguments.choice("activation", activation_names())),
      .deviation = call.model.deviation,
      .bias = call.arguments.flag("bias", false)};
  return block.build(b, x);
}

ValueId experts(LayerBuilder& b, const LayerCall& call) {
  LayerArguments& arguments = call.arguments;
  const ValueId x = call.tokens(b);
  if (b.is_of_source(x)) refuse("is not for an encoder-decoder's source; use an mlp there");
  ExpertsBlock block{.name = call.name,
                     .experts = arguments.integer("experts", std::nullopt, 1, kMostExperts),
                     .inner = arguments.size("width", width_of(b, x)),
                     .deviation = call.model.deviation,
                     .shared_name = "shared_expert",
                     .shared_inner = arguments.integer("shared_width", 0, 0, kLargestConfigSize)};
  if (arguments.has("activation"))
    block.activation = static_cast<ActivationKind>(arguments.choice("activation", activation_names()));
  RouterOptions& router = block.router;
  router.picks = static_cast<int>(arguments.integer("picks", std::nullopt, 1, block.experts));
  router.is_sigmoid = arguments.choice("scores", {"softmax", "sigmoid"}) == 1;
  router.normalises = arguments.flag("normalize", router.picks > 1);
  router.scale = static_cast<float>(arguments.number("scale", 1, 1e-6, 1e6));
  router.groups = static_cast<int>(arguments.integer("groups", 1, 1, kMostExpertGroups));
  router.kept_groups = static_cast<int>(arguments.integer("kept_groups", router.groups, 1, router.groups));
  router.has_bias = arguments.flag("router_bias", false);
  if (const std::string fault = fault_of_groups(router, block.experts); !fault.empty())
    arguments.reject("groups", fault);
  return block.build(b, x);
}

ValueId head(LayerBuilder& b, const LayerCall& call) {
  const ValueId x = call.tokens(b);
  if (b.is_of_source(x)) refuse("is given the source's features; give it the target's");
  const int64_t labels = call.model.task.labels;
  const std::string name = call.name + ".weight";
  const Initial initial{0, call.model.deviation};
  const ValueId table = labels > 0 ? b.table(name, {"labels", labels}, width_of(b, x), initial)
                                   : b.vocabulary_table(name, call.model.vocabulary, width_of(b, x), initial);
  const ValueId bias = call.arguments.flag("bias", false) ? b.bias_beside(table, call.name + ".bias") : kNone;
  return b.head({x, table, labels > 0 ? labels : call.model.vocabulary, bias,
                 labels == 1 ? 0 : static_cast<float>(call.arguments.number("soft_cap", 0, 0, 1e6))});
}

ValueId dropout(LayerBuilder& b, const LayerCall& call) {
  const double rate = call.arguments.number("rate", std::nullopt, 0, 1);
  return rate > 0 ? b.dropout(call.features(b), rate, std::to_string(b.units_so_far()))
                  : compose::scale(b, call.features(b), 1);
}

const Values& several_inputs(const LayerCall& call) {
  if (call.inputs.size() < 2) refuse(R"(needs at least two inputs; name them, as input = ["a", "previous"])");
  return call.inputs;
}

ValueId combine(ValueId (*pair)(LayerBuilder&, ValueId, ValueId), LayerBuilder& b, const LayerCall& call) {
  ValueId all = several_inputs(call).front();
  for (size_t i = 1; i < call.inputs.size(); ++i) all = pair(b, all, call.inputs[i]);
  return all;
}

ValueId slice(LayerBuilder& b, const LayerCall& call) {
  const ValueId x = call.tokens(b);
  const int64_t first = call.arguments.integer("first", 0, 0, width_of(b, x) - 1);
  return compose::slice(b, x, -1, first, call.arguments.integer("end", width_of(b, x), first + 1, width_of(b, x)));
}

}  // namespace

LayerTypes::LayerTypes()
    : types_{{"embedding", embedding},
             {"linear", linear},
             {"layer_norm", std::bind_front(norm, NormKind::kLayer)},
             {"rms_norm", std::bind_front(norm, NormKind::kRms)},
             {"attention", attention},
             {"mlp", mlp},
             {"experts", experts},
             {"head", head},
             {"dropout", dropout},
             {"add", std::bind_front(combine, compose::add)},
             {"multiply", std::bind_front(combine, compose::multiply)},
             {"slice", slice}} {
  types_.merge(image_layer_types());
  add("concat", [](LayerBuilder& b, const LayerCall& call) { return compose::concat(b, several_inputs(call), -1); });
  add("softmax", [](LayerBuilder& b, const LayerCall& call) { return compose::softmax(b, call.tokens(b)); });
  add("scale", [](LayerBuilder& b, const LayerCall& call) {
    return compose::scale(b, call.features(b), call.arguments.number("factor", 1), call.arguments.number("offset", 0));
  });
  const auto add_function = [&](const std::string& name, auto kind) {
    add(name, [kind](LayerBuilder& b, const LayerCall& call) { return compose::apply(b, kind, call.features(b)); });
  };
  for (size_t i = 0; i < activation_names().size(); ++i)
    add_function(activation_names()[i], static_cast<ActivationKind>(i));
  for (size_t i = 0; i < kFunctionNames.size(); ++i) add_function(kFunctionNames.at(i), static_cast<FunctionKind>(i));
}

void LayerTypes::add(const std::string& name, LayerType type) {
  if (!types_.emplace(name, std::move(type)).second) fail("there is already a layer type named {}", name);
}

}  // namespace weft
