#include "base/tensor_type.hpp"

#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {

int64_t size_of(DType dtype) {
  if (dtype == DType::kF64) return 8;
  if (dtype == DType::kFP8) return 1;
  return dtype == DType::kBF16 || dtype == DType::kF16 ? 2 : 4;
}

std::string_view to_string(DType dtype) {
  constexpr std::array kNames{"fp32", "bf16", "fp16", "fp64", "int32", "fp8"};
  return kNames.at(static_cast<size_t>(dtype));
}

int64_t product_of(std::span<const int64_t> sizes) {
  constexpr int64_t kMostElements = int64_t{1} << 42;  // leaves room to sum the bytes of many tensors
  int64_t product = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(product, size, &product) || product > kMostElements) {
      refuse("a tensor of shape {} has over 2^42 elements; use a smaller model, micro_batch or seq_len",
             to_string(Shape(sizes.begin(), sizes.end())));
    }
  }
  return product;
}

std::string to_string(const Shape& shape) { return "[" + join(shape, ",") + "]"; }

std::string to_string(const TensorType& type) { return std::string(to_string(type.dtype)) + to_string(type.shape); }

}  // namespace weft
