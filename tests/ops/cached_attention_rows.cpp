#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/ops/cached_attention.hpp"
#include "tests/ops/op_table.hpp"

namespace weft::test {
namespace {

struct CacheCase {
  static constexpr int64_t kSlots = 3, kCapacity = 300;
  static constexpr float kScale = 0.25F;
  int64_t key_heads, group, width, window;

  /// Inputs 1 and 2 are keys and values. A token of this call hides what the cache had at its position.
  [[nodiscard]] const double* head_at(In in, size_t input, int64_t slot, int64_t head, int64_t position) const {
    for (int64_t token = 0; token < std::ssize(in[3]); ++token) {
      if (static_cast<int64_t>(in[4][token]) == slot && static_cast<int64_t>(in[3][token]) == position)
        return &in[input][(token * key_heads + head) * width];
    }
    return &in[input + 4][((slot * key_heads + head) * kCapacity + position) * width];
  }

  Numbers operator()(In in) const {
    Numbers out(in[0].size());
    for (int64_t query = 0; query < std::ssize(out) / width; ++query) {
      const auto position = static_cast<int64_t>(in[3][query / group / key_heads]);
      const auto slot = static_cast<int64_t>(in[4][query / group / key_heads]);
      if (slot < 0) continue;
      const int64_t head = query / group % key_heads;
      const int64_t seen = window > 0 ? std::min(window, position + 1) : position + 1;
      const Numbers weights = tabulate(seen, [&](int64_t back) {
        const double* key = head_at(in, 1, slot, head, position - back);
        return std::exp(kScale * sum(width, [&](int64_t i) { return in[0][query * width + i] * key[i]; }));
      });
      const double total = sum(seen, [&](int64_t back) { return weights[back]; });
      for (int64_t back = 0; back < seen; ++back) {
        const double* value = head_at(in, 2, slot, head, position - back);
        for (int64_t i = 0; i < width; ++i) out[query * width + i] += weights[back] / total * value[i];
      }
    }
    return out;
  }
};

/// One text begins, one goes on across a GPU's tile, one takes the cache's last place, and two tokens are padding.
OpCase cached_attention_case(const CacheCase& size) {
  const Shape keys{4, 2, size.key_heads, size.width};
  const Shape cache{CacheCase::kSlots, size.key_heads, CacheCase::kCapacity, size.width};
  return {
      .name = fmt::format("cached_attention_{}_{}_{}_window_{}", size.key_heads, size.group, size.width, size.window),
      .inputs = {{{4, 2, size.key_heads, size.group, size.width}},
                 {keys},
                 {keys},
                 {{4, 2}, {0, 1, 127, 128, 129, 0, 299, 5}},
                 {{4, 2}, {2, 2, 0, 0, 0, -1, 1, -1}},
                 {cache},
                 {cache}},
      .emit = [=](LayerBuilder& b,
                  const Values& in) { return b.emit(CachedAttention(CacheCase::kScale, size.window), in); },
      .reference = size,
      .has_gradient = false};
}

}  // namespace

std::vector<OpCase> cached_attention_rows() {
  return {cached_attention_case({2, 3, 64, 0}), cached_attention_case({1, 2, 24, 150}),
          cached_attention_case({2, 1, 6, 2}), cached_attention_case({1, 1, 131, 0})};
}

}  // namespace weft::test
