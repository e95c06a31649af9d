#pragma once

#include <fmt/format.h>

#include <cmath>
#include <string>

#include "base/portable.hpp"

namespace weft {

/// What a family does to attention's scaled scores before the softmax. It has one of the three at most.
struct ScoreShaping {
  float cap = 0;  ///< a score s becomes cap * tanh(s / cap); 0 for none
  /// ALiBi takes off a head's slope for each place that the key lies back. This is the number of all the model's heads,
  /// each of which has its own keys; 0 for none.
  int32_t alibi_heads = 0;
  /// T5 adds a learned bias for the bucket that the key's distance falls in. The op then has two last inputs: the
  /// table [buckets, kv_heads], and in fp32 the bucket of each distance from `reach` places back to as many ahead.
  bool has_table = false;

  [[nodiscard]] std::string text() const {
    return cap > 0 ? fmt::format(", cap {}", cap) : (alibi_heads > 0 ? ", alibi" : (has_table ? ", buckets" : ""));
  }
};

inline constexpr int64_t kMostBuckets = 256;

/// Where a key that lies so many places ahead of its query is, among the buckets of `count` distances.
WEFT_PORTABLE int64_t distance_index(int64_t places_ahead, int64_t count) {
  const int64_t index = places_ahead + count / 2;
  return index < 0 ? 0 : (index < count ? index : count - 1);
}

/// The first heads, as many as a power of two, have a geometric series down to 1 / 256. The others fall between those.
WEFT_PORTABLE float alibi_slope(const ScoreShaping& shaping, int64_t head) {
  if (shaping.alibi_heads == 0) return 0;
  int64_t series = 1;
  while (2 * series <= shaping.alibi_heads) series *= 2;
  const float place = head < series ? static_cast<float>(head + 1) : static_cast<float>(head - series) + 0.5F;
  return exp2f(-8 * place / static_cast<float>(series));
}

WEFT_PORTABLE float shaped_score(const ScoreShaping& shaping, float score, float slope, int64_t places_back) {
  return shaping.cap > 0 ? shaping.cap * tanhf(score / shaping.cap) : score - slope * static_cast<float>(places_back);
}

/// Of the cap, where it has given `capped`.
WEFT_PORTABLE float cap_slope(float cap, float capped) { return cap > 0 ? 1 - (capped / cap) * (capped / cap) : 1; }

}  // namespace weft
