
#include "base/random.hpp"
#include "graph/ops/embedding.hpp"
#include "model/blocks/attention.hpp"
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
  if (reads(batch::kTokens))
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
  const ValueId x = call.tokens(b);
  const size_t split = call.arguments.choice("shard", {"none", "outputs", "inputs"});
  const Dims in{{split == 2 ? "mlp" : "in", width_of(b, x)}};
  const Dims out{{split == 1 ? "mlp" : "out", call.arguments.size("width", width_of(b, x))}};
  return b.linear(x, {call.name, in, out, call.model.deviation, call.arguments.flag("bias", false)});
}

ValueId norm(NormKind kind, LayerBuilder& b, const LayerCall& call) {
  return b.norm(call.tokens(b), call.name, kind, call.arguments.number("eps", 1e-5, 0, 1));
}

/// `rope` has the keys of Hugging Face's rope_parameters.
std::optional<Constant> rotary_table_of(LayerArguments& arguments, int64_t head_dim, int64_t positions) {
  const std::optional<std::string> rope = arguments.table("rope");
  if (!rope) return std::nullopt;
  if (head_dim % 2 != 0)
    arguments.reject("rope", fmt::format("needs heads of an even width, and these have {}", head_dim));
  try {
    const Config config(R"({"rope_parameters": )" + *rope + "}", "rope");
    config.allow_only_keys("rope_parameters", {"rope_type", "rope_theta", "factor", "low_freq_factor",
                                               "high_freq_factor", "original_max_position_embeddings"});
    Constant table = rotary_table(rotary_frequencies(config, head_dim), positions);
    table.name += fmt::format(".{:x}", fold(hash_name(*rope), head_dim));
    return table;
  } catch (const InputError& error) {
    const std::string message = error.what();
    arguments.reject("rope", "is wrong: " + message.substr(message.find(' ') + 1));
  }
}

ValueId attention(LayerBuilder& b, const LayerCall& call) {
  LayerArguments& arguments = call.arguments;
  const ValueId x = call.tokens(b);
  const int64_t heads = arguments.size("heads");
  const int64_t kv_heads = arguments.size("kv_heads", heads);
  if (heads % kv_heads != 0) arguments.reject("kv_heads", fmt::format("must divide the {} heads", heads));
  if (!arguments.has("head_dim") && width_of(b, x) % heads != 0) {
    arguments.reject("heads", fmt::format("must divide the input's width, {}; or give head_dim", width_of(b, x)));
  }
  const int64_t head_dim = arguments.size("head_dim", width_of(b, x) / heads);
  const bool bias = arguments.flag("bias", false);
  const AttentionMask mask{arguments.flag("causal", call.model.task.facts().writes_text), arguments.size("window", 0)};
  const std::optional<Constant> table = rotary_table_of(arguments, head_dim, b.positions());
  const AttentionBlock block{.names = projection_names(call.name),
                             .heads = heads,
                             .kv_heads = kv_heads,
                             .head_dim = head_dim,
                             .deviation = call.model.deviation,
                             .qkv_bias = bias,
                             .output_bias = bias,
                             .rotary_table = table,
                             .dropout = arguments.number("dropout", 0, 0, 1),
                             .mask = mask};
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

ValueId head(LayerBuilder& b, const LayerCall& call) {
  const ValueId x = call.tokens(b);
  const int64_t labels = call.model.task.labels;
  const std::string name = call.name + ".weight";
  const Initial initial{0, call.model.deviation};
  const ValueId table = labels > 0 ? b.table(name, {"labels", labels}, width_of(b, x), initial)
                                   : b.vocabulary_table(name, call.model.vocabulary, width_of(b, x), initial);
  const ValueId bias = call.arguments.flag("bias", false) ? b.bias_beside(table, call.name + ".bias") : kNone;
  return b.head({x, table, labels > 0 ? labels : call.model.vocabulary, bias});
}

ValueId dropout(LayerBuilder& b, const LayerCall& call) {
  const double rate = call.arguments.number("rate", std::nullopt, 0, 1);
  return rate > 0 ? b.dropout(call.tokens(b), rate, std::to_string(b.units_so_far()))
                  : compose::scale(b, call.tokens(b), 1);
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
             {"head", head},
             {"dropout", dropout},
             {"add", std::bind_front(combine, compose::add)},
             {"multiply", std::bind_front(combine, compose::multiply)},
             {"slice", slice}} {
  add("concat", [](LayerBuilder& b, const LayerCall& call) { return compose::concat(b, several_inputs(call), -1); });
  add("softmax", [](LayerBuilder& b, const LayerCall& call) { return compose::softmax(b, call.tokens(b)); });
  add("scale", [](LayerBuilder& b, const LayerCall& call) {
    return compose::scale(b, call.tokens(b), call.arguments.number("factor", 1), call.arguments.number("offset", 0));
  });
  const auto add_function = [&](const std::string& name, auto kind) {
    add(name, [kind](LayerBuilder& b, const LayerCall& call) { return compose::apply(b, kind, call.tokens(b)); });
  };
  for (size_t i = 0; i < activation_names().size(); ++i)
    add_function(activation_names()[i], static_cast<ActivationKind>(i));
  for (size_t i = 0; i < kFunctionNames.size(); ++i) add_function(kFunctionNames.at(i), static_cast<FunctionKind>(i));
}

void LayerTypes::add(const std::string& name, LayerType type) {
  if (!types_.emplace(name, std::move(type)).second) fail("there is already a layer type named {}", name);
}

}  // namespace weft
