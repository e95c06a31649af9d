#include "target/product_blocks.hpp"

#include <algorithm>
#include <numeric>

namespace weft {
namespace {

/// In multiply-adds for each step of depth. Packing an element takes as long as about 32.
int64_t cell_cost(int64_t rows, int64_t columns) { return rows * columns + 32 * (rows + columns); }

bool crowds_cache(const MatrixForm& form) {
  constexpr int64_t kWidestUnpacked = 263;  // oneDNN's threshold on 1 / (1 / m + 1 / n)
  return form.lhs_transposed && !form.rhs_transposed && form.m * form.n <= kWidestUnpacked * (form.m + form.n) &&
         std::gcd(form.m, 512) + std::gcd(form.n, 512) >= 256;
}

}  // namespace

ProductBlocks::ProductBlocks(const MatrixForm& form, int threads)
    : cell_rows(form.m),
      cell_columns(form.n),
      lhs_floats(round_up(round_up(std::min(form.m, kRows), kStripRows) * std::min(form.k, kDepth), kLine)),
      rhs_floats(round_up(std::min(form.n, kColumns), 2 * kLine) * std::min(form.k, kDepth)) {
  if (!crowds_cache(form)) return;
  for (int down = 1; down <= threads; ++down) {
    const int64_t rows = ceil_div(form.m, down);
    const int64_t columns = std::min(form.n, round_up(ceil_div(form.n, threads / down), kLine));
    if (cell_cost(rows, columns) >= cell_cost(cell_rows, cell_columns)) continue;
    cell_rows = rows;
    cell_columns = columns;
  }
  beats_onednn = std::min(cell_rows, cell_columns) >= 96;  // a smaller cell does not repay its packing
}

}  // namespace weft
