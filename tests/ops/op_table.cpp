#include "tests/ops/op_table.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "graph/ops/activation.hpp"
#include "graph/ops/add.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/dropout.hpp"
#include "graph/ops/embedding.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/norm.hpp"
#include "graph/ops/preference.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/reorder.hpp"
#include "graph/ops/rope.hpp"
#include "graph/ops/soft_cap.hpp"
#include "graph/ops/squared_error.hpp"

namespace weft::test {
namespace {

OpCase add_case(const char* name, const Shape& second, decltype(OpCase::emit) emit) {
  return {fmt::format("{}_{}", name, second.back()), {{{40, 30, second.back()}}, {second}}, std::move(emit), [](In in) {
            return tabulate(std::ssize(in[0]), [&](int64_t i) { return in[0][i] + in[1][i % in[1].size()]; });
          }};
}

OpCase product_case(bool flip_lhs, bool flip_rhs, int64_t m, int64_t n, int64_t k, float scale = 1) {
  return {fmt::format("product_{}{}_{}x{}x{}", flip_lhs ? 'T' : 'N', flip_rhs ? 'T' : 'N', m, n, k),
          {{flip_lhs ? Shape{k, m} : Shape{m, k}}, {flip_rhs ? Shape{n, k} : Shape{k, n}}},
          just(Product(flip_lhs ? "km" : "mk", flip_rhs ? "nk" : "kn", "mn").scaled(scale)),
          [=](In in) {
            return tabulate(m * n, [&](int64_t at) {
              return scale * sum(k, [&](int64_t i) {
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
  const bool centres = is_layer || kind == NormKind::kCentred;
  const char* name = std::array{"layer", "rms", "centred", "from_one"}.at(static_cast<size_t>(kind));
  std::vector<OpInput> inputs{{{3, width < 1000 ? 150 : 3, width}}, {{width}}};
  if (is_layer) inputs.push_back({{width}});
  return {fmt::format("{}_norm_{}", name, width), inputs, just(Norm(kind, 0.01)), [=](In in) {
            Numbers out;
            for (const double* x = in[0].data(); x < in[0].data() + in[0].size(); x += width) {
              const auto n = static_cast<double>(width);
              const double mean = centres ? sum(width, [&](int64_t i) { return x[i]; }) / n : 0;
              const double deviation =
                  std::sqrt(sum(width, [&](int64_t i) { return std::pow(x[i] - mean, 2); }) / n + 0.01);
              for (int64_t i = 0; i < width; ++i)
                out.push_back((x[i] - mean) / deviation * (in[1][i] + (kind == NormKind::kRmsFromOne ? 1 : 0)) +
                              (is_layer ? in[2][i] : 0));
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

OpCase dropout_of_heads_case() {
  return {"dropout_of_heads", {{{2, 50, 3, 2, 8}}, {{2}, {4, 9}}}, just(Dropout(0.3, kSite)), [=](In in) {
            return tabulate(std::ssize(in[0]), [&](int64_t i) {
              const uint64_t row_key = dropout_key(kSeed, kStep, kSite, whole(in[1][i / 2400]));
              return in[0][i] *
                     dropout_factor(fold(fold(fold(row_key, i / 48 % 50), i / 16 % 3), i / 8 % 2), i % 8, 0.3F);
            });
          }};
}

/// Three ranks have pieces of two tokens.
OpCase reorder_case(int64_t width, bool to_places) {
  const auto reference = [=](In in) {
    constexpr std::array<int64_t, 12> kPositions{0, 1, 10, 11, 2, 3, 8, 9, 4, 5, 6, 7};
    Numbers out(in[0].size());
    for (int64_t place = 0; place < std::ssize(out); ++place) {
      const int64_t position = place + (kPositions.at(place / width % 12) - place / width % 12) * width;
      out[to_places ? place : position] = in[0][to_places ? position : place];
    }
    return out;
  };
  return {
      fmt::format("reorder_{}", width), {{{2, 12, width}}}, just(Reorder({3, 2}, to_places)), reference, false, false};
}

/// The weight has 9 rows of padding, and a third of the tokens have no target.
OpCase loss_case(int64_t classes, float cap = 0) {
  const Numbers ids = tabulate(50, [](int64_t i) { return i; });
  const Numbers targets = tabulate(50, [&](int64_t i) { return i % 3 == 0 ? kNoTarget : i * 97 % classes; });
  const auto emit = [=](Builder& builder, const Values& in) {
    HeadLoss loss(classes);
    loss.cap = cap;
    return builder.emit(loss, {builder.emit(Embedding(), {in[0], in[2]}), in[1], in[3], in[4]});
  };
  const auto reference = [=](In in) {
    return Numbers{sum(50, [&](int64_t token) {
      const auto logit = [&](int64_t id) {
        const double plain = in[4][id] + sum(6, [&](int64_t d) { return in[0][token * 6 + d] * in[1][id * 6 + d]; });
        return cap > 0 ? cap * std::tanh(plain / cap) : plain;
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

OpCase soft_cap_case(int64_t width) {
  return {fmt::format("soft_cap_{}", width), {{{2, 30, width}}}, just(SoftCap(0.8F)), [](In in) {
            return tabulate(std::ssize(in[0]), [&](int64_t i) { return 0.8 * std::tanh(in[0][i] / 0.8); });
          }};
}

/// A third of the tokens have no score.
OpCase squared_error_case() {
  const auto score = [](int64_t token) { return static_cast<float>(token % 5) / 2 - 1; };
  const Numbers targets =
      tabulate(50, [&](int64_t i) { return i % 3 == 0 ? kNoTarget : std::bit_cast<int32_t>(score(i)); });
  const auto emit = [](Builder& builder, const Values& in) {
    return builder.emit(SquaredError(), {builder.emit(Embedding(), {in[0], in[1]}), in[2]});
  };
  const auto reference = [=](In in) {
    return Numbers{
        sum(50, [&](int64_t token) { return token % 3 == 0 ? 0 : std::pow(in[0][token] - score(token), 2); })};
  };
  return {"squared_error",
          {{{50, 1}},
           {{2, 25}, tabulate(50, [](int64_t i) { return i; })},
           {{2, 25}, targets, DType::kI32, batch::kTargets}},
          emit,
          reference,
          true};
}

/// The first row packs two pairs, the next two hold one between them, and the last is padding. The reference gives
/// every target the same loss.
OpCase preference_case() {
  constexpr int64_t kLength = 40, kTokens = 4 * kLength, kClasses = 11;
  constexpr double kBeta = 0.3;
  const Numbers segments = tabulate(kTokens, [](int64_t i) {
    const int64_t row = i / kLength;
    return row == 3 || i % kLength >= 36 ? 0 : (row == 0 ? 1 + i / 9 : row);
  });
  const Numbers targets =
      tabulate(kTokens, [&](int64_t i) { return i % 3 == 0 || segments[i] == 0 ? kNoTarget : i * 97 % kClasses; });
  const auto emit = [](LayerBuilder& builder, const Values& in) {
    const ValueId losses = builder.emit(HeadLoss(kClasses, false, 0, true),
                                        {builder.emit(Embedding(), {in[0], in[2]}), in[1], in[3], in[5]});
    const ValueId before = builder.constant({"reference", {4, kLength}, [] { return std::vector<float>(kTokens, 2); }});
    return builder.emit(PreferenceLoss(kBeta), {in[4], losses, before});
  };
  const auto reference = [](In in) {
    std::array<double, 3> margins{};
    for (int64_t token = 0; token < kTokens; ++token) {
      const auto logit = [&](int64_t id) {
        return in[5][id] + sum(6, [&](int64_t d) { return in[0][token * 6 + d] * in[1][id * 6 + d]; });
      };
      const int64_t segment = whole(in[4][token]);
      if (segment == 0) continue;
      const double loss =
          in[3][token] == kNoTarget
              ? 0
              : std::log(sum(kClasses, [&](int64_t id) { return std::exp(logit(id)); })) - logit(whole(in[3][token]));
      margins.at(token < kLength ? (segment - 1) / 2 : 2) += kBeta * (segment % 2 == 1 ? 2 - loss : loss - 2);
    }
    return Numbers{sum(3, [&](int64_t pair) { return std::log1p(std::exp(-margins.at(pair))); })};
  };
  return {"preference_loss",
          {{{kTokens, 6}},
           {{kClasses + 5, 6}},
           {{4, kLength}, tabulate(kTokens, [](int64_t i) { return i; })},
           {{4, kLength}, targets, DType::kI32, batch::kTargets},
           {{4, kLength}, segments, DType::kI32, batch::kSegments},
           {{kClasses + 5}}},
          emit,
          reference,
          true};
}

}  // namespace

// Widths that are multiples of 8 take the GPU's 16-byte paths.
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
      product_case(false, true, 70, 48, 16, 0.625F),
      embedding_case(37),
      embedding_case(40),
      norm_case(NormKind::kLayer, 5),
      norm_case(NormKind::kLayer, 83),
      norm_case(NormKind::kRms, 83),
      norm_case(NormKind::kRms, 64),
      norm_case(NormKind::kLayer, 4104),
      norm_case(NormKind::kCentred, 40),
      norm_case(NormKind::kRmsFromOne, 40),
      soft_cap_case(37),
      soft_cap_case(40),
      squared_error_case(),
      rope_case(6),
      rope_case(40),
      rope_case(32),
      normed_rope_case(6),
      normed_rope_case(48),
      normed_rope_case(74),
      normed_rope_case(256),
      dropout_case(37),
      dropout_case(40),
      dropout_of_heads_case(),
      reorder_case(8, false),
      reorder_case(3, true),
      loss_case(11),
      loss_case(13, 1.5F),
      loss_case(2101),
      loss_case(2103),
      preference_case(),
  };
  for (const auto kind : {ActivationKind::kGeluTanh, ActivationKind::kGeluErf, ActivationKind::kRelu,
                          ActivationKind::kSilu, ActivationKind::kTanh}) {
    for (const bool gated : {false, true}) {
      for (const int64_t length : {11001, 1000}) table.push_back(activation_case(kind, gated, length));
    }
  }
  std::ranges::move(attention_rows(), std::back_inserter(table));
  std::ranges::move(image_op_rows(), std::back_inserter(table));
  std::ranges::move(general_op_rows(), std::back_inserter(table));
  std::ranges::move(cached_attention_rows(), std::back_inserter(table));
  std::ranges::move(expert_rows(), std::back_inserter(table));
  return table;
}

}  // namespace weft::test
