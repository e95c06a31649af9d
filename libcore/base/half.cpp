#include "base/half.hpp"

#include "base/error.hpp"

namespace weft {
namespace {

// Without F16C, each conversion is a call into the compiler's library.
#ifdef __x86_64__
#define WEFT_WITH_F16C [[gnu::target_clones("arch=x86-64-v3", "default")]]
#else
#define WEFT_WITH_F16C
#endif

using Half [[gnu::aligned(1), gnu::may_alias]] = _Float16;

WEFT_WITH_F16C void widen_halves(const void* values, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<float>(static_cast<const Half*>(values)[i]);
}

WEFT_WITH_F16C void narrow_halves(const float* values, int64_t count, void* out) {
  for (int64_t i = 0; i < count; ++i) static_cast<Half*>(out)[i] = static_cast<Half>(values[i]);
}

template <class Stored, class Convert>
void read_each(const void* values, int64_t count, float* out, Convert convert) {
  for (int64_t i = 0; i < count; ++i) {
    Stored stored{};
    memcpy(&stored, static_cast<const std::byte*>(values) + i * sizeof stored, sizeof stored);
    out[i] = convert(stored);
  }
}

template <class Convert>
void write_each(const float* values, int64_t count, void* out, Convert convert) {
  for (int64_t i = 0; i < count; ++i) {
    const auto stored = convert(values[i]);
    memcpy(static_cast<std::byte*>(out) + i * sizeof stored, &stored, sizeof stored);
  }
}

BFloat16 narrow_bfloat(float value) {
  BFloat16 out{};
  narrow(value, out);
  return out;
}

}  // namespace

void to_floats(DType dtype, const void* values, int64_t count, float* out) {
  switch (dtype) {
    case DType::kF32: return read_each<float>(values, count, out, [](float x) { return x; });
    case DType::kBF16: return read_each<BFloat16>(values, count, out, [](BFloat16 x) { return widen(x); });
    case DType::kF16: return widen_halves(values, count, out);
    case DType::kF64: return read_each<double>(values, count, out, [](double x) { return static_cast<float>(x); });
    default: fail("{} is not a floating-point type", to_string(dtype));
  }
}

void from_floats(DType dtype, const float* values, int64_t count, void* out) {
  switch (dtype) {
    case DType::kF32: return write_each(values, count, out, [](float x) { return x; });
    case DType::kBF16: return write_each(values, count, out, narrow_bfloat);
    case DType::kF16: return narrow_halves(values, count, out);
    case DType::kF64: return write_each(values, count, out, [](float x) { return static_cast<double>(x); });
    default: fail("{} is not a floating-point type", to_string(dtype));
  }
}

}  // namespace weft
