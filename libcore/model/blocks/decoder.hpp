#pragma once

#include "model/blocks/experts.hpp"
#include "model/blocks/latent_attention.hpp"
#include "model/layer_builder.hpp"
#include "model/rotary.hpp"

namespace weft {

/// A causal transformer, as options. The usual ones are Llama's: RMS norms before grouped-query attention with RoPE,
/// and a gated MLP. decoder.cpp builds it, and decoder_config.cpp reads it.
struct Decoder {
  /// What a family's config class takes for an absent key.
  struct Defaults {
    const char* class_prefix;
    int64_t vocabulary;
    int64_t inner;  ///< 0 for four times the width
    int64_t context;
    int64_t kv_heads = 0;  ///< 0 for as many as the query heads
    int64_t head_dim = 0;  ///< 0 for the width over the heads
    int64_t hidden = 4096, blocks = 32, heads = 32;
    double epsilon = 1e-6;
    ActivationKind activation = ActivationKind::kSilu;
    bool tied = false;
    int64_t padding_token = kNone;
    std::optional<RotaryKeys> rotary = RotaryKeys{};
  };
  /// What its config calls them. One that is empty has no key.
  struct Keys {
    const char* hidden = "hidden_size";
    const char* blocks = "num_hidden_layers";
    const char* heads = "num_attention_heads";
    const char* context = "max_position_embeddings";
    const char* inner = "intermediate_size";
    const char* epsilon = "rms_norm_eps";
    const char* activation = "hidden_act";
    const char* deviation = "initializer_range";
    const char* kv_heads = "num_key_value_heads";
    const char* head_dim = "head_dim";
  };
  /// Of its modules. Those after `blocks` are within a block, and what is empty is not there.
  struct Names {
    std::string base = "model.";  ///< before all but the head
    std::string embedding = "embed_tokens", positions = {}, embedding_norm = {}, final_norm = "norm", head = "lm_head";
    std::string project_in = {}, project_out = {};
    std::string blocks = "layers";
    std::string attention_norm = "input_layernorm", mlp_norm = "post_attention_layernorm";
    std::string after_attention = {}, after_mlp = {};  ///< norms of their outputs
    std::string attention = "self_attn";
    std::string fused_qkv = {}, output = "o_proj";  ///< within that
    std::string gate = "mlp.gate_proj", up = "mlp.up_proj", down = "mlp.down_proj", fused_gate_up = {};
  };
  enum class Order : uint8_t {
    kNormFirst,
    kNormLast,  ///< after each residual sum
    kParallel,  ///< attention and the MLP read the block's input, through one norm if mlp_norm is empty
  };

  /// Reads the keys that all these families have.
  Decoder(const Config& config, const Defaults& defaults, const Keys& keys);
  Decoder(const Config& config, const Defaults& defaults) : Decoder(config, defaults, Keys{}) {}

  /// For layer_types, where `usual` says which blocks have the window without that key.
  void read_layer_types(const Config& config, int64_t window, const std::function<bool(int64_t)>& usual);
  /// For use_sliding_window, sliding_window, max_window_layers and layer_types, as Qwen has them.
  void read_windows_by_layer(const Config& config);

  /// Makes every block's MLP a mixture, whose sizes have those keys.
  struct SizeKey {
    std::string name;
    int64_t fallback;
  };
  void read_experts(const Config& config, const SizeKey& count, const SizeKey& width, int64_t usual_picks);
  /// For decoder_sparse_step and mlp_only_layers, as Qwen has them.
  void read_sparse_layers(const Config& config);
  [[nodiscard]] ModelSpec describe() const;

  std::string class_prefix;
  Task task;
  int64_t vocabulary, context, hidden, inner, blocks, heads, kv_heads, head_dim;
  double epsilon, attention_dropout;
  float deviation;
  ActivationKind activation;
  bool tied;
  std::optional<Rotary> rotary;
  int64_t padding_row;  ///< of the embedding, which gets no gradient from look-ups

  // What families differ in.
  Names names = {};
  Order order = Order::kNormFirst;
  NormKind norm = NormKind::kRms;
  bool context_is_limit = false;
  int64_t embedding_width = hidden;
  double embedding_scale = 1, logit_scale = 1;
  float logit_cap = 0;
  bool qkv_bias = false, output_bias = false, mlp_bias = false, head_bias = false;
  bool stored_in_by_out = false, is_fused_by_head = false, rotates_neighbours = false;
  bool normalises_heads = false;      ///< of queries and keys, before RoPE
  bool adds_to_normed_input = false;  ///< in the place of the block's own
  std::optional<float> output_deviation;
  double embedding_dropout = 0, attention_output_dropout = 0, mlp_output_dropout = 0;
  bool drops_out_of_sum = false;  ///< a parallel block's two outputs share the MLP's dropout
  ScoreShaping shaping;
  std::vector<double> score_scales;  ///< for each block
  std::vector<int64_t> windows;      ///< for each block, how many tokens a query sees, with itself; 0 for all
  std::optional<Rotary> rotary_of_windows;
  std::optional<LatentAttentionBlock> latent_attention;
  ExpertsBlock experts = {.name = "mlp"};
  std::vector<bool> has_experts;  ///< for each block
  double balance_weight = 0;
};

/// GPT-J's config has them too.
inline constexpr Decoder::Keys kGpt2Keys{.hidden = "n_embd",
                                         .blocks = "n_layer",
                                         .heads = "n_head",
                                         .context = "n_positions",
                                         .inner = "n_inner",
                                         .epsilon = "layer_norm_epsilon",
                                         .activation = "activation_function",
                                         .kv_heads = "",
                                         .head_dim = ""};

/// sliding_window, which is `usual` if the key is absent, and none, as 0, if it is null.
int64_t read_window(const Config& config, int64_t usual = 4096);

/// What Gemma's generations share: scaled embeddings, and norms whose weights count from 1. With a `period`, as from
/// the second on, a block's outputs have norms too, and all but the last block of each period have a window.
void make_gemma(Decoder& model, const Config& config, int64_t period = 0);

}  // namespace weft
