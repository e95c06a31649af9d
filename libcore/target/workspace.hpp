// The scratch memory that each op's kernel takes on a target.
#pragma once

#include "graph/op.hpp"
#include "target/target.hpp"

namespace weft {

/// The sides of the tiles of scores that the CPU's attention holds at a time.
inline constexpr int64_t kAttentionTile = 64;
/// It pads a head to a multiple of this many channels.
inline constexpr int64_t kAttentionWidthMultiple = 32;
/// A CPU without bf16 instructions widens a product's operands in square tiles of this side.
inline constexpr int64_t kWidenedTile = 1024;
/// For a bias's gradient, a block of a GPU's threads adds up this many parts of the rows, and then their sums.
inline constexpr int kBiasPartsInBlock = 8;
/// The rows that one of a GPU's threads adds up in an embedding's gradient.
inline constexpr int64_t kEmbeddingRun = 16;
/// The picks that a GPU counts together as it sorts them.
inline constexpr int64_t kSortedTile = 256;
/// The most of an expert's rows that a CPU multiplies at once in bf16.
inline constexpr int64_t kStagedRows = 512;
/// What CUTLASS reads of each expert, and its own room for a descriptor of each operand on each multiprocessor.
inline constexpr int64_t kGroupedTableBytes = 128, kCutlassWorkspace = 1 << 20;
inline constexpr int64_t kUnfoldedProductWorkspace = 4 << 20;  ///< for cuBLASLt, in a convolution

/// At local shapes. It is 0 for most ops.
int64_t workspace_bytes(const Op& op, const Types& inputs, const Target& target);

}  // namespace weft
