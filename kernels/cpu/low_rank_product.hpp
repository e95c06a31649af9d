#pragma once

#include "graph/ops/product.hpp"
#include "runtime/device.hpp"

namespace weft::cpu {

inline constexpr int64_t kDeepestLowRank = 128;

/// Whether it is a shallow product in bf16 into some columns of a wider matrix, as an adapter's into the merged Q, K
/// and V is. oneDNN 2 takes ten times as long for that as for a whole matrix.
bool suits_low_rank_product(const KernelCall& call, const MatrixForm& form);

void low_rank_product(const KernelCall& call);

}  // namespace weft::cpu
