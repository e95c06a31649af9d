// Between a table of biases by distance and the matrices that cuDNN takes.

#include "kernels/cuda/cudnn_graphs.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

struct BiasTable {
  explicit BiasTable(const KernelCall& call)
      : values(call.inputs[call.inputs.size() - 2].data<BFloat16>()),
        buckets(call.inputs.back().data<float>()),
        distances(call.inputs.back().size(0)),
        heads(call.inputs[0].size(2)),
        length(call.inputs[0].size(1)) {}

  [[nodiscard]] __device__ int64_t bucket_of(int64_t places_ahead) const {
    return static_cast<int64_t>(buckets[distance_index(places_ahead, distances)]);
  }

  const BFloat16* values;
  const float* buckets;
  int64_t distances, heads, length;
};

__global__ void bias_matrices_kernel(BiasTable table, BFloat16* out) {
  const int64_t at = thread_index();
  const int64_t head = at / (table.length * table.length);
  if (head < table.heads)
    out[at] = table.values[table.bucket_of(at % table.length - at / table.length % table.length) * table.heads + head];
}

__global__ void clear_kernel(float* words, int64_t packs) {
  if (thread_index() < packs) store(Pack<4>{}, words + 4 * thread_index());
}

/// A head has 2 * length diagonals, of which the first is empty.
__global__ void diagonal_sums_kernel(BiasTable table, const BFloat16* gradients, float* sums) {
  const int64_t head = thread_index() / (2 * table.length);
  const int64_t ahead = thread_index() % (2 * table.length) - table.length;
  if (head >= table.heads) return;
  float sum = 0;
  for (int64_t query = ahead < 0 ? -ahead : 0; query < least(table.length, table.length - ahead); ++query)
    sum += load<1>(gradients + (head * table.length + query) * table.length + query + ahead)[0];
  sums[thread_index()] = sum;
}

__global__ void bucket_sums_kernel(BiasTable table, const float* sums, int64_t elements, const float* addend,
                                   float* out) {
  const int64_t at = thread_index();
  if (at >= elements) return;
  float sum = addend != nullptr ? addend[at] : 0;
  for (int64_t diagonal = 0; diagonal < 2 * table.length; ++diagonal) {
    if (table.bucket_of(diagonal - table.length) == at / table.heads)
      sum += sums[at % table.heads * 2 * table.length + diagonal];
  }
  out[at] = sum;
}

}  // namespace

void write_biases(const Queue& queue, const KernelCall& call, const CudnnProblem& problem,
                  const CudnnOperands& operands) {
  const BiasTable table(call);
  launch_for(queue, bias_matrices_kernel, table.heads * table.length * table.length, table, operands.biases);
  if (problem.is_backward)
    launch_for(queue, clear_kernel, problem.workspace / 16, static_cast<float*>(operands.workspace),
               problem.workspace / 16);
}

void sum_bias_gradients(const Queue& queue, const KernelCall& call, const CudnnOperands& operands) {
  const BiasTable table(call);
  const Tensor& out = call.outputs[3];
  launch_for(queue, diagonal_sums_kernel, table.heads * 2 * table.length, table, operands.bias_gradients,
             operands.diagonal_sums);
  launch_for(queue, bucket_sums_kernel, out.type.elements(), table, operands.diagonal_sums, out.type.elements(),
             call.addends[3].data<float>(), out.data<float>());
}

}  // namespace weft::cuda
