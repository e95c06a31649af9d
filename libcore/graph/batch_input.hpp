#pragma once

#include <array>
#include <string_view>

#include "base/tensor_type.hpp"

namespace weft {

/// A tensor that the host fills for each microbatch. Whoever needs a new one declares it where it is used.
struct BatchInput {
  std::string_view name;
  DType dtype = DType::kI32;
  /// The first is always "batch". A model gives the sizes of any but "batch" and "seq".
  std::array<std::string_view, 4> dims = {"batch", "seq"};

  bool operator==(const BatchInput& other) const { return name == other.name; }
};

namespace batch {
inline constexpr BatchInput kTokens{"tokens"};
inline constexpr BatchInput kPositions{"positions"};
/// A token attends only within its run of equal ids; 0 marks padding.
inline constexpr BatchInput kSegments{"segments"};
/// The same for the whole row, on each of the ranks that share it.
inline constexpr BatchInput kKeySegments{"key_segments", DType::kI32, {"batch", "keys"}};
/// What to predict at each token, or kNoTarget.
inline constexpr BatchInput kTargets{"targets"};
inline constexpr BatchInput kTokenTypes{"token_types"};
/// What an encoder-decoder's encoder reads. The inputs along "seq" are then its decoder's.
inline constexpr BatchInput kSource{"source", DType::kI32, {"batch", "source"}};
inline constexpr BatchInput kSourceSegments{"source_segments", DType::kI32, {"batch", "source"}};
/// Normalised, with its three colours last.
inline constexpr BatchInput kImage{"image", DType::kF32, {"batch", "height", "width", "colours"}};
/// The row's place in the whole step, which keys its dropout.
inline constexpr BatchInput kRows{"rows", DType::kI32, {"batch"}};
}  // namespace batch

inline constexpr int32_t kNoTarget = -100;

}  // namespace weft
