#pragma once

#include "graph/ops/product.hpp"

namespace weft {

/// How the CPU's own kernel cuts an fp32 product: into a grid of cells, one a thread, and each cell into blocks.
struct ProductBlocks {
  static constexpr int64_t kLine = 16;  ///< floats in a cache line
  static constexpr int64_t kStripRows = 6;
  static constexpr int64_t kRows = 768;
  static constexpr int64_t kDepth = 256;
  static constexpr int64_t kColumns = 256;

  ProductBlocks(const MatrixForm& form, int threads);

  /// With AVX2, oneDNN computes a narrow weight's gradient from operands that it does not pack. Rows whose length is a
  /// multiple of a large power of two then share a few cache sets, which can halve its speed. Elsewhere it is as fast.
  bool beats_onednn = false;
  int64_t cell_rows, cell_columns;
  int64_t lhs_floats, rhs_floats;  ///< each thread's room for packed blocks, whatever the number of threads
};

}  // namespace weft
