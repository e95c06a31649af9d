// What attention's forward and backward kernels share.
//
// Scores are held one tile at a time, as [key][query]. With the queries along a vector's lanes, the softmax needs no
// sums across lanes. Tiles in which no query sees a key are never computed. The tile products are
// written here because they are too small to repay a library call's packing.
#if defined(WEFT_ATTENTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_ATTENTION_INL
#undef WEFT_ATTENTION_INL
#else
#define WEFT_ATTENTION_INL
#endif

#include "graph/ops/attention.hpp"
#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

inline constexpr int64_t kTile = kAttentionTile;
/// A block of a tile product stays in registers: this many rows of two vectors.
inline constexpr int64_t kBlockRows = kLanes >= 16 ? 8 : 4;
inline constexpr int64_t kBlockColumns = 2 * kLanes;

/// A matrix read one element at a time, so that either orientation will do.
struct Strided {
  const float* data;
  int64_t row_step;
  int64_t depth_step;
};

/// out[row][0, kBlockColumns) (+)= the sum over d of a(row, d) * b[d][0, kBlockColumns), for kBlockRows rows.
template <bool Accumulate>
HWY_INLINE void multiply_block(Strided a, const float* b, int64_t b_stride, int64_t depth, float* out,
                               int64_t out_stride) {
  std::array<Vec, kBlockRows> left;
  std::array<Vec, kBlockRows> right;
#pragma GCC unroll 8
  for (int64_t row = 0; row < kBlockRows; ++row) {
    left[row] = Accumulate ? load(out + row * out_stride) : splat(0);
    right[row] = Accumulate ? load(out + row * out_stride + kLanes) : splat(0);
  }
  for (int64_t d = 0; d < depth; ++d) {
    const Vec b_left = load(b + d * b_stride);
    const Vec b_right = load(b + d * b_stride + kLanes);
#pragma GCC unroll 8
    for (int64_t row = 0; row < kBlockRows; ++row) {
      const Vec factor = splat(a.data[row * a.row_step + d * a.depth_step]);
      left[row] = hn::MulAdd(factor, b_left, left[row]);
      right[row] = hn::MulAdd(factor, b_right, right[row]);
    }
  }
#pragma GCC unroll 8
  for (int64_t row = 0; row < kBlockRows; ++row) {
    store(left[row], out + row * out_stride);
    store(right[row], out + row * out_stride + kLanes);
  }
}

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
  Head(const Tensor& queries, int64_t flat_index)
      : index(flat_index),
        length(queries.size(1)),
        width(queries.size(4)),
        padded(round_up(width, kAttentionWidthMultiple)),
        heads(queries.size(2) * queries.size(3)),
        batch(index / heads),
        kv_head(index / queries.size(3) % queries.size(2)),
        member(index % queries.size(3)) {}

  /// Its rows, from token `first` on, in a tensor that is shaped as the queries are.
  template <class T>
  [[nodiscard]] TokenRows<T> queries_in(const Tensor& tensor, int64_t first) const {
    return rows_in<T>(tensor, index % heads, first);
  }
  template <class T>
  [[nodiscard]] TokenRows<T> keys_in(const Tensor& tensor) const {
    return rows_in<T>(tensor, kv_head, 0);
  }
  [[nodiscard]] int64_t statistics_at(int64_t position) const { return index * length + position; }

  int64_t index, length, width, padded, heads, batch, kv_head, member;

 private:
  template <class T>
  [[nodiscard]] TokenRows<T> rows_in(const Tensor& tensor, int64_t head, int64_t first) const {
    const int64_t stride = tensor.stride(token_width(tensor.type));
    return {tensor.data<T>() + (batch * length + first) * stride + head * width, stride};
  }
};

/// One thread's part of the workspace. Rows are Head::padded wide, and "by column" arrays are [channel][query].
struct Scratch {
  float *keys, *values, *key_gradients, *value_gradients;
  float *queries, *incoming, *queries_by_column, *incoming_by_column, *result;
  float *scores, *score_gradients;
};

/// Calls body(index, whether it is its thread's first, scratch) for `count` heads, in parallel.
template <class Body>
void for_each_head(const KernelCall& call, int64_t count, const Body& body) {
  const Head head(call.inputs[0], 0);
  const int64_t sequence = round_up(head.length, kTile) * head.padded;
  const int64_t tile = kTile * head.padded;
  const int64_t floats = 4 * sequence + 5 * tile + 2 * kTile * kTile;
  const int parts = parts_for(count, head.length * head.length);
  auto* workspace = workspace_of<float>(call, parts * floats);
  parallel_parts(parts, count, [&](int64_t begin, int64_t end, int part) {
    float* next = workspace + part * floats;
    const auto take = [&](int64_t size) { return std::exchange(next, next + size); };
    const Scratch scratch{take(sequence), take(sequence),      take(sequence),     take(sequence),
                          take(tile),     take(tile),          take(tile),         take(tile),
                          take(tile),     take(kTile * kTile), take(kTile * kTile)};
    for (int64_t index = begin; index < end; ++index) body(index, index == begin, scratch);
  });
}

/// Copies `count` rows, and fills the rest of their last tile and of each row with zeros.
template <class T>
void pack_rows(TokenRows<T> from, int64_t count, const Head& head, float scale, float* out) {
  constexpr int64_t kAhead = 16;  // rows lie too far apart for the CPU to foresee them
  for (int64_t row = 0; row < count; ++row, out += head.padded) {
    for (int64_t at = 0; at < head.width && row + kAhead < count; at += 64 / sizeof(T))
      __builtin_prefetch(from[row + kAhead] + at);
    for_each_span(head.width, [&](auto span) HWY_ATTR { span.put(span.get(from[row]) * splat(scale), out); });
    std::fill(out + head.width, out + head.padded, 0.0F);
  }
  std::fill_n(out, (round_up(count, kTile) - count) * head.padded, 0.0F);
}

/// Transposes a tile of packed rows.
HWY_INLINE void pack_columns(const float* rows, const Head& head, float* out) {
  transpose(rows, head.padded, kTile, head.width, out, kTile);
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

template <class T>
void pack_keys_and_values(const KernelCall& call, const Head& head, const Scratch& scratch) {
  pack_rows(head.keys_in<T>(call.inputs[1]), head.length, head, 1, scratch.keys);
  pack_rows(head.keys_in<T>(call.inputs[2]), head.length, head, 1, scratch.values);
}

/// Steps through one head's tiles of queries, and knows which keys each query sees.
class QueryTile {
 public:
  QueryTile(const KernelCall& call, const Head& head)
      : segments_(call.inputs[3].data<int32_t>() + head.batch * head.length),
        length_(head.length),
        mask_(call.op_as<AttentionOp>().options.mask) {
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
    count = std::min(kTile, length_ - first);
    for (int64_t query = 0; query < kTile; ++query) {
      const int64_t at = first + query;
      if (query < count && at >= segment_end_) {
        segment_start_ = at;
        segment_end_ =
            std::find_if(segments_ + at, segments_ + length_, [&](int32_t id) { return id != segments_[at]; }) -
            segments_;
      }
      const bool sees = query < count && segments_[at] != 0;
      const int64_t start = mask_.window > 0 ? std::max(segment_start_, at + 1 - mask_.window) : segment_start_;
      starts_[query] = static_cast<int32_t>(sees ? start : length_ + kTile);
      lasts_[query] = static_cast<int32_t>(sees ? (mask_.is_causal ? at : segment_end_ - 1) : -1);
      const uint64_t key = drops() ? fold(head_key_, at) : 0;
      key_lows_[query] = static_cast<uint32_t>(key);
      key_highs_[query] = static_cast<uint32_t>(key >> 32);
    }
    first_key = std::ranges::min(starts_) / kTile * kTile;
    end_key = std::ranges::max(lasts_) + 1;
    latest_start_ = std::ranges::max(starts_);
    earliest_last_ = std::ranges::min(lasts_);
  }

  [[nodiscard]] bool is_diagonal(int64_t key) const { return mask_.is_causal && key == first; }

  /// How many keys of the tile at `key` are computed for the queries in `lane`'s block of columns.
  [[nodiscard]] int64_t keys_for(int64_t key, int64_t lane) const {
    return is_diagonal(key) ? round_up(lane + 1, kDiagonalStep) : kTile;
  }

  [[nodiscard]] bool drops() const { return threshold_ > 0; }
  [[nodiscard]] HWY_INLINE Vec dropout(int64_t key, int64_t lane) const {
    return dropout_factor(hn::LoadU(Words(), &key_lows_[lane]), hn::LoadU(Words(), &key_highs_[lane]), splat_word(key),
                          threshold_, keep_scale_);
  }

  /// scores[key][query] = rows[key] . by_column[query]
  void score(int64_t key, const float* rows, const Head& head, const float* by_column, float* scores) const {
    for (int64_t lane = 0; lane < kTile; lane += kBlockColumns) {
      for (int64_t row = 0; row < keys_for(key, lane); row += kBlockRows) {
        multiply_block<false>({rows + row * head.padded, head.padded, 1}, by_column + lane, kTile, head.width,
                              scores + row * kTile + lane, kTile);
      }
    }
  }

  void mask(int64_t key, float* scores) const {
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
    for (int64_t lane = 0; lane < kTile; lane += kBlockColumns) {
      for (int64_t channel = 0; channel < head.width; channel += kBlockRows) {
        multiply_block<true>({rows + channel, 1, head.padded}, scores + lane, kTile, keys_for(key, lane),
                             by_column + channel * kTile + lane, kTile);
      }
    }
  }

  /// sums[key] += the sum over queries of scores[key][query] * rows[query]
  void scatter(int64_t key, const float* scores, const float* rows, const Head& head, float* sums) const {
    for (int64_t channel = 0; channel < head.width; channel += kBlockColumns) {
      for (int64_t row = 0; row < kTile; row += kBlockRows) {
        const int64_t query = is_diagonal(key) ? row / kDiagonalStep * kDiagonalStep : 0;
        multiply_block<true>({scores + row * kTile + query, kTile, 1}, rows + query * head.padded + channel,
                             head.padded, kTile - query, sums + row * head.padded + channel, head.padded);
      }
    }
  }

 private:
  /// The diagonal tile is computed as a staircase with steps of this size.
  static constexpr int64_t kDiagonalStep = std::max(kBlockRows, kBlockColumns);

  const int32_t* segments_;
  int64_t length_;
  AttentionMask mask_;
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
