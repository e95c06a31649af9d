#include <fmt/format.h>

#include <cmath>

#include "model/blocks/decoder.hpp"

namespace weft {

Decoder::Decoder(const Config& config, const Defaults& defaults, const Keys& keys)
    : class_prefix(defaults.class_prefix),
      task(read_task(config, "causal")),
      vocabulary(config.size("vocab_size", defaults.vocabulary)),
      context(config.size(config.spelling(keys.context, Keys().context), defaults.context)),
      hidden(config.size(config.spelling(keys.hidden, Keys().hidden), defaults.hidden)),
      inner(config.size(keys.inner, defaults.inner == 0 ? 4 * hidden : defaults.inner)),
      blocks(config.integer(config.spelling(keys.blocks, Keys().blocks), defaults.blocks, 1, kMostBlocks)),
      heads(config.size(config.spelling(keys.heads, Keys().heads), defaults.heads)),
      kv_heads(config.size(keys.kv_heads,
                           defaults.kv_heads == 0 || config.is_null(keys.kv_heads) ? heads : defaults.kv_heads)),
      head_dim(config.size(keys.head_dim, defaults.head_dim == 0 ? hidden / heads : defaults.head_dim)),
      epsilon(config.number(keys.epsilon, defaults.epsilon, 0, 1)),
      attention_dropout(config.probability("attention_dropout", 0)),
      deviation(static_cast<float>(config.number(keys.deviation, 0.02, 0, 100))),
      activation(read_activation(config, keys.activation, defaults.activation)),
      tied(config.flag("tie_word_embeddings", defaults.tied)),
      // The older families' embeddings have no padding row, so only their classifiers look at the key.
      padding_row(*keys.head_dim != 0 ? read_padding_row(config, vocabulary, defaults.padding_token) : kNone),
      score_scales(blocks, 1 / std::sqrt(head_dim)),
      windows(blocks),
      has_experts(blocks) {
  const std::string heads_key = config.spelling(keys.heads, Keys().heads);
  if (*keys.head_dim == 0 && hidden % heads != 0)
    config.reject(heads_key, fmt::format("must divide the width, {}", hidden));
  if (heads % kv_heads != 0) config.reject(keys.kv_heads, fmt::format("must divide the {} query heads", heads));
  if (head_dim == 0 || (defaults.rotary && defaults.rotary->share_key == nullptr && head_dim % 2 != 0)) {
    config.reject(config.has(keys.head_dim) ? keys.head_dim : heads_key,
                  fmt::format("gives heads of width {}; rotary embeddings need an even width", head_dim));
  }
  if (defaults.rotary) rotary = read_rotary(config, head_dim, *defaults.rotary);
  task.pools_last = task.facts().labels_rows;
  if (task.pools_last) task.padding_token = read_padding_row(config, vocabulary, defaults.padding_token);
}

int64_t read_window(const Config& config, int64_t usual) {
  return config.is_null("sliding_window") ? 0 : config.integer("sliding_window", usual, 1, INT32_MAX);
}

void Decoder::read_layer_types(const Config& config, int64_t window, const std::function<bool(int64_t)>& usual) {
  const std::vector<size_t> types = config.choices("layer_types", {"full_attention", "sliding_attention"});
  if (config.has("layer_types") && std::ssize(types) != blocks)
    config.reject("layer_types", fmt::format("must have one entry for each of the {} layers", blocks));
  for (int64_t i = 0; i < blocks; ++i) windows[i] = (types.empty() ? usual(i) : types[i] == 1) ? window : 0;
}

void Decoder::read_windows_by_layer(const Config& config) {
  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  const int64_t first_sliding = config.integer("max_window_layers", 28, 0, kLargestConfigSize);
  read_layer_types(config, window, [&](int64_t block) { return block >= first_sliding; });
  if (window == 0 && config.lists("layer_types", "sliding_attention"))
    config.reject("layer_types", "has sliding_attention, which needs use_sliding_window and a sliding_window");
}

void Decoder::read_experts(const Config& config, const SizeKey& count, const SizeKey& width, int64_t usual_picks) {
  // Transformers takes each of these for the family's own key.
  std::string key = count.name;
  for (const char* other : {"num_experts", "num_local_experts"})
    key = !config.has(key) && config.has(other) ? other : key;
  experts.experts = config.integer(key, count.fallback, 1, kMostExperts);
  experts.inner = config.size(width.name, width.fallback);
  experts.activation = activation;
  experts.deviation = deviation;
  experts.router.picks = static_cast<int>(config.size("num_experts_per_tok", usual_picks));
  if (experts.router.picks > experts.experts)
    config.reject("num_experts_per_tok", fmt::format("must be at most the {} experts", experts.experts));
  balance_weight = config.number("router_aux_loss_coef", Balancing().balance_weight, 0, 1e6);
  has_experts.assign(blocks, true);
}

void Decoder::read_sparse_layers(const Config& config) {
  const std::vector<int64_t> dense = config.integers("mlp_only_layers");
  const int64_t step = config.size("decoder_sparse_step", 1);
  for (int64_t i = 0; i < blocks; ++i) has_experts[i] = (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
}

void make_gemma(Decoder& model, const Config& config, int64_t period) {
  config.allow_only("use_bidirectional_attention", {"false"});
  model.norm = NormKind::kRmsFromOne;
  model.embedding_scale = std::sqrt(model.hidden);
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  if (period == 0) return;
  model.names.after_attention = "post_attention_layernorm";
  model.names.mlp_norm = "pre_feedforward_layernorm";
  model.names.after_mlp = "post_feedforward_layernorm";
  model.score_scales.assign(model.blocks, 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256)));
  if (config.is_null("sliding_window"))
    config.reject("sliding_window", "is null; give the window of the sliding layers");
  model.read_layer_types(config, read_window(config), [&](int64_t block) { return (block + 1) % period != 0; });
}

}  // namespace weft
