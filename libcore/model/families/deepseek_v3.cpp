#include <cmath>

#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_deepseek_v3(const Config& config) {
  // Only DeepSeek's own code reads these.
  config.allow_only("scoring_func", {R"("sigmoid")"});
  config.allow_only("topk_method", {R"("noaux_tc")"});
  config.allow_only("moe_layer_freq", {"1"});
  const int64_t rotated = config.size("qk_rope_head_dim", 64);
  if (rotated % 2 != 0) config.reject("qk_rope_head_dim", "must be even, since rotary embeddings turn pairs");
  Decoder deepseek(config, {.class_prefix = "DeepseekV3",
                            .vocabulary = 129280,
                            .inner = 18432,
                            .context = 4096,
                            .head_dim = rotated,
                            .hidden = 7168,
                            .blocks = 61,
                            .heads = 128});
  if (deepseek.head_dim != rotated) config.reject("head_dim", "must equal qk_rope_head_dim; remove it");
  if (deepseek.kv_heads != deepseek.heads) config.reject("num_key_value_heads", "must equal num_attention_heads");
  const int64_t plain = config.size("qk_nope_head_dim", 128);
  deepseek.latent_attention = {.heads = deepseek.heads,
                               .query_latent = config.is_null("q_lora_rank") ? 0 : config.size("q_lora_rank", 1536),
                               .key_latent = config.size("kv_lora_rank", 512),
                               .plain_width = plain,
                               .rotated_width = rotated,
                               .value_width = config.size("v_head_dim", 128),
                               .is_interleaved = config.flag("rope_interleave", !config.is_null("rope_interleave")),
                               .bias = config.flag("attention_bias", false),
                               .deviation = deepseek.deviation,
                               .scale = deepseek.rotary.value().score_factor / std::sqrt(plain + rotated),
                               .dropout = deepseek.attention_dropout};

  deepseek.read_experts(config, {"n_routed_experts", 256}, {"moe_intermediate_size", 2048}, 8);
  const int64_t dense = config.integer("first_k_dense_replace", 3, 0, kMostBlocks);
  std::fill_n(deepseek.has_experts.begin(), std::min(dense, deepseek.blocks), false);
  ExpertsBlock& experts = deepseek.experts;
  experts.shared_name = "shared_experts";
  experts.shared_inner = experts.inner * config.integer("n_shared_experts", 1, 1, kMostExperts);
  RouterOptions& router = experts.router;
  router.is_sigmoid = router.has_bias = true;
  router.normalises = config.flag("norm_topk_prob", !config.is_null("norm_topk_prob"));
  router.scale = static_cast<float>(config.positive("routed_scaling_factor", 2.5));
  router.groups = static_cast<int>(config.integer("n_group", 8, 1, kMostExpertGroups));
  router.kept_groups = static_cast<int>(config.size("topk_group", 4));
  if (router.kept_groups > router.groups)
    config.reject("topk_group", fmt::format("must be at most n_group, {}", router.groups));
  if (const std::string fault = fault_of_groups(router, experts.experts); !fault.empty())
    config.reject("n_group", fault);
  return deepseek.describe();
}

}  // namespace weft
