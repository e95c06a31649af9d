#include "target/workspace.hpp"

#include "graph/ops/batch_norm.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/cached_attention.hpp"
#include "graph/ops/convolution.hpp"
#include "graph/ops/dispatch.hpp"
#include "graph/ops/embedding.hpp"
#include "graph/ops/fp8.hpp"
#include "graph/ops/grouped.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/norm.hpp"
#include "graph/ops/preference.hpp"
#include "graph/ops/rope.hpp"
#include "graph/ops/router.hpp"
#include "graph/ops/squared_error.hpp"
#include "graph/ops/sum_squares.hpp"
#include "target/cudnn.hpp"
#include "target/product_blocks.hpp"

namespace weft {
namespace {

int64_t attention_workspace(const AttentionOp& op, const Types& inputs, const Target& target) {
  const Shape& queries = inputs[0].shape;
  const int64_t buckets = op.options.shaping.has_table ? inputs[inputs.size() - 2].shape[0] : 0;
  const int64_t heads = queries[0] * queries[2] * queries[3];
  if (target.is_gpu()) {
    // Each token's range of keys, a sum for each query, and room for cuDNN's counters and lengths.
    const int64_t tokens = queries[0] * queries[1];
    const int64_t bytes = 8 * inputs[3].elements() + 4 * tokens * queries[2] * queries[3] + 4 * queries[0] + (1 << 20) +
                          // With a table, each head's bias at each distance, and each tile's term of the gradient.
                          (buckets > 0 ? 4 * queries[2] * inputs.back().elements() : 0) +
                          4 * heads * ceil_div(queries[1], kAttentionTile) * buckets;
    // cuDNN has each head's biases as a matrix, and their gradient, whose diagonals are then summed.
    if (buckets > 0 && suits_cudnn(op.options, inputs[0], target))
      return bytes + queries[2] * queries[1] * (4 * queries[1] + 8);
    // Packed, each token may be a document with a length and offsets, and cuDNN has the log-sum-exps in its own order.
    return bytes + (op.options.packed && suits_cudnn(op.options, inputs[0], target)
                        ? tokens * (80 + 4 * queries[2] * queries[3])
                        : 0);
  }
  // A thread holds one head's keys, values and their gradients, five tiles of queries, and two of scores. With a
  // table it has the bias at each distance and the gradient of that, and each head has its term of the table's.
  const int64_t width = round_up(queries[4], kAttentionWidthMultiple);
  const int64_t floats = (4 * round_up(inputs[1].shape[1], kAttentionTile) + 5 * kAttentionTile) * width +
                         2 * kAttentionTile * kAttentionTile +
                         (buckets > 0 ? 4 * round_up(inputs[1].shape[1], kAttentionTile) : 0);
  return (target.threads * floats + heads * buckets) * size_of(DType::kF32);
}

int64_t attention_grad_workspace(const AttentionGrad& op, const Types& inputs, const Target& target) {
  const int64_t bytes = attention_workspace(op, inputs, target);
  if (!suits_cudnn(op.options, inputs[0], target)) return bytes;
  // A login node cannot ask cuDNN, so this is a budget. For each query head it has the three gradients in fp32, and
  // one more of the queries' to spare; and the scores' gradient in bf16 for its deterministic kernel and for biases.
  // Packed rows need a fifth, since its sums for the queries then have the stride of the merged buffer. A piece of a
  // row has many times its keys, so unless it is packed their two get only the bf16 that cuDNN keeps them in.
  const Shape& queries = inputs[0].shape;
  const int64_t length = round_up(queries[1], 128);
  const int64_t keys = round_up(inputs[1].shape[1], 128);
  const int64_t width = round_up(queries[4], 64);
  const int64_t per_query =
      (op.options.packed ? 12 : 8) * width + (target.deterministic || op.options.shaping.has_table ? 2 * keys : 0);
  const int64_t per_key =
      (op.options.packed || keys <= length || op.options.queries == Queries::kOther ? 8 : 4) * width;
  const int64_t copies = op.options.packed && op.options.queries != Queries::kAll ? 2 * inputs[1].bytes() : 0;
  return bytes + queries[0] * queries[2] * queries[3] * (length * per_query + keys * per_key) + copies;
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

/// A CPU scales both operands into bf16, which holds them exactly.
int64_t fp8_product_workspace(const Fp8Product& op, const Types& inputs, const Target& target) {
  const Types wide{{DType::kBF16, inputs[0].shape}, {DType::kBF16, inputs[1].shape}};
  return product_workspace(op.plain, wide, target) + (target.is_gpu() ? 0 : wide[0].bytes() + wide[1].bytes());
}

/// In bf16 a GPU has CUTLASS's tables, and a CPU a tile of rows of two operands beside a product's own workspace.
int64_t grouped_workspace(const GroupedProduct& op, const Types& inputs, const Target& target) {
  if (inputs[0].dtype != DType::kBF16) return 0;
  if (target.is_gpu()) return kGroupedTableBytes * inputs[2].elements() + kCutlassWorkspace;
  const MatrixForm form = op.matrix_form(inputs[0].shape, inputs[1].shape, kStagedRows);
  const Types tile{{DType::kBF16, {form.m, form.k}}, {DType::kBF16, {form.k, form.n}}};
  return round_up((inputs[0].shape[1] + form.n) * kStagedRows * size_of(DType::kBF16), 256) +
         product_workspace(Product("mk", "kn", "mn"), tile, target);
}

/// A GPU unfolds the windows into a matrix, for a product. A CPU has the weight in oneDNN's order and in its own, and
/// for bf16, which not every CPU convolves, room for the features in fp32.
int64_t convolution_workspace(const Convolution& op, const Types& inputs, const Target& target) {
  const ConvolutionShapes shapes = op.shapes(inputs);
  if (target.is_gpu())
    return round_up(shapes.form().m * shapes.form().k * size_of(inputs[0].dtype), 256) + kUnfoldedProductWorkspace;
  constexpr int64_t kWidestBlock = 64;
  const int64_t weight = round_up(shapes.weight[0], kWidestBlock) * round_up(shapes.weight[1], kWidestBlock) *
                         op.window.side * op.window.side;
  const int64_t features = round_up(product_of(shapes.x), kWidestBlock) + round_up(product_of(shapes.y), kWidestBlock);
  return (2 * weight + (inputs[0].dtype == DType::kBF16 ? features : 0)) * size_of(DType::kF32);
}

int64_t batch_norm_workspace(const BatchNormOptions& options, const Shape& x, const Target& target) {
  const int64_t rows = options.group > 0 ? options.group : x[0];
  return ceil_div(x[0], rows) * (target.batch_norm_parts(rows * x[1] * x[2]) + 1) * 2 * x[3] * size_of(DType::kF32);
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
  if (name == Fp8Product::kName) return fp8_product_workspace(static_cast<const Fp8Product&>(op), inputs, target);
  if (const auto* quantize = dynamic_cast<const Quantize*>(&op); quantize != nullptr && quantize->activation)
    return target.is_gpu() ? 0 : TensorType{DType::kBF16, quantize->matrix(inputs[0].shape, inputs.size())}.bytes();
  if (name == Attention::kName) return attention_workspace(static_cast<const Attention&>(op), inputs, target);
  if (name == AttentionGrad::kName)
    return attention_grad_workspace(static_cast<const AttentionGrad&>(op), inputs, target);
  // A CPU's thread holds one query's sums, and its weight for each position.
  if (name == CachedAttention::kName && !target.is_gpu())
    return target.threads * (inputs[5].shape[2] + inputs[5].shape[3]) * size_of(DType::kF32);
  if (name == GroupedProduct::kName) return grouped_workspace(static_cast<const GroupedProduct&>(op), inputs, target);
  if (name == Convolution::kName) return convolution_workspace(static_cast<const Convolution&>(op), inputs, target);
  if (name == BatchNorm::kName)
    return batch_norm_workspace(static_cast<const BatchNorm&>(op).options, inputs[0].shape, target);
  if (name == BatchNormGrad::kName)
    return batch_norm_workspace(static_cast<const BatchNormGrad&>(op).options, inputs[0].shape, target);
  // Each token's term of the balance loss, and its scores.
  if (name == Router::kName) return inputs[1].elements() * size_of(DType::kF64) + inputs[0].bytes();
  // Each expert's picks in each tile, and in all.
  if (name == SortPicks::kName && target.is_gpu())
    return static_cast<const SortPicks&>(op).experts * (ceil_div(inputs[0].elements(), kSortedTile) + 1) *
           size_of(DType::kI32);
  if (name == BiasGrad::kName) return bias_grad_workspace(static_cast<const BiasGrad&>(op), inputs, target);
  if (name == EmbeddingGrad::kName) return embedding_grad_workspace(inputs, target);
  // A term for each token, so that they are summed in one order.
  if (name == LogitLoss::kName || name == LogitHits::kName || name == SquaredError::kName)
    return inputs[1].elements() * size_of(DType::kF64);
  if (name == PreferenceLoss::kName && target.is_gpu())
    return PreferenceLoss::kSums * inputs[0].elements() * size_of(DType::kF64);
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
