#include "tests/ops/op_table.hpp"

#include <cmath>
#include <numbers>

#include "base/random.hpp"
#include "graph/ops/activation.hpp"
#include "graph/ops/add.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/dropout.hpp"
#include "graph/ops/embedding.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/norm.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/rope.hpp"

namespace weft::test {
namespace {

constexpr uint64_t kSite = 5;

template <class ConcreteOp>
auto just(const ConcreteOp& op) {
  return [op](Builder& builder, const Values& inputs) { return builder.emit(op, inputs); };
}

int64_t whole(double value) { return static_cast<int64_t>(value); }

double dropout_factor(uint64_t key, int64_t counter, float probability) {
  const bool dropped = static_cast<int32_t>(draw32(key, counter) >> 8) < drop_threshold(probability);
  return dropped ? 0 : 1 / (1 - static_cast<double>(probability));
}

OpCase add_case(const char* name, const Shape& second, decltype(OpCase::emit) emit) {
  return {fmt::format("{}_{}", name, second.back()), {{{40, 30, second.back()}}, {second}}, std::move(emit), [](In in) {
            return tabulate(std::ssize(in[0]), [&](int64_t i) { return in[0][i] + in[1][i % in[1].size()]; });
          }};
}

OpCase product_case(bool flip_lhs, bool flip_rhs, int64_t m, int64_t n, int64_t k) {
  return {fmt::format("product_{}{}_{}x{}x{}", flip_lhs ? 'T' : 'N', flip_rhs ? 'T' : 'N', m, n, k),
          {{flip_lhs ? Shape{k, m} : Shape{m, k}}, {flip_rhs ? Shape{n, k} : Shape{k, n}}},
          just(Product(flip_lhs ? "km" : "mk", flip_rhs ? "nk" : "kn", "mn")),
          [=](In in) {
            return tabulate(m * n, [&](int64_t at) {
              return sum(k, [&](int64_t i) {
                return in[0][flip_lhs ? i * m + at / n : at / n * k + i] *
                       in[1][flip_rhs ? at % n * k + i : i * n + at % n];
              });
            });
          }};
}

/// One id fills half of the batch.
OpCase embedding_case(int64_t width) {
  const Numbers ids = tabulate(1200, [](int64_t i) { return i % 2 == 0 ? 7 : i * i % 23; });
  return {fmt::format("embedding_{}", width), {{{23, width}}, {{2, 600}, ids}}, just(Embedding()), [=](In in) {
            return tabulate(std::ssize(in[1]) * width,
                            [&](int64_t i) { return in[0][whole(in[1][i / width]) * width + i % width]; });
          }};
}

OpCase norm_case(NormKind kind, int64_t width) {
  const bool is_layer = kind == NormKind::kLayer;
  std::vector<OpInput> inputs{{{3, width < 1000 ? 150 : 3, width}}, {{width}}};
  if (is_layer) inputs.push_back({{width}});
  return {fmt::format("{}_norm_{}", is_layer ? "layer" : "rms", width), inputs, just(Norm(kind, 0.01)), [=](In in) {
            Numbers out;
            for (const double* x = in[0].data(); x < in[0].data() + in[0].size(); x += width) {
              const auto n = static_cast<double>(width);
              const double mean = is_layer ? sum(width, [&](int64_t i) { return x[i]; }) / n : 0;
              const double deviation =
                  std::sqrt(sum(width, [&](int64_t i) { return std::pow(x[i] - mean, 2); }) / n + 0.01);
              for (int64_t i = 0; i < width; ++i)
                out.push_back((x[i] - mean) / deviation * in[1][i] + (is_layer ? in[2][i] : 0));
            }
            return out;
          }};
}

double activate(ActivationKind kind, double x) {
  switch (kind) {
    case ActivationKind::kGeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case ActivationKind::kGeluErf: return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case ActivationKind::kRelu: return std::max(x, 0.0);
    case ActivationKind::kTanh: return std::tanh(x);
    default: return x / (1 + std::exp(-x));
  }
}

OpCase activation_case(ActivationKind kind, bool gated, int64_t length) {
  return {fmt::format("{}{}_{}", to_string(kind), gated ? "_gated" : "", length),
          std::vector<OpInput>(gated ? 2 : 1, {{3, 1, length}}), just(Activation(kind)), [=](In in) {
            return tabulate(std::ssize(in[0]),
                            [&](int64_t i) { return activate(kind, in[0][i]) * (gated ? in[1][i] : 1); });
          }};
}

OpCase rope_case(int64_t width) {
  const int64_t half = width / 2;
  const Numbers table =
      tabulate(9 * width, [&](int64_t i) { return static_cast<float>(std::sin(static_cast<double>(i))); });
  const Numbers positions = tabulate(14, [](int64_t i) { return i * 4 % 9; });
  return {fmt::format("rope_{}", width),
          {{{2, 7, 3, width}}, {{9, width}, table, DType::kF32}, {{2, 7}, positions}},
          just(Rope()),
          [=](In in) {
            return tabulate(std::ssize(in[0]), [&](int64_t i) {
              const double* angle = &in[1][whole(in[2][i / (3 * width)]) * width + i % half];
              return in[0][i] * angle[0] + (i % width < half ? -in[0][i + half] : in[0][i - half]) * angle[half];
            });
          }};
}

/// The queries' and the keys' heads, each normalised and rotated, and then added. Fusion makes one op of each four.
OpCase normed_rope_case(int64_t width) {
  const OpCase norm = norm_case(NormKind::kRms, width);
  OpCase row = rope_case(width);
  const auto rotate = row.reference;
  row.name = "normed_" + row.name;
  row.inputs.insert(row.inputs.end(), {row.inputs[0], {{width}}, {{width}}});
  row.emit = [](LayerBuilder& builder, const Values& in) {
    const auto side = [&](ValueId heads, ValueId weight) {
      return builder.emit(Rope(), {builder.emit(Norm(NormKind::kRms, 0.01), {heads, weight}), in[1], in[2]});
    };
    const ValueId queries = side(in[0], in[4]);
    return builder.add(queries, side(in[3], in[5]));
  };
  row.reference = [=](In in) {
    const Numbers queries = rotate({norm.reference({in[0], in[4]}), in[1], in[2]});
    const Numbers keys = rotate({norm.reference({in[3], in[5]}), in[1], in[2]});
    return tabulate(std::ssize(keys), [&](int64_t i) { return queries[i] + keys[i]; });
  };
  return row;
}

OpCase dropout_case(int64_t width) {
  return {fmt::format("dropout_{}", width), {{{2, 500, width}}, {{2}, {4, 9}}}, just(Dropout(0.3, kSite)), [=](In in) {
            return tabulate(std::ssize(in[0]), [&](int64_t i) {
              const uint64_t key =
                  fold(dropout_key(kSeed, kStep, kSite, whole(in[1][i / width / 500])), i / width % 500);
              return in[0][i] * dropout_factor(key, i % width, 0.3F);
            });
          }};
}

struct AttentionSize {
  int64_t length, kv_heads, group, width;
  float dropout;
  bool packed = true;
  AttentionMask mask = {};
};

/// Appends the output of one query, counted over [batch, seq, kv_heads, group].
void attend(In in, const AttentionSize& size, int64_t query, Numbers& out) {
  const int64_t token = query / (size.kv_heads * size.group);
  const int64_t kv_head = query / size.group % size.kv_heads;
  const int64_t start = token - token % size.length;
  const auto key_at = [&](int64_t other) { return (other * size.kv_heads + kv_head) * size.width; };
  const uint64_t row_key = dropout_key(kSeed, kStep, kSite, whole(in[4][token / size.length]));
  const uint64_t key = fold(fold(fold(row_key, kv_head), query % size.group), token - start);
  Numbers mixed(size.width);
  double total = 0;
  for (int64_t other = start; other < (size.mask.is_causal ? token + 1 : start + size.length); ++other) {
    if (in[3][token] == 0 || in[3][other] != in[3][token]) continue;
    if (size.mask.window > 0 && token - other >= size.mask.window) continue;
    const double score =
        sum(size.width, [&](int64_t d) { return in[0][query * size.width + d] * in[1][key_at(other) + d]; });
    const double weight = std::exp(0.25 * score);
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
  const Shape queries{3, size.length, size.kv_heads, size.group, size.width};
  return {fmt::format("attention_{}x{}x{}x{}{}{}{}", size.length, size.kv_heads, size.group, size.width,
                      size.dropout > 0 ? "_dropout" : "", size.mask.is_causal ? "" : "_both_ways",
                      size.mask.window > 0 ? "_window" : ""),
          {{queries}, {keys}, {keys}, {{3, size.length}, segments}, {{3}, {6, 2, 7}}},
          just(Attention({0.25F, size.dropout, kSite, size.packed, size.mask})),
          [=](In in) {
            Numbers out;
            for (int64_t query = 0; query < std::ssize(in[0]) / size.width; ++query) attend(in, size, query, out);
            return out;
          }};
}

/// The weight has 9 rows of padding, and a third of the tokens have no target.
OpCase loss_case(int64_t classes) {
  const Numbers ids = tabulate(50, [](int64_t i) { return i; });
  const Numbers targets = tabulate(50, [&](int64_t i) { return i % 3 == 0 ? kNoTarget : i * 97 % classes; });
  const auto emit = [=](Builder& builder, const Values& in) {
    return builder.emit(HeadLoss(classes), {builder.emit(Embedding(), {in[0], in[2]}), in[1], in[3], in[4]});
  };
  const auto reference = [=](In in) {
    return Numbers{sum(50, [&](int64_t token) {
      const auto logit = [&](int64_t id) {
        return in[4][id] + sum(6, [&](int64_t d) { return in[0][token * 6 + d] * in[1][id * 6 + d]; });
      };
      if (in[3][token] == kNoTarget) return 0.0;
      return std::log(sum(classes, [&](int64_t id) { return std::exp(logit(id)); })) - logit(whole(in[3][token]));
    })};
  };
  return {fmt::format("head_loss_{}", classes),
          {{{50, 6}},
           {{classes + 9, 6}},
           {{2, 25}, ids},
           {{2, 25}, targets, DType::kI32, batch::kTargets},
           {{classes + 9}}},
          emit,
          reference,
          true};
}

}  // namespace

// Widths that are multiples of 8 take the GPU's 16-byte paths, and attention with such heads goes to cuDNN: if it is
// packed, with multiples of 16.
std::vector<OpCase> op_table() {
  std::vector<OpCase> table{
      add_case("add", {40, 30, 37}, just(Add())),
      add_case("add_bias", {30, 37}, just(AddBias())),
      add_case("add_bias", {24}, just(AddBias())),
      product_case(false, true, 72, 40, 136),
      product_case(false, false, 33, 17, 29),
      product_case(false, true, 1030, 5, 3),
      product_case(true, false, 3, 5, 1030),
      product_case(true, true, 1, 1030, 7),
      embedding_case(37),
      embedding_case(40),
      norm_case(NormKind::kLayer, 5),
      norm_case(NormKind::kLayer, 83),
      norm_case(NormKind::kRms, 83),
      norm_case(NormKind::kRms, 64),
      norm_case(NormKind::kLayer, 4104),
      rope_case(6),
      rope_case(40),
      rope_case(32),
      normed_rope_case(6),
      normed_rope_case(48),
      normed_rope_case(74),
      normed_rope_case(256),
      dropout_case(37),
      dropout_case(40),
      attention_case({1, 1, 1, 2, 0}),
      attention_case({64, 2, 1, 32, 0}),
      attention_case({70, 1, 3, 16, 0}),
      attention_case({66, 1, 1, 16, 0, true, {.is_causal = false}}),
      attention_case({200, 1, 3, 10, 0}),
      attention_case({131, 2, 2, 36, 0.2F}),
      attention_case({136, 1, 2, 64, 0, false}),
      attention_case({70, 1, 1, 72, 0, false}),
      attention_case({200, 1, 1, 6, 0.2F, true, {.is_causal = false}}),
      attention_case({72, 1, 2, 16, 0, false, {.is_causal = false}}),
      attention_case({200, 1, 1, 6, 0, true, {.window = 70}}),
      attention_case({136, 1, 1, 16, 0, false, {.window = 3}}),
      loss_case(11),
      loss_case(2101),
      loss_case(2103),
  };
  for (const auto kind : {ActivationKind::kGeluTanh, ActivationKind::kGeluErf, ActivationKind::kRelu,
                          ActivationKind::kSilu, ActivationKind::kTanh}) {
    for (const bool gated : {false, true}) {
      for (const int64_t length : {11001, 1000}) table.push_back(activation_case(kind, gated, length));
    }
  }
  std::ranges::move(general_op_rows(), std::back_inserter(table));
  return table;
}

}  // namespace weft::test
