#include "target/workspace.hpp"

#include "graph/ops/bias.hpp"
#include "graph/ops/embedding.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/norm.hpp"
#include "graph/ops/rope.hpp"
#include "graph/ops/sum_squares.hpp"
#include "target/cudnn.hpp"
#include "target/product_blocks.hpp"

namespace weft {
namespace {

int64_t attention_workspace(const AttentionOp& op, const Types& inputs, const Target& target) {
  const Shape& queries = inputs[0].shape;
  if (target.is_gpu()) {
    // Each token's range of keys, a sum for each query, and room for cuDNN's counters and lengths.
    const int64_t tokens = queries[0] * queries[1];
    const int64_t bytes = 4 * tokens * (2 + queries[2] * queries[3]) + 4 * queries[0] + (1 << 20);
    // Packed, each token may be a document with a length and offsets, and cuDNN has the log-sum-exps in its own order.
    return bytes + (op.options.packed && suits_cudnn(op.options, inputs[0], target)
                        ? tokens * (80 + 4 * queries[2] * queries[3])
                        : 0);
  }
  // A thread holds one head's keys, values and their gradients, five tiles of queries, and two of scores.
  const int64_t width = round_up(queries[4], kAttentionWidthMultiple);
  const int64_t floats =
      (4 * round_up(queries[1], kAttentionTile) + 5 * kAttentionTile) * width + 2 * kAttentionTile * kAttentionTile;
  return target.threads * floats * size_of(DType::kF32);
}

int64_t attention_grad_workspace(const AttentionGrad& op, const Types& inputs, const Target& target) {
  const int64_t bytes = attention_workspace(op, inputs, target);
  if (!suits_cudnn(op.options, inputs[0], target)) return bytes;
  // A login node cannot ask cuDNN, so this is a budget: four fp32 copies of the padded queries, for the three gradients
  // and one to spare, and the scores' gradient in bf16 for its deterministic kernel. Packed rows need a fifth, since
  // its sums for the queries then have the stride of the merged buffer.
  const Shape& queries = inputs[0].shape;
  const int64_t length = round_up(queries[1], 128);
  const int64_t per_query =
      (op.options.packed ? 20 : 16) * round_up(queries[4], 64) + (target.deterministic ? 2 * length : 0);
  return bytes + queries[0] * queries[2] * queries[3] * length * per_query;
}

/// Rows of partial sums.
int64_t bias_grad_workspace(const BiasGrad& op, const Types& inputs, const Target& target) {
  const int64_t width = product_of(std::span(inputs[0].shape).last(op.kept_dims));
  const int64_t sums = target.partial_sums(inputs[0].elements() / width, width);
  return (target.is_gpu() ? ceil_div(sums, kBiasPartsInBlock / 2) : sums) * width * size_of(DType::kF32);
}

int64_t product_workspace(const Product& op, const Types& inputs, const Target& target) {
  const MatrixForm form = op.matrix_form(inputs[0].shape, inputs[1].shape);
  if (op.epilogue() == Epilogue::kLhsSums || op.epilogue() == Epilogue::kRhsSums) {
    const TensorType summed{inputs[0].dtype, {form.k, op.epilogue() == Epilogue::kLhsSums ? form.m : form.n}};
    return product_workspace(Product(op, Epilogue::kNone), inputs, target) +
           round_up(bias_grad_workspace(BiasGrad(1), {summed}, target), 256);
  }
  // cuBLASLt asks for 32 MiB on Hopper, for sums that it splits; a small output cannot use that much.
  if (target.is_gpu()) return std::clamp(64 * form.m * form.n, int64_t{1} << 20, int64_t{32} << 20);
  if (inputs[0].dtype == DType::kF32) {
    const ProductBlocks blocks(form, 1);  // more threads only make the cells smaller
    return blocks.beats_onednn ? target.threads * (blocks.lhs_floats + blocks.rhs_floats) * size_of(DType::kF32) : 0;
  }
  const auto side = [](int64_t size) { return round_up(std::min(size, kWidenedTile), 16); };
  return (side(form.m) * side(form.k) + side(form.k) * side(form.n) + side(form.m) * side(form.n)) *
         size_of(DType::kF32);
}

/// A GPU sorts a key for each token, and then keeps two rows of sums for each run of them, level by level.
int64_t embedding_grad_workspace(const Types& inputs, const Target& target) {
  if (!target.is_gpu()) return 0;
  const int64_t tokens = inputs[0].elements();
  int64_t rows = 0;
  for (int64_t left = tokens; left > kEmbeddingRun; rows += left) left = 2 * ceil_div(left, kEmbeddingRun);
  return 2 * round_up(tokens, 2) * int64_t{sizeof(int64_t)} + rows * inputs[1].shape.back() * size_of(DType::kF32);
}

}  // namespace

int64_t workspace_bytes(const Op& op, const Types& inputs, const Target& target) {
  const std::string_view name = op.name();
  if (name == Product::kName) return product_workspace(static_cast<const Product&>(op), inputs, target);
  if (name == Attention::kName) return attention_workspace(static_cast<const Attention&>(op), inputs, target);
  if (name == AttentionGrad::kName)
    return attention_grad_workspace(static_cast<const AttentionGrad&>(op), inputs, target);
  if (name == BiasGrad::kName) return bias_grad_workspace(static_cast<const BiasGrad&>(op), inputs, target);
  if (name == EmbeddingGrad::kName) return embedding_grad_workspace(inputs, target);
  // A term for each token, so that they are summed in one order.
  if (name == LogitLoss::kName || name == LogitHits::kName) return inputs[1].elements() * size_of(DType::kF64);
  // The rest keep partial sums. A norm has them for two vectors' gradients, in pairs of rows.
  if (name == NormGrad::kName)
    return target.partial_sums(inputs[0].elements() / inputs[1].elements(), inputs[1].elements()) * 2 *
           inputs[1].elements() * size_of(DType::kF32);
  if (name == NormedRopeGrad::kName)
    return target.partial_sums(inputs[2].elements(), 1024) * 2 * inputs[4].elements() * size_of(DType::kF32);
  if (name == SumSquares::kName)
    return target.partial_sums(ceil_div(inputs[0].elements(), 1024), 1024) * size_of(DType::kF64);
  return 0;
}

}  // namespace weft
