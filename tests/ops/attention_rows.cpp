#include <cmath>

#include "graph/ops/attention.hpp"
#include "tests/ops/op_table.hpp"

namespace weft::test {
namespace {

constexpr int64_t kBuckets = 7, kReach = 80;

struct AttentionSize {
  int64_t length, kv_heads, group, width;
  float dropout;
  bool packed = true;
  AttentionMask mask = {};
  Queries queries = Queries::kAll;
  int64_t piece = length;  ///< the queries of a row: its first, its last, or another sequence's
  ScoreShaping shaping = {};
};

double shaped(In in, const AttentionSize& size, double score, int64_t kv_head, int64_t places_ahead) {
  constexpr std::array kSlopesOfThree{1.0 / 16, 1.0 / 256, 1.0 / 4};
  if (size.shaping.cap > 0) return size.shaping.cap * std::tanh(score / size.shaping.cap);
  if (size.shaping.alibi_heads > 0) return score + kSlopesOfThree.at(kv_head) * static_cast<double>(places_ahead);
  if (!size.shaping.has_table) return score;
  return score + in[5][whole(in[6][std::clamp(places_ahead, -kReach, kReach) + kReach]) * size.kv_heads + kv_head];
}

/// Appends the output of one query, counted over [batch, seq, kv_heads, group].
void attend(In in, const AttentionSize& size, int64_t query, Numbers& out) {
  const int64_t place = query / (size.kv_heads * size.group);
  const int64_t start = place / size.piece * size.length;
  const int64_t position = place % size.piece + (size.queries == Queries::kLate ? size.length - size.piece : 0);
  const int64_t token = size.queries == Queries::kOther ? start : start + position;
  const int64_t kv_head = query / size.group % size.kv_heads;
  const auto key_at = [&](int64_t other) { return (other * size.kv_heads + kv_head) * size.width; };
  const uint64_t row_key = dropout_key(kSeed, kStep, kSite, whole(in[4][token / size.length]));
  const uint64_t key = fold(fold(fold(row_key, kv_head), query % size.group), position);
  Numbers mixed(size.width);
  double total = 0;
  for (int64_t other = start; other < (size.mask.is_causal ? token + 1 : start + size.length); ++other) {
    if (in[3][token] == 0 || in[3][other] != in[3][token]) continue;
    if (size.mask.window > 0 && token - other >= size.mask.window) continue;
    const double score =
        sum(size.width, [&](int64_t d) { return in[0][query * size.width + d] * in[1][key_at(other) + d]; });
    const double weight = std::exp(shaped(in, size, 0.25 * score, kv_head, other - token));
    const double kept = weight * dropout_factor(key, other - start, size.dropout);
    total += weight;
    for (int64_t d = 0; d < size.width; ++d) mixed[d] += kept * in[2][key_at(other) + d];
  }
  for (const double value : mixed) out.push_back(total > 0 ? value / total : 0);
}

/// The first row is one document. The second is two, if packed, and then padding, and the third is all padding.
OpCase attention_case(AttentionSize size) {
  const Numbers segments = tabulate(3 * size.length, [&](int64_t i) {
    const int64_t tenth = 10 * i / size.length;
    return tenth < 14 ? 1 : 2 * static_cast<int>(size.packed && tenth < 18);
  });
  const Shape keys{3, size.length, size.kv_heads, size.width};
  const Shape queries{3, size.piece, size.kv_heads, size.group, size.width};
  std::vector<OpInput> inputs{{queries}, {keys}, {keys}, {{3, size.length}, segments}, {{3}, {6, 2, 7}}};
  const Numbers buckets = tabulate(2 * kReach + 1, [](int64_t i) { return i * i / 9 % kBuckets; });
  if (size.shaping.has_table)
    inputs.insert(inputs.end(), {{{kBuckets, size.kv_heads}}, {{2 * kReach + 1}, buckets, DType::kF32}});
  const std::string shaping = size.shaping.text();
  return {fmt::format("attention_{}x{}x{}x{}{}{}{}{}{}", size.length, size.kv_heads, size.group, size.width,
                      size.dropout > 0 ? "_dropout" : "", size.mask.is_causal ? "" : "_both_ways",
                      size.mask.window > 0 ? "_window" : "",
                      size.piece != size.length ? fmt::format("_piece_{}", size.piece) : "",
                      shaping.empty() ? "" : "_" + shaping.substr(2, 3)),
          inputs, just(Attention({0.25F, size.dropout, kSite, size.packed, size.mask, size.queries, size.shaping})),
          [=](In in) {
            Numbers out;
            for (int64_t query = 0; query < std::ssize(in[0]) / size.width; ++query) attend(in, size, query, out);
            return out;
          }};
}

}  // namespace

// Heads whose width is a multiple of 8 go to cuDNN; if the rows are packed, those of 16.
std::vector<OpCase> attention_rows() {
  constexpr AttentionMask kBothWays{.is_causal = false};
  return {
      attention_case({1, 1, 1, 2, 0}),
      attention_case({64, 2, 1, 32, 0}),
      attention_case({70, 1, 3, 16, 0}),
      attention_case({66, 1, 1, 16, 0, true, {.is_causal = false}}),
      attention_case({200, 1, 3, 10, 0}),
      attention_case({131, 2, 2, 36, 0.2F}),
      attention_case({136, 1, 2, 64, 0, false}),
      attention_case({70, 1, 1, 72, 0, false}),
      attention_case({67, 1, 1, 33, 0, true, {.is_causal = false}}),
      attention_case({200, 1, 1, 6, 0.2F, true, {.is_causal = false}}),
      attention_case({72, 1, 2, 16, 0, false, {.is_causal = false}}),
      attention_case({200, 1, 1, 6, 0, true, {.window = 70}}),
      attention_case({136, 1, 1, 16, 0, false, {.window = 3}}),
      attention_case({140, 1, 2, 16, 0, true, {}, Queries::kLate, 110}),
      attention_case({140, 1, 1, 16, 0, false, {.window = 9}, Queries::kLate, 100}),
      attention_case({96, 1, 1, 16, 0, true, {.is_causal = false}, Queries::kEarly, 50}),
      attention_case({96, 1, 1, 8, 0, false, {.is_causal = false}, Queries::kEarly, 30}),
      attention_case({192, 1, 1, 6, 0.2F, true, {}, Queries::kLate, 128}),
      attention_case({600, 1, 1, 2, 0}),
      attention_case({70, 1, 2, 16, 0.2F, true, {}, Queries::kAll, 70, {.cap = 0.7F}}),
      attention_case({70, 3, 1, 8, 0, false, {}, Queries::kAll, 70, {.alibi_heads = 3}}),
      attention_case({100, 3, 1, 6, 0, true, {}, Queries::kLate, 70, {.alibi_heads = 3}}),
      attention_case({131, 2, 1, 6, 0.2F, false, kBothWays, Queries::kAll, 131, {.has_table = true}}),
      attention_case({96, 2, 1, 8, 0, false, kBothWays, Queries::kAll, 96, {.has_table = true}}),
      attention_case({600, 1, 1, 2, 0, false, {}, Queries::kAll, 600, {.has_table = true}}),
      attention_case({70, 2, 1, 6, 0.2F, false, kBothWays, Queries::kOther, 131}),
      attention_case({72, 1, 2, 8, 0, false, kBothWays, Queries::kOther, 20}),
      attention_case({20, 1, 1, 8, 0, false, kBothWays, Queries::kOther, 72}),
  };
}

}  // namespace weft::test
