// Vector helpers. Highway compiles each kernel file once for every instruction set, and this header with it.
#if defined(WEFT_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_SIMD_INL
#undef WEFT_SIMD_INL
#else
#define WEFT_SIMD_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <limits>

#include "base/random.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

/// Defines weft::cpu::NAME, which runs NAME_kernel of the best instruction set that the CPU has.
#define WEFT_DISPATCH(NAME)  \
  HWY_EXPORT(NAME##_kernel); \
  void NAME(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(NAME##_kernel)(call); }

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Ints = hn::RebindToSigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
using Vec = hn::Vec<Floats>;
using WordVec = hn::Vec<Words>;

inline constexpr int64_t kLanes = hn::MaxLanes(Floats());
inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

HWY_INLINE Vec splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE WordVec splat_word(uint32_t value) { return hn::Set(Words(), value); }
HWY_INLINE float sum_of(Vec v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }

HWY_INLINE Vec load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vec v, float* to) { hn::StoreU(v, Floats(), to); }

HWY_INLINE Vec load(const BFloat16* from) {
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), hn::LoadU(Halves(), &from->bits))));
}

/// Rounds to nearest even; Highway's own conversion truncates.
HWY_INLINE void store(Vec v, BFloat16* to) {
  const WordVec bits = hn::BitCast(Words(), hn::IfThenElse(v == v, v, splat(std::numeric_limits<float>::quiet_NaN())));
  const WordVec rounded = hn::ShiftRight<16>(bits + splat_word(0x7fff) + (hn::ShiftRight<16>(bits) & splat_word(1)));
  hn::StoreU(hn::DemoteTo(Halves(), hn::BitCast(Ints(), rounded)), Halves(), &to->bits);
}

/// One vector's place in an array.
struct FullSpan {
  int64_t at;

  template <class T>
  HWY_INLINE Vec get(const T* array) const {
    return load(array + at);
  }
  template <class T>
  HWY_INLINE void put(Vec v, T* array) const {
    store(v, array + at);
  }
  [[nodiscard]] static HWY_INLINE Vec inside_or(Vec v, float /*outside*/) { return v; }
};

/// The same for an array's last few elements. Lanes past the end read as zero and are not written.
struct TailSpan {
  int64_t at;
  int64_t count;

  template <class T>
  HWY_INLINE Vec get(const T* array) const {
    std::array<T, kLanes> lanes{};
    std::copy_n(array + at, count, lanes.begin());
    return load(lanes.data());
  }
  template <class T>
  HWY_INLINE void put(Vec v, T* array) const {
    std::array<T, kLanes> lanes{};
    store(v, lanes.data());
    std::copy_n(lanes.begin(), count, array + at);
  }
  [[nodiscard]] HWY_INLINE Vec inside_or(Vec v, float outside) const {
    return hn::IfThenElse(hn::FirstN(Floats(), count), v, splat(outside));
  }
};

template <class Body>
HWY_INLINE void for_each_span(int64_t count, const Body& body) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) body(FullSpan{at});
  if (at < count) body(TailSpan{at, count - at});
}

/// `array` moved on by `offset`, unless it is absent.
template <class T>
HWY_INLINE T* shifted(T* array, int64_t offset) {
  return array != nullptr ? array + offset : nullptr;
}

/// `v` plus the span's elements of an array that may be absent.
template <class Span, class T>
HWY_INLINE Vec plus(Vec v, Span span, const T* addend) {
  return addend != nullptr ? v + span.get(addend) : v;
}

/// e^x to about 2 ulp. It gives 0 below -60: such weights are lost in any sum with 1, and their products with
/// gradients would be denormal, which many CPUs multiply a hundred times slower. It saturates above 88.
HWY_INLINE Vec exp(Vec x) {
  const auto underflows = x < splat(-60);
  x = hn::IfThenElse(x > splat(88), splat(88), x);
  const Vec shifter = splat(0x1.8p23F);  // adding it leaves the nearest integer in the low bits
  const Vec biased = hn::MulAdd(x, splat(1.44269504F), shifter);
  const Vec n = biased - shifter;
  const Vec r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  Vec series = splat(1.0F / 720);
  series = hn::MulAdd(series, r, splat(1.0F / 120));
  series = hn::MulAdd(series, r, splat(1.0F / 24));
  series = hn::MulAdd(series, r, splat(1.0F / 6));
  series = hn::MulAdd(series, r, splat(0.5F));
  series = hn::MulAdd(series, r, splat(1));
  series = hn::MulAdd(series, r, splat(1));
  const Vec power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), biased)) + splat_word(127U << 23));
  return hn::IfThenZeroElse(underflows, series * power);
}

/// cap * tanh(x / cap).
HWY_INLINE Vec soft_cap(Vec x, float cap) { return splat(cap) - splat(2 * cap) / (exp(x * splat(2 / cap)) + splat(1)); }

/// Its slope, where it has given `capped`. That is 0 for a masked score.
HWY_INLINE Vec soft_cap_slope(Vec capped, float cap) {
  const Vec ratio = hn::Max(capped * splat(1 / cap), splat(-1));
  return splat(1) - ratio * ratio;
}

HWY_INLINE WordVec mix_words(WordVec x) {
  x = (x ^ hn::ShiftRight<16>(x)) * splat_word(kMix32First);
  x = (x ^ hn::ShiftRight<13>(x)) * splat_word(kMix32Second);
  return x ^ hn::ShiftRight<16>(x);
}

/// Dropout's factor, 0 or keep_scale, for draw32 of each lane's key (in halves) and counter.
HWY_INLINE Vec dropout_factor(WordVec key_low, WordVec key_high, WordVec counter, int32_t threshold, float scale) {
  const WordVec draw = mix_words(mix_words(key_low + counter * splat_word(kGolden32)) ^ key_high);
  const auto dropped = hn::BitCast(Ints(), hn::ShiftRight<8>(draw)) < hn::Set(Ints(), threshold);
  return hn::IfThenZeroElse(hn::RebindMask(Floats(), dropped), splat(scale));
}

/// to[column][row] = from[row][column]
HWY_INLINE void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                          int64_t to_stride) {
  int64_t done_rows = 0;
  const int64_t done_columns = columns / 4 * 4;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> four;
  done_rows = rows / 4 * 4;
  constexpr int64_t kBand = 16;  // rows, which fill a cache line of each column
  for (int64_t band = 0; band < done_rows; band += kBand) {
    for (int64_t column = 0; column < done_columns; column += 4) {
      for (int64_t row = band; row < std::min(done_rows, band + kBand); row += 4) {
        const auto at = [&](int64_t i) HWY_ATTR { return hn::LoadU(four, from + (row + i) * from_stride + column); };
        const auto low01 = hn::InterleaveLower(four, at(0), at(1));
        const auto low23 = hn::InterleaveLower(four, at(2), at(3));
        const auto high01 = hn::InterleaveUpper(four, at(0), at(1));
        const auto high23 = hn::InterleaveUpper(four, at(2), at(3));
        float* out = to + column * to_stride + row;
        hn::StoreU(hn::ConcatLowerLower(four, low23, low01), four, out);
        hn::StoreU(hn::ConcatUpperUpper(four, low23, low01), four, out + to_stride);
        hn::StoreU(hn::ConcatLowerLower(four, high23, high01), four, out + 2 * to_stride);
        hn::StoreU(hn::ConcatUpperUpper(four, high23, high01), four, out + 3 * to_stride);
      }
    }
  }
#endif
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < done_rows ? done_columns : 0; column < columns; ++column)
      to[column * to_stride + row] = from[row * from_stride + column];
  }
}

/// out = addend + the sum of `parts` rows that lie `stride` apart, in order.
HWY_INLINE void sum_parts(const float* rows, int parts, int64_t stride, const Tensor& addend, const Tensor& out) {
  for_each_span(out.type.elements(), [&](auto span) HWY_ATTR {
    Vec sum = span.get(rows);
    for (int part = 1; part < parts; ++part) sum = sum + span.get(rows + part * stride);
    span.put(plus(sum, span, addend.data<float>()), out.data<float>());
  });
}

/// A running mean that gets no more gradient would decay into the denormals, which many CPUs are very slow at.
HWY_INLINE Vec without_denormals(Vec mean) { return hn::IfThenZeroElse(hn::Abs(mean) < splat(1e-35F), mean); }

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
