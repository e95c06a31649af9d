#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/lists.hpp"

namespace weft {

enum class DType : uint8_t { kF32, kBF16, kF16, kF64, kI32, kFP8 };

int64_t size_of(DType dtype);
std::string_view to_string(DType dtype);

/// Row-major: the last dimension is contiguous.
using Shape = std::vector<int64_t>;

int64_t product_of(std::span<const int64_t> sizes);
std::string to_string(const Shape& shape);

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] int64_t elements() const { return product_of(shape); }
  [[nodiscard]] int64_t bytes() const { return elements() * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

using Types = std::vector<TensorType>;

std::string to_string(const TensorType& type);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

}  // namespace weft
