// One function for each op; libcore/graph/ops says what each computes. Results depend on the number of threads only
// through the order of sums, which is fixed for a given number.
#pragma once

#include "runtime/device.hpp"

namespace weft::cpu {

void activation(const KernelCall& call);
void activation_grad(const KernelCall& call);
void adamw(const KernelCall& call);
/// Repeats the second input if it is the smaller, so it adds biases too.
void add(const KernelCall& call);
void attention(const KernelCall& call);
void attention_grad(const KernelCall& call);
void bias_grad(const KernelCall& call);
void dropout(const KernelCall& call);
void einsum(const KernelCall& call);
void embedding(const KernelCall& call);
void embedding_grad(const KernelCall& call);
void function(const KernelCall& call);
void logit_hits(const KernelCall& call);
void logit_loss(const KernelCall& call);
void logit_stats(const KernelCall& call);
void norm(const KernelCall& call);
void norm_grad(const KernelCall& call);
void normed_rope(const KernelCall& call);
void normed_rope_grad(const KernelCall& call);
Kernel prepare_product(const KernelCall& call);
void rearrange(const KernelCall& call);
void rope(const KernelCall& call);
void softmax(const KernelCall& call);
void sum_squares(const KernelCall& call);
void window(const KernelCall& call);

}  // namespace weft::cpu
