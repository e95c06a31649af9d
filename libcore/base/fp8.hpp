#pragma once

// The 8-bit format e4m3, and its scales. Every device rounds with these, so all get the same bits.
//
// A scale is a power of two. Rounding then keeps a value's four leading bits whatever its neighbours are, unless it is
// under 2^-14 of the largest of them. So it hardly matters where a layout cuts a tensor into runs.

#include <cstdint>
#include <cstring>

#include "base/portable.hpp"

namespace weft {

/// The values along a product's summed dimension that share a scale.
inline constexpr int64_t kFp8Run = 128;

template <class To, class From>
WEFT_PORTABLE To same_bits(From from) {
  To to{};
  memcpy(&to, &from, sizeof to);
  return to;
}

/// The biased exponent of the least scale that brings a magnitude, given as bf16's bits, to 448 or less.
/// It is 255 for one that is not finite.
WEFT_PORTABLE uint32_t fp8_exponent(uint32_t largest) {
  constexpr uint32_t kLeast = 16;  // so that every scaled value is a normal bf16
  if (largest >= 0x7f80U) return 255;
  const uint32_t needed = (largest >> 7) + ((largest & 0x7fU) > 0x60U ? 1 : 0);
  return needed < kLeast + 8 ? kLeast : needed - 8;
}

WEFT_PORTABLE float fp8_scale(uint32_t exponent) { return same_bits<float>(exponent << 23); }

/// What values are multiplied by before they are rounded. It is NaN if one is not finite, so that the step is skipped.
WEFT_PORTABLE float fp8_inverse_scale(uint32_t exponent) {
  return same_bits<float>(exponent == 255 ? 0x7fc00000U : (254 - exponent) << 23);
}

/// To nearest, ties to even, for a NaN or a magnitude of at most 448.
WEFT_PORTABLE uint8_t to_fp8(float value) {
  const auto bits = same_bits<uint32_t>(value);
  const uint32_t size = bits & 0x7fffffffU;
  const uint32_t normal = ((size + 0x7ffffU + ((size >> 20) & 1U)) >> 20) - (120U << 3);
  // The floats from 2^14 on are as far apart as the denormals of e4m3.
  const uint32_t denormal = same_bits<uint32_t>(same_bits<float>(size) + 0x1p14F) & 0xfU;
  const uint32_t finite = ((bits >> 24) & 0x80U) | (size < (121U << 23) ? denormal : normal);
  return static_cast<uint8_t>(size > 0x7f800000U ? 0x7fU : finite);
}

WEFT_PORTABLE float from_fp8(uint8_t bits) {
  const uint32_t size = bits & 0x7fU;
  const uint32_t finite =
      size < 8 ? same_bits<uint32_t>(static_cast<float>(size) * 0x1p-9F) : (size + (120U << 3)) << 20;
  return same_bits<float>((size == 0x7fU ? 0x7fc00000U : finite) | ((bits & 0x80U) << 24));
}

}  // namespace weft
