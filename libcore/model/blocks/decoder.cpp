#include "model/blocks/decoder.hpp"

#include <fmt/format.h>

#include "graph/ops/embedding.hpp"
#include "model/blocks/attention.hpp"
#include "model/blocks/mlp.hpp"

namespace weft {
namespace {

/// Builds one layer of a decoder.
class DecoderLayer {
 public:
  DecoderLayer(const Decoder& model, LayerBuilder& builder, int64_t depth = 0)
      : model_(model),
        names_(model.names),
        b_(builder),
        depth_(depth),
        block_(fmt::format("{}{}.{}.", names_.base, names_.blocks, depth)) {}

  ValueId embed() {
    ValueId x = b_.emit(Embedding(model_.padding_row), {embedding_table(), b_.batch(batch::kTokens)});
    x = projected(scaled(x, model_.embedding_scale), names_.project_in, model_.hidden);
    if (!names_.positions.empty()) {
      const ValueId places =
          b_.table(names_.base + names_.positions + ".weight",
                   {"position", model_.context + model_.task.first_position}, model_.hidden, {0, model_.deviation});
      x = b_.add(x, b_.emit(Embedding(), {places, b_.batch(batch::kPositions)}));
    }
    return b_.dropout(normed(x, names_.base, names_.embedding_norm), model_.embedding_dropout, "output");
  }

  ValueId attention_half(ValueId x) {
    return half(x, names_.attention_norm, model_.attention_output_dropout, &DecoderLayer::attend);
  }
  ValueId mlp_half(ValueId x) { return half(x, names_.mlp_norm, model_.mlp_output_dropout, &DecoderLayer::mlp); }

  /// The two outputs are added first, so that under tp one reduction may serve both.
  ValueId parallel_block(ValueId x) {
    const ValueId input = normed(x, block_, names_.attention_norm);
    const ValueId attended = b_.dropout(attend(input), model_.attention_output_dropout, "attention output");
    const ValueId own = mlp(names_.mlp_norm.empty() ? input : normed(x, block_, names_.mlp_norm));
    const double dropout = model_.mlp_output_dropout;
    return b_.add(x, model_.drops_out_of_sum ? b_.dropout(b_.add(attended, own), dropout, "output")
                                             : b_.add(attended, b_.dropout(own, dropout, "output")));
  }

  ValueId head(ValueId x) {
    const int64_t width = model_.embedding_width;
    x = projected(normed(x, names_.base, names_.final_norm), names_.project_out, width);
    if (const int64_t labels = model_.task.labels; labels > 0)
      return b_.head({x, b_.table("score.weight", {"labels", labels}, width, {0, model_.deviation}), labels});
    const ValueId table =
        model_.tied ? embedding_table()
                    : b_.vocabulary_table(names_.head + ".weight", model_.vocabulary, width, {0, model_.deviation});
    const ValueId bias = model_.head_bias ? b_.bias_beside(table, names_.head + ".bias") : kNone;
    return b_.head({scaled(x, model_.logit_scale), table, model_.vocabulary, bias, model_.logit_cap});
  }

 private:
  ValueId embedding_table() {
    return b_.vocabulary_table(names_.base + names_.embedding + ".weight", model_.vocabulary, model_.embedding_width,
                               {0, model_.deviation, model_.padding_row});
  }

  ValueId scaled(ValueId x, double factor) { return factor == 1 ? x : compose::scale(b_, x, factor); }

  ValueId normed(ValueId x, const std::string& within, const std::string& name) {
    return name.empty() ? x : b_.norm(x, within + name, model_.norm, model_.epsilon);
  }

  ValueId projected(ValueId x, const std::string& name, int64_t width) {
    if (name.empty()) return x;
    return b_.linear(
        x, {names_.base + name, {{"hidden", b_.type(x).shape.back()}}, {{"features", width}}, model_.deviation});
  }

  ValueId half(ValueId x, const std::string& norm, double dropout, ValueId (DecoderLayer::*inside)(ValueId)) {
    const bool is_norm_last = model_.order == Decoder::Order::kNormLast;
    const ValueId input = is_norm_last ? x : normed(x, block_, norm);
    const ValueId sum =
        b_.add(model_.adds_to_normed_input ? input : x, b_.dropout((this->*inside)(input), dropout, "output"));
    return is_norm_last ? normed(sum, block_, norm) : sum;
  }

  [[nodiscard]] std::optional<Constant> rotation() const {
    const bool has_own = model_.rotary_of_windows && model_.windows.at(depth_) > 0;
    const std::optional<Rotary>& rotary = has_own ? model_.rotary_of_windows : model_.rotary;
    if (!rotary) return std::nullopt;
    Constant table = rotary_table(*rotary, b_.positions(), b_.context());
    if (has_own) table.name += ".of_windows";
    return table;
  }

  ValueId attend(ValueId x) {
    const std::string name = block_ + names_.attention;
    const std::optional<Constant> table = rotation();
    if (model_.latent_attention && table) return model_.latent_attention->build(b_, x, name, *table);
    AttentionBlock attention{.names = projection_names(name),
                             .heads = model_.heads,
                             .kv_heads = model_.kv_heads,
                             .head_dim = model_.head_dim,
                             .deviation = model_.deviation,
                             .output_deviation = model_.output_deviation,
                             .qkv_bias = model_.qkv_bias,
                             .output_bias = model_.output_bias,
                             .stored_in_by_out = model_.stored_in_by_out,
                             .is_fused_by_head = model_.is_fused_by_head,
                             .head_norm_epsilon = model_.epsilon,
                             .head_norm_kind = model_.norm,
                             .rotary_table = table,
                             .rotates_neighbours = model_.rotates_neighbours,
                             .scale = model_.score_scales.at(depth_),
                             .dropout = model_.attention_dropout,
                             .mask = {.window = model_.windows.at(depth_)},
                             .shaping = model_.shaping};
    if (!names_.fused_qkv.empty()) {
      const std::string& fused = attention.fused_name = name + "." + names_.fused_qkv;
      attention.names = {fused + ".q", fused + ".k", fused + ".v"};
    }
    attention.names[3] = name + "." + names_.output;
    if (model_.normalises_heads) attention.head_norms = {name + ".q_norm", name + ".k_norm"};
    return normed(attention.build(b_, x), block_, names_.after_attention);
  }

  ValueId mlp(ValueId x) {
    if (model_.has_experts.at(depth_)) {
      ExpertsBlock experts = model_.experts;
      experts.name = block_ + experts.name;
      return experts.build(b_, x);
    }
    const auto own = [&](const std::string& name) { return name.empty() ? name : block_ + name; };
    const MlpBlock dense{.gate = own(names_.gate),
                         .up = own(names_.up),
                         .down = own(names_.down),
                         .fused_name = own(names_.fused_gate_up),
                         .inner = model_.inner,
                         .activation = model_.activation,
                         .deviation = model_.deviation,
                         .output_deviation = model_.output_deviation,
                         .bias = model_.mlp_bias,
                         .stored_in_by_out = model_.stored_in_by_out};
    return normed(dense.build(b_, x), block_, names_.after_mlp);
  }

  const Decoder& model_;
  const Decoder::Names& names_;
  LayerBuilder& b_;
  int64_t depth_;
  std::string block_;
};

}  // namespace

ModelSpec Decoder::describe() const {
  const auto model = std::make_shared<const Decoder>(*this);
  const auto of_block = [&](ValueId (DecoderLayer::*part)(ValueId)) -> BlockHalf {
    return [=](LayerBuilder& b, ValueId x, int64_t depth) { return (DecoderLayer(*model, b, depth).*part)(x); };
  };
  const bool is_parallel = order == Order::kParallel;
  ModelSpec spec{"", vocabulary, context, context_is_limit, names.base.substr(0, names.base.find('.') + 1)};
  spec.layers = transformer_layers(
      blocks, [=](LayerBuilder& b, ValueId) { return DecoderLayer(*model, b).embed(); },
      of_block(is_parallel ? &DecoderLayer::parallel_block : &DecoderLayer::attention_half),
      is_parallel ? BlockHalf() : of_block(&DecoderLayer::mlp_half),
      [=](LayerBuilder& b, ValueId x) { return DecoderLayer(*model, b).head(x); });
  spec.task = task;
  if (task.labels > 0) spec.head_prefixes = {"score."};
  if (std::ranges::count(has_experts, true) > 0)
    spec.mixture = {experts.experts, experts.router.picks, experts.router.has_bias, balance_weight};
  spec.class_prefix = class_prefix;
  return spec;
}

}  // namespace weft
