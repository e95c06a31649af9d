// The products of attention's tiles, which are too small to repay a library call's packing.
//
// Their operands are floats or, where the CPU multiplies bf16 faster, pairs: two bf16 values that follow one another
// along the summed dimension, in the room of one float.
#if defined(WEFT_TILE_PRODUCT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_TILE_PRODUCT_INL
#undef WEFT_TILE_PRODUCT_INL
#else
#define WEFT_TILE_PRODUCT_INL
#endif

#include "kernels/cpu/bf16_product.hpp"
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

// Highway has no target with these instructions, so they are written out.
#if HWY_TARGET == HWY_AVX3
inline bool multiplies_pairs() { return has_fast_bf16_pairs(); }

HWY_INLINE Vec add_pair_products(Vec a, Vec b, Vec sums) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  return sums;
}

/// Rounds two vectors into one, the first and then the second.
HWY_INLINE Vec pairs_along(Vec first, Vec second) {
  Vec both = first;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both.raw) : "v"(first.raw), "v"(second.raw));
  return both;
}

/// The same, with each lane of the first beside that of the second.
HWY_INLINE Vec pairs_across(Vec first, Vec second) {
  const WordVec places = hn::Iota(Words(), 0) * splat_word(0x10001) + splat_word(kLanes << 16);
  return {
      _mm512_castsi512_ps(_mm512_permutexvar_epi16(places.raw, _mm512_castps_si512(pairs_along(first, second).raw)))};
}
#else
inline bool multiplies_pairs() { return false; }
HWY_INLINE Vec add_pair_products(Vec /*a*/, Vec /*b*/, Vec /*sums*/) { std::abort(); }
HWY_INLINE Vec pairs_along(Vec /*first*/, Vec /*second*/) { std::abort(); }
HWY_INLINE Vec pairs_across(Vec /*first*/, Vec /*second*/) { std::abort(); }
#endif

/// out[row][0, kBlockColumns) (+)= scale * the sum over d of a(row, d) * b[d][0, kBlockColumns), for kBlockRows rows.
template <bool Accumulate, bool InPairs>
HWY_INLINE void multiply_block_of(Strided a, const float* b, int64_t b_stride, int64_t depth, float scale, float* out,
                                  int64_t out_stride) {
  std::array<Vec, kBlockRows> left;
  std::array<Vec, kBlockRows> right;
  left.fill(splat(0));
  right.fill(splat(0));
  for (int64_t d = 0; d < depth; ++d) {
    const Vec b_left = load(b + d * b_stride);
    const Vec b_right = load(b + d * b_stride + kLanes);
#pragma GCC unroll 8
    for (int64_t row = 0; row < kBlockRows; ++row) {
      const Vec factor = splat(a.data[row * a.row_step + d * a.depth_step]);
      left[row] = InPairs ? add_pair_products(factor, b_left, left[row]) : hn::MulAdd(factor, b_left, left[row]);
      right[row] = InPairs ? add_pair_products(factor, b_right, right[row]) : hn::MulAdd(factor, b_right, right[row]);
    }
  }
#pragma GCC unroll 8
  for (int64_t row = 0; row < kBlockRows; ++row) {
    float* own = out + row * out_stride;
    store(hn::MulAdd(left[row], splat(scale), Accumulate ? load(own) : splat(0)), own);
    store(hn::MulAdd(right[row], splat(scale), Accumulate ? load(own + kLanes) : splat(0)), own + kLanes);
  }
}

/// `depth` counts values, and not pairs.
template <bool Accumulate>
HWY_INLINE void multiply_block(bool in_pairs, Strided a, const float* b, int64_t b_stride, int64_t depth, float scale,
                               float* out, int64_t out_stride) {
  if (in_pairs) return multiply_block_of<Accumulate, true>(a, b, b_stride, (depth + 1) / 2, scale, out, out_stride);
  multiply_block_of<Accumulate, false>(a, b, b_stride, depth, scale, out, out_stride);
}

/// Pairs the neighbours within each row of a tile, which is `width` wide: out is [kTile][width / 2].
HWY_INLINE void pair_along(const float* tile, int64_t width, float* out) {
  for (int64_t at = 0; at < kTile * width; at += 2 * kLanes)
    store(pairs_along(load(tile + at), load(tile + at + kLanes)), out + at / 2);
}

/// Pairs each even row with the next: out is [kTile / 2][width].
HWY_INLINE void pair_across(const float* tile, int64_t width, float* out) {
  for (int64_t row = 0; row < kTile; row += 2) {
    for (int64_t at = 0; at < width; at += kLanes)
      store(pairs_across(load(tile + row * width + at), load(tile + (row + 1) * width + at)),
            out + row / 2 * width + at);
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
