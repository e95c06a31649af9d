#pragma once

#include "graph/autodiff.hpp"
#include "graph/ops/scores.hpp"

namespace weft {

/// Which tokens of its own segment a token sees.
struct AttentionMask {
  bool is_causal = true;  ///< none after itself
  int64_t window = 0;     ///< none this many places back, or more; 0 for no such limit

  auto operator<=>(const AttentionMask&) const = default;
};

/// Which of a row's tokens are the queries. The keys are all of them.
enum class Queries : uint8_t {
  kAll,
  kEarly,  ///< a rank's two pieces of a Zigzag. The origin of either is the early one's position
  kLate,
  kOther,  ///< none: they are another sequence's. Each of them, padding too, sees the segment that the keys start with
};

struct AttentionOptions {
  float scale = 1;
  /// The weight of query i and key j uses draw32(key, j), where key is dropout_key folded with the key head, the
  /// place in its group, and i.
  float dropout = 0;
  uint64_t site = 0;
  bool packed = false;  ///< whether a row may be anything but one segment and then padding
  AttentionMask mask = {};
  Queries queries = Queries::kAll;
  ScoreShaping shaping = {};

  /// The position of the first of `count` queries, in a row of `keys`.
  [[nodiscard]] int64_t first_query(int64_t origin, int64_t count, int64_t keys) const {
    return queries == Queries::kLate ? keys - count - origin : origin;
  }
};

/// What attention and its gradient share. Queries are [batch, seq, kv_heads, group, head_dim], and keys and
/// values [batch, keys, kv_heads, head_dim]. Padding sees nothing and gives zeros.
struct AttentionOp : Op {
  AttentionOptions options;

  explicit AttentionOp(AttentionOptions attention_options) : options(attention_options) {}
  [[nodiscard]] std::string attributes() const override;
  [[nodiscard]] bool multiplies_matrices() const override { return true; }
  [[nodiscard]] bool takes_pitch(const Types& inputs, int operand, int64_t width) const override;
};

/// (q, k, v, segments, rows[, table, buckets]) -> (output, each query's log-sum-exp [batch, kv_heads, group, seq]).
struct Attention final : AttentionOp {
  static constexpr std::string_view kName = "attention";

  using AttentionOp::AttentionOp;
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] Signature signature(const Types& inputs) const override;
  void differentiate(Gradient& gradient) const override;
  [[nodiscard]] double flops(const Types& inputs, const Types& outputs) const override;
};

/// (q, k, v, segments, rows, output, log-sum-exp, incoming[, table, buckets]) -> the gradients of q, k and v[, and in
/// fp32 the table's].
struct AttentionGrad final : AttentionOp {
  static constexpr std::string_view kName = "attention_grad";

  using AttentionOp::AttentionOp;
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] bool takes_addend(int output) const override { return output == 3; }
  [[nodiscard]] Signature signature(const Types& inputs) const override;
  [[nodiscard]] double flops(const Types& inputs, const Types& outputs) const override;
};

}  // namespace weft
