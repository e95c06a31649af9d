// What attention's forward and backward kernels share.
//
// Scores are held one tile at a time, as [key][query]. With the queries along a vector's lanes, the softmax needs no
// sums across lanes. Tiles in which no query sees a key are never computed.
#if defined(WEFT_ATTENTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_ATTENTION_INL
#undef WEFT_ATTENTION_INL
#else
#define WEFT_ATTENTION_INL
#endif

#include "graph/ops/attention.hpp"
#include "kernels/cpu/tile_product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

/// One head's channels of consecutive tokens.
template <class T>
struct TokenRows {
  T* data;
  int64_t stride;

  T* operator[](int64_t token) const { return data + token * stride; }
};

/// Where one query head of one row, and its key head, lie in the op's tensors.
struct Head {
  /// `index` runs over [batch, kv_heads, group].
  Head(const KernelCall& call, int64_t flat_index) : Head(call.inputs[0], call.inputs[1].size(1), flat_index) {}
  Head(const Tensor& queries, int64_t key_count, int64_t flat_index)
      : index(flat_index),
        length(queries.size(1)),
        keys(key_count),
        width(queries.size(4)),
        padded(round_up(width, kAttentionWidthMultiple)),
        heads(queries.size(2) * queries.size(3)),
        batch(index / heads),
        kv_head(index / queries.size(3) % queries.size(2)),
        member(index % queries.size(3)),
        in_pairs(queries.type.dtype == DType::kBF16 && width >= kAttentionWidthMultiple && multiplies_pairs()) {}

  /// Its rows, from token `first` on, in a tensor that is shaped as the queries are.
  template <class T>
  [[nodiscard]] TokenRows<T> queries_in(const Tensor& tensor, int64_t first) const {
    return rows_in<T>(tensor, index % heads, first);
  }
  template <class T>
  [[nodiscard]] TokenRows<T> keys_in(const Tensor& tensor) const {
    return rows_in<T>(tensor, kv_head, 0);
  }
  /// The room that so many of its values take.
  [[nodiscard]] int64_t floats(int64_t values) const { return in_pairs ? (values + 1) / 2 : values; }

  /// A packed tile, as the products that sum over its rows read it.
  [[nodiscard]] const float* across(const float* tile) const { return tile + (in_pairs ? kTile * padded / 2 : 0); }

  [[nodiscard]] int64_t statistics_at(int64_t position) const { return index * length + position; }

  int64_t index, length, keys, width, padded, heads, batch, kv_head, member;
  bool in_pairs;  ///< a narrow head would gain nothing, since its time goes on the softmax

 private:
  template <class T>
  [[nodiscard]] TokenRows<T> rows_in(const Tensor& tensor, int64_t head, int64_t first) const {
    const int64_t stride = tensor.stride(token_width(tensor.type));
    return {tensor.data<T>() + (batch * tensor.size(1) + first) * stride + head * width, stride};
  }
};

/// One thread's part of the workspace. Rows are Head::padded wide, and "by column" arrays are [channel][query].
struct Scratch {
  float *keys, *values, *key_gradients, *value_gradients;
  float *queries, *incoming, *queries_by_column, *incoming_by_column, *result;
  float *scores, *score_gradients;
  /// With a table, by how many places the key lies back, which may be negative; otherwise null.
  float *biases = nullptr, *bias_gradients = nullptr;
};

inline bool has_table(const KernelCall& call) { return call.op_as<AttentionOp>().options.shaping.has_table; }

/// The floats of one thread's Scratch.
inline int64_t scratch_floats(const KernelCall& call, const Head& head) {
  const int64_t keys = round_up(head.keys, kTile);
  return (4 * keys + 5 * kTile) * head.padded + 2 * kTile * kTile + (has_table(call) ? 4 * keys : 0);
}

/// Calls body(places back, the bucket of that) for each distance that a head's tiles span.
template <class Body>
void for_each_distance(const KernelCall& call, const Head& head, const Body& body) {
  const Tensor& buckets = call.inputs.back();
  for (int64_t back = -round_up(head.keys, kTile); back < round_up(head.keys, kTile); ++back)
    body(back, static_cast<int64_t>(buckets.data<float>()[distance_index(-back, buckets.size(0))]));
}

/// The threads that share a head. Each takes every `size`th tile of its queries, which evens out causal work.
struct Team {
  int64_t size = 1;
  int64_t member = 0;
  int64_t scratch_floats = 0;  ///< from one member's scratch to the next one's
};

/// The smallest team with which `heads` keep the threads about as busy as any does.
inline int64_t team_size(int64_t heads, int64_t threads, int64_t tiles) {
  constexpr int64_t kLeastTiles = 4;  // of a member, which packs all the keys for itself
  constexpr double kWorthwhile = 0.9;
  const auto time = [&](int64_t size) {
    return static_cast<double>(ceil_div(heads, threads / size)) / static_cast<double>(size);
  };
  int64_t best = 1;
  for (int64_t size = 2; size <= std::min(threads, tiles / kLeastTiles); ++size) {
    if (time(size) < kWorthwhile * time(best)) best = size;
  }
  return best;
}

/// Calls body(index, whether its scratch is of another head than the one before, team, scratch) for `count` heads, in
/// parallel. Threads take whole heads while there are enough for all, and share the rest in teams. Once a team's
/// members have all returned, each calls merge(index, team, its first member's scratch).
template <class Body, class Merge>
void for_each_head(const KernelCall& call, int64_t count, const Body& body, const Merge& merge) {
  const Head head(call, 0);
  const int64_t sequence = round_up(head.keys, kTile) * head.padded;
  const int64_t tile = kTile * head.padded;
  const int64_t floats = scratch_floats(call, head);
  const int64_t tiles = ceil_div(head.length, kTile);
  const int threads = parts_for(count * tiles, kTile * head.keys);
  auto* workspace = workspace_of<float>(call, threads * floats);
  const auto scratch_of = [&](int64_t thread) {
    float* next = workspace + thread * floats;
    const auto take = [&](int64_t size) { return std::exchange(next, next + size); };
    Scratch own{take(sequence), take(sequence), take(sequence), take(sequence),      take(tile),         take(tile),
                take(tile),     take(tile),     take(tile),     take(kTile * kTile), take(kTile * kTile)};
    if (!has_table(call)) return own;
    own.biases = next + round_up(head.keys, kTile);
    own.bias_gradients = next + 3 * round_up(head.keys, kTile);
    return own;
  };
  const int64_t size = team_size(count % threads, threads, tiles);
  const int64_t whole = size == 1 ? count : count - count % threads;
  parallel_parts(threads, whole, [&](int64_t begin, int64_t end, int thread) {
    for (int64_t index = begin; index < end; ++index) {
      body(index, index == begin, Team{}, scratch_of(thread));
      merge(index, Team{}, scratch_of(thread));
    }
  });
  for (int64_t first = whole; first < count; first += threads / size) {
    const auto busy = static_cast<int>(std::min(threads / size, count - first) * size);
    parallel_parts(busy, busy, [&](int64_t /*begin*/, int64_t /*end*/, int thread) {
      body(first + thread / size, true, Team{size, thread % size, floats}, scratch_of(thread));
    });
    parallel_parts(busy, busy, [&](int64_t /*begin*/, int64_t /*end*/, int thread) {
      merge(first + thread / size, Team{size, thread % size, floats}, scratch_of(thread / size * size));
    });
  }
}

/// Copies `count` rows, and fills the rest of their last tile and of each row with zeros. In pairs, a tile's room has
/// it twice: paired along its rows, and then across them. It then passes through `spare`.
template <class T>
void pack_rows(TokenRows<T> from, int64_t count, const Head& head, float* spare, float* out) {
  constexpr int64_t kAhead = 16;  // rows lie too far apart for the CPU to foresee them
  for (int64_t first = 0; first < count; first += kTile, out += kTile * head.padded) {
    float* const tile = head.in_pairs ? spare : out;
    float* next = tile;
    for (int64_t row = first; row < std::min(count, first + kTile); ++row, next += head.padded) {
      for (int64_t at = 0; at < head.width && row + kAhead < count; at += 64 / sizeof(T))
        __builtin_prefetch(from[row + kAhead] + at);
      for_each_span(head.width, [&](auto span) HWY_ATTR { span.put(span.get(from[row]), next); });
      std::fill(next + head.width, next + head.padded, 0.0F);
    }
    std::fill(next, tile + kTile * head.padded, 0.0F);
    if (!head.in_pairs) continue;
    pair_along(tile, head.padded, out);
    pair_across(tile, head.padded, out + kTile * head.padded / 2);
  }
}

/// Transposes a tile of packed rows.
HWY_INLINE void pack_columns(const float* rows, const Head& head, float* out) {
  transpose(rows, head.floats(head.padded), kTile, head.floats(head.width), out, kTile);
}

/// Writes `count` queries' columns of the result, each times scale_of(query). It uses the room of the packed queries.
template <class T, class Scale>
void unpack_columns(const Scratch& scratch, const Head& head, int64_t count, const Scale& scale_of, TokenRows<T> out) {
  transpose(scratch.result, kTile, head.width, kTile, scratch.queries, head.padded);
  for (int64_t query = 0; query < count; ++query) {
    const Vec scale = splat(scale_of(query));
    for_each_span(head.width, [&](auto span) HWY_ATTR {
      span.put(span.get(scratch.queries + query * head.padded) * scale, out[query]);
    });
  }
}

/// The position of the call's first query.
inline int64_t first_query_of(const KernelCall& call) {
  const Tensor& queries = call.inputs[0];
  return call.op_as<AttentionOp>().options.first_query(queries.origin[1], queries.size(1), call.inputs[1].size(1));
}

/// The keys, from the row's start, that the call's queries may see.
inline int64_t keys_in_reach(const KernelCall& call) {
  return call.op_as<AttentionOp>().options.mask.is_causal ? first_query_of(call) + call.inputs[0].size(1)
                                                          : call.inputs[1].size(1);
}

template <class T>
void pack_keys_and_values(const KernelCall& call, const Head& head, const Scratch& scratch) {
  pack_rows(head.keys_in<T>(call.inputs[1]), keys_in_reach(call), head, scratch.result, scratch.keys);
  pack_rows(head.keys_in<T>(call.inputs[2]), keys_in_reach(call), head, scratch.result, scratch.values);
  if (scratch.biases == nullptr) return;
  const Tensor& table = call.inputs[call.inputs.size() - 2];
  for_each_distance(call, head, [&](int64_t back, int64_t bucket) {
    scratch.biases[back] = widen(table.data<T>()[bucket * table.size(1) + head.kv_head]);
  });
}

/// Steps through one head's tiles of queries, and knows which keys each query sees.
class QueryTile {
 public:
  QueryTile(const KernelCall& call, const Head& head)
      : segments_(call.inputs[3].data<int32_t>() + head.batch * head.keys),
        queries_(head.length),
        keys_(head.keys),
        offset_(first_query_of(call)),
        is_across_(call.op_as<AttentionOp>().options.queries == Queries::kOther),
        mask_(call.op_as<AttentionOp>().options.mask),
        cap_(call.op_as<AttentionOp>().options.shaping.cap),
        slope_(alibi_slope(call.op_as<AttentionOp>().options.shaping, call.inputs[0].origin[2] + head.kv_head)) {
    const AttentionOptions& options = call.op_as<AttentionOp>().options;
    const Shape& origin = call.inputs[0].origin;
    const uint64_t row_key =
        dropout_key(call.scalars.seed, call.scalars.step, options.site, call.inputs[4].data<int32_t>()[head.batch]);
    head_key_ = fold(fold(row_key, origin[2] + head.kv_head), origin[3] + head.member);
    threshold_ = drop_threshold(options.dropout);
    keep_scale_ = keep_scale(options.dropout);
    advance();
  }

  int64_t first = -kTile;
  int64_t count = 0;      ///< not positive past the last tile
  int64_t first_key = 0;  ///< of the first tile of keys that any query sees
  int64_t end_key = 0;    ///< past the last key that any sees; before `first_key` if all are padding

  void advance() {
    first += kTile;
    count = std::min(kTile, queries_ - first);
    for (int64_t query = 0; query < kTile; ++query) {
      const int64_t at = is_across_ ? 0 : offset_ + first + query;
      if (query < count && at >= segment_end_) {
        segment_start_ = at;
        while (segment_start_ > 0 && segments_[segment_start_ - 1] == segments_[at]) --segment_start_;
        segment_end_ =
            std::find_if(segments_ + at, segments_ + keys_, [&](int32_t id) { return id != segments_[at]; }) -
            segments_;
      }
      const bool sees = query < count && segments_[at] != 0;
      const int64_t start = mask_.window > 0 ? std::max(segment_start_, at + 1 - mask_.window) : segment_start_;
      starts_[query] = static_cast<int32_t>(sees ? start : keys_ + kTile);
      lasts_[query] = static_cast<int32_t>(sees ? (mask_.is_causal ? at : segment_end_ - 1) : -1);
      const uint64_t key = drops() ? fold(head_key_, offset_ + first + query) : 0;
      key_lows_[query] = static_cast<uint32_t>(key);
      key_highs_[query] = static_cast<uint32_t>(key >> 32);
    }
    first_key = std::ranges::min(starts_) / kTile * kTile;
    end_key = std::ranges::max(lasts_) + 1;
    latest_start_ = std::ranges::max(starts_);
    earliest_last_ = std::ranges::min(lasts_);
  }

  [[nodiscard]] bool is_of(const Team& team) const { return first / kTile % team.size == team.member; }
  [[nodiscard]] bool is_diagonal(int64_t key) const { return mask_.is_causal && key == offset_ + first; }

  [[nodiscard]] int64_t keys_in(int64_t key) const { return std::min(kTile, round_up(end_key - key, kBlockRows)); }

  /// How many keys of the tile at `key` are computed for the queries in `lane`'s block of columns.
  [[nodiscard]] int64_t keys_for(int64_t key, int64_t lane) const {
    if (lane >= round_up(count, kDiagonalStep)) return 0;
    return std::min(keys_in(key), is_diagonal(key) ? round_up(lane + 1, kDiagonalStep) : kTile);
  }

  [[nodiscard]] bool drops() const { return threshold_ > 0; }
  [[nodiscard]] HWY_INLINE Vec dropout(int64_t key, int64_t lane) const {
    return dropout_factor(hn::LoadU(Words(), &key_lows_[lane]), hn::LoadU(Words(), &key_highs_[lane]), splat_word(key),
                          threshold_, keep_scale_);
  }

  /// scores[key][query] = scale * rows[key] . by_column[query]
  void score(int64_t key, const float* rows, const Head& head, const float* by_column, float scale,
             float* scores) const {
    const int64_t stride = head.floats(head.padded);
    for (int64_t lane = 0; lane < kTile; lane += kBlockColumns) {
      for (int64_t row = 0; row < keys_for(key, lane); row += kBlockRows) {
        multiply_block<false>(head.in_pairs, {rows + row * stride, stride, 1}, by_column + lane, kTile, head.width,
                              scale, scores + row * kTile + lane, kTile);
      }
    }
  }

  [[nodiscard]] float cap() const { return cap_; }

  /// Calls body(where a vector of scores is in the tile, how many places back the key lies for its first lane).
  template <class Body>
  HWY_INLINE void for_each_vector(int64_t key, const Body& body) const {
    for (int64_t row = 0; row < kTile; ++row) {
      for (int64_t lane = 0; lane < kTile; lane += kLanes) {
        if (row < keys_for(key, lane)) body(row * kTile + lane, first + lane - key - row);
      }
    }
  }

  /// Caps the scores or adds their biases, and hides those of keys that a query does not see.
  void shape_and_mask(int64_t key, const Scratch& scratch) const {
    float* scores = scratch.scores;
    if (scratch.biases != nullptr) {
      for_each_vector(key, [&](int64_t at, int64_t back)
                               HWY_ATTR { store(load(scores + at) + load(scratch.biases + back), scores + at); });
    }
    for (int64_t lane = 0; lane < kTile && (cap_ > 0 || slope_ > 0); lane += kLanes) {
      const Vec back = hn::Iota(Floats(), static_cast<float>(offset_ + first + lane - key));
      for (int64_t row = 0; row < keys_for(key, lane); ++row) {
        float* own = scores + row * kTile + lane;
        store(
            cap_ > 0 ? soft_cap(load(own), cap_) : load(own) - splat(slope_) * (back - splat(static_cast<float>(row))),
            own);
      }
    }
    if (key >= latest_start_ && key + kTile - 1 <= earliest_last_) return;
    for (int64_t lane = 0; lane < kTile; lane += kLanes) {
      const auto starts = hn::LoadU(Ints(), &starts_[lane]);
      const auto lasts = hn::LoadU(Ints(), &lasts_[lane]);
      for (int64_t row = 0; row < keys_for(key, lane); ++row) {
        const auto at = hn::Set(Ints(), static_cast<int32_t>(key + row));
        const auto hidden = hn::RebindMask(Floats(), hn::Or(hn::Lt(at, starts), hn::Gt(at, lasts)));
        store(hn::IfThenElse(hidden, splat(kMinusInfinity), load(scores + row * kTile + lane)),
              scores + row * kTile + lane);
      }
    }
  }

  /// by_column[query] += the sum over keys of scores[key][query] * rows[key]
  void gather(int64_t key, const float* rows, const Head& head, const float* scores, float* by_column) const {
    alignas(64) std::array<float, kTile * kTile / 2> pairs;
    if (head.in_pairs) pair_across(std::exchange(scores, pairs.data()), kTile, pairs.data());
    for (int64_t lane = 0; lane < count; lane += kBlockColumns) {
      for (int64_t channel = 0; channel < head.width; channel += kBlockRows) {
        multiply_block<true>(head.in_pairs, {head.across(rows) + channel, 1, head.padded}, scores + lane, kTile,
                             keys_for(key, lane), 1, by_column + channel * kTile + lane, kTile);
      }
    }
  }

  /// sums[key] += scale * the sum over queries of scores[key][query] * rows[query]
  void scatter(int64_t key, const float* scores, const float* rows, const Head& head, float scale, float* sums) const {
    alignas(64) std::array<float, kTile * kTile / 2> pairs;
    if (head.in_pairs) pair_along(std::exchange(scores, pairs.data()), kTile, pairs.data());
    const int64_t stride = head.floats(kTile);
    for (int64_t channel = 0; channel < head.width; channel += kBlockColumns) {
      for (int64_t row = 0; row < keys_in(key); row += kBlockRows) {
        const int64_t query = is_diagonal(key) ? row / kDiagonalStep * kDiagonalStep : 0;
        multiply_block<true>(head.in_pairs, {scores + row * stride + head.floats(query), stride, 1},
                             head.across(rows) + head.floats(query) * head.padded + channel, head.padded,
                             std::max<int64_t>(0, count - query), scale, sums + row * head.padded + channel,
                             head.padded);
      }
    }
  }

 private:
  /// The diagonal tile is computed as a staircase with steps of this size.
  static constexpr int64_t kDiagonalStep = std::max(kBlockRows, kBlockColumns);

  const int32_t* segments_;
  int64_t queries_, keys_;
  int64_t offset_;  ///< the first query's position
  bool is_across_;
  AttentionMask mask_;
  float cap_, slope_;
  uint64_t head_key_ = 0;
  int32_t threshold_ = 0;
  float keep_scale_ = 1;
  int64_t segment_start_ = 0;
  int64_t segment_end_ = 0;
  int32_t latest_start_ = 0;
  int32_t earliest_last_ = 0;
  std::array<int32_t, kTile> starts_{}, lasts_{};  ///< the first and the last key that each query sees
  std::array<uint32_t, kTile> key_lows_{}, key_highs_{};
};

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
