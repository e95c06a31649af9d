// The table's rows for routers, experts and latent attention.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/ops/experts.hpp"
#include "graph/ops/latent.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/router.hpp"
#include "model/compose.hpp"
#include "tests/ops/op_table.hpp"

namespace weft::test {
namespace {

/// Two rows of 9 tokens, of which the last two are padding.
constexpr int64_t kRoutedTokens = 18, kRoutedWidth = 8;

OpInput routed_segments() {
  return {{2, 9}, tabulate(kRoutedTokens, [](int64_t i) { return i < 16 ? 1 : 0; }), DType::kI32, batch::kSegments};
}

/// Row `row` of a matrix, times a vector.
double row_times(const Numbers& matrix, int64_t row, std::span<const double> x) {
  return sum(std::ssize(x), [&](int64_t i) { return matrix[row * std::ssize(x) + i] * x[i]; });
}

/// The places of the values, highest first.
std::vector<int> ranked(const Numbers& values) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int i) { return values[i]; });
  return order;
}

/// Each pick's expert and weight. Logits are `matrix` times x.
std::vector<std::pair<int, double>> picks_of(const RouterOptions& options, const Numbers& matrix,
                                             std::span<const double> x, const Numbers& bias) {
  const int64_t experts = std::ssize(matrix) / std::ssize(x);
  const Numbers powers = tabulate(experts, [&](int64_t e) { return std::exp(row_times(matrix, e, x)); });
  const double all = std::accumulate(powers.begin(), powers.end(), 0.0);
  const Numbers scores =
      tabulate(experts, [&](int64_t e) { return powers[e] / (options.is_sigmoid ? 1 + powers[e] : all); });
  Numbers biased = tabulate(experts, [&](int64_t e) { return scores[e] + (bias.empty() ? 0 : bias[e]); });
  const int64_t size = experts / options.groups;
  const std::vector<int> groups = ranked(tabulate(options.groups, [&](int64_t group) {
    const Numbers own(biased.begin() + group * size, biased.begin() + (group + 1) * size);
    return own[ranked(own)[0]] + own[ranked(own)[1]];
  }));
  for (const int group : std::span(groups).subspan(options.kept_groups)) std::fill_n(&biased[group * size], size, -1e9);
  const std::vector<int> best = ranked(biased);
  const double picked = options.normalises ? sum(options.picks, [&](int64_t i) { return scores[best[i]]; }) : 1;
  return transformed(std::span(best).first(options.picks),
                     [&](int e) { return std::pair(e, options.scale * scores[e] / picked); });
}

Values emit_router(LayerBuilder& b, const RouterOptions& options, ValueId x, ValueId matrix, Values rest) {
  rest.insert(rest.begin(), b.emit(Product("bsh", "eh", "bse").widened(), {x, matrix}));
  return b.emit_all(Router(options, b.type(x).dtype), rest);
}

OpCase router_case(const char* name, const RouterOptions& options, int64_t experts) {
  const auto table = [&](double step) {
    return OpInput{
        {experts}, tabulate(experts, [&](int64_t e) { return step * static_cast<double>(e * 7 % 11); }), DType::kF32};
  };
  std::vector<OpInput> inputs{{{2, 9, kRoutedWidth}}, {{experts, kRoutedWidth}}, routed_segments(), table(1.0 / 32)};
  if (options.has_bias) inputs.push_back(table(1.0 / 64));
  return {name, inputs,
          [=](LayerBuilder& b, const Values& in) {
            return emit_router(b, options, in[0], in[1], {in.begin() + 2, in.end()})[0];
          },
          [=](In in) {
            Numbers weights;
            for (int64_t token = 0; token < kRoutedTokens; ++token) {
              const auto x = std::span(in[0]).subspan(token * kRoutedWidth, kRoutedWidth);
              for (const auto& [expert, weight] : picks_of(options, in[1], x, options.has_bias ? in[3] : Numbers()))
                weights.push_back(in[2][token] * weight);
            }
            return weights;
          }};
}

/// A router, experts whose up and down have adapters, and a head, all of whose matrices are scaled down.
OpCase experts_case(int64_t inner) {
  static constexpr int64_t kExperts = 12, kRank = 8, kClasses = 5;
  static constexpr double kScale = 0.25;
  static constexpr RouterOptions kRouter{.picks = 2};
  const std::vector<OpInput> inputs{
      {{2, 9, kRoutedWidth}},
      {{kExperts, kRoutedWidth}},
      routed_segments(),
      {{kClasses, kRoutedWidth}},
      {{2, 9}, tabulate(kRoutedTokens, [](int64_t i) { return i % kClasses; }), DType::kI32, batch::kTargets},
      {{kExperts, inner, kRoutedWidth}},
      {{kExperts, inner, kRoutedWidth}},
      {{kExperts, kRoutedWidth, inner}},
      {{kExperts, kRank, kRoutedWidth}},
      {{kExperts, inner, kRank}},
      {{kExperts, kRank, inner}},
      {{kExperts, kRoutedWidth, kRank}}};
  const auto emit = [](LayerBuilder& b, const Values& in) {
    const ValueId x = compose::scale(b, in[0], kScale);
    const Values routed = emit_router(b, kRouter, x, in[1], {in[2]});
    Values operands{x, routed[1], routed[0]};
    operands.insert(operands.end(), in.begin() + 5, in.end());
    const Experts experts({.room = kRouter.picks, .is_adapted = {false, true, true}, .adapter_scale = kScale});
    return b.emit(HeadLoss(kClasses), {compose::scale(b, b.emit(experts, operands), kScale * kScale), in[3], in[4]});
  };
  const auto token_loss = [=](In in, int64_t token) {
    const Numbers x = tabulate(kRoutedWidth, [&](int64_t i) { return kScale * in[0][token * kRoutedWidth + i]; });
    Numbers y(kRoutedWidth);
    for (const auto& [expert, weight] : picks_of(kRouter, in[1], x, {})) {
      const auto times = [&, own = expert](int matrix, int64_t rows, const Numbers& vector) {
        return tabulate(rows, [&](int64_t row) { return row_times(in[matrix], own * rows + row, vector); });
      };
      const auto adapted = [&](int matrix, int a, int64_t rows, const Numbers& vector) {
        const Numbers plain = times(matrix, rows, vector);
        const Numbers added = times(a + 1, rows, times(a, kRank, vector));
        return tabulate(rows, [&](int64_t row) { return plain[row] + kScale * added[row]; });
      };
      const Numbers gate = times(5, inner, x);
      const Numbers up = adapted(6, 8, inner, x);
      const Numbers out = adapted(
          7, 10, kRoutedWidth, tabulate(inner, [&](int64_t i) { return gate[i] / (1 + std::exp(-gate[i])) * up[i]; }));
      for (int64_t i = 0; i < kRoutedWidth; ++i) y[i] += in[2][token] * weight * out[i] * kScale * kScale;
    }
    return std::log(sum(kClasses, [&](int64_t v) { return std::exp(row_times(in[3], v, y)); })) -
           row_times(in[3], token % kClasses, y);
  };
  return {fmt::format("experts_{}", inner), inputs, emit,
          [=](In in) { return Numbers{sum(kRoutedTokens, [&](int64_t token) { return token_loss(in, token); })}; },
          true};
}

/// Channels 3 to 8 of 40 are three pairs, and a position's angle is its number times the pair's.
OpCase partial_rope_case(bool is_interleaved) {
  const Numbers table = tabulate(24, [](int64_t i) {
    const int64_t angle = i / 6 * (i % 3 + 1);
    return static_cast<float>(i % 6 < 3 ? std::cos(angle) : std::sin(angle));
  });
  return {is_interleaved ? "partial_rope_interleaved" : "partial_rope",
          {{{1, 3, 2, 40}}, {{4, 6}, table, DType::kF32}, {{1, 3}, {3, 0, 2}}},
          [=](LayerBuilder& b, const Values& in) { return b.emit(PartialRope(3, is_interleaved), in); },
          [=](In in) {
            Numbers out = in[0];
            for (int64_t head = 0; head < 6; ++head) {
              for (int64_t pair = 0; pair < 3; ++pair) {
                const int64_t first = head * 40 + 3 + (is_interleaved ? 2 * pair : pair);
                const int64_t second = first + (is_interleaved ? 1 : 3);
                const double angle = in[2][head / 2] * static_cast<double>(pair + 1);
                out[first] = in[0][first] * std::cos(angle) - in[0][second] * std::sin(angle);
                out[second] = in[0][second] * std::cos(angle) + in[0][first] * std::sin(angle);
              }
            }
            return out;
          }};
}

OpCase join_keys_case() {
  return {"join_keys",
          {{{2, 3, 4, 37}}, {{2, 3, 5}}},
          [](LayerBuilder& b, const Values& in) { return b.emit(JoinKeys(30, 36), in); },
          [](In in) {
            return tabulate(int64_t{24} * 36, [&](int64_t i) {
              return i % 36 < 30 ? in[0][i / 36 * 37 + i % 36]
                                 : (i % 36 < 35 ? in[1][i / 36 / 4 * 5 + i % 36 - 30] : 0);
            });
          }};
}

}  // namespace

std::vector<OpCase> expert_rows() {
  return {
      router_case("router", {.picks = 2}, 8),
      router_case("router_unnormalised", {.picks = 3, .normalises = false}, 45),
      router_case("router_in_groups",
                  {.picks = 4, .is_sigmoid = true, .scale = 2.5F, .groups = 6, .kept_groups = 2, .has_bias = true}, 72),
      experts_case(5),
      experts_case(24),
      partial_rope_case(false),
      partial_rope_case(true),
      join_keys_case()};
}

}  // namespace weft::test
