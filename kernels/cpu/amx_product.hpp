#pragma once

// fp32 products on AMX, whose tiles multiply only bf16, but sixteen times as fast as AVX-512 multiplies fp32.
//
// Each value is cut into three bf16 parts whose sum is that value. Of the nine products of parts, the three smallest
// are below fp32's rounding, so six are summed, in fp32. The result is as exact as that of an ordinary fp32 product.

#include "graph/ops/product.hpp"

namespace weft::cpu {

/// Whether this CPU has AMX, and the product is large enough to repay the cutting.
[[nodiscard]] bool prefers_amx_product(const MatrixForm& form);

/// out (+)= lhs * rhs. Its bits do not depend on the number of threads.
void amx_product(const MatrixForm& form, const MatrixStrides& strides, const float* lhs, const float* rhs,
                 bool accumulate, float* out);

}  // namespace weft::cpu
