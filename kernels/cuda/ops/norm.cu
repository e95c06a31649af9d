#include "graph/ops/norm.hpp"
#include "kernels/cuda/thread.cuh"

// A row is read more than once, but from memory only the first time: the other passes find it in the cache.

namespace weft::cuda {
namespace {

template <class T>
struct NormOperands {
  const T *x, *residual, *weight, *bias;  ///< only a layer norm has a bias
  T *out, *total;
  float* statistics;
  int64_t rows, width;
  float epsilon, offset;
  bool has_mean;
};

/// The threads along x take one row.
template <class T, int N>
__global__ void norm_kernel(NormOperands<T> op) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row >= op.rows) return;
  const int64_t start = row * op.width;
  const int64_t first = int64_t{threadIdx.x} * N;
  const int64_t stride = int64_t{blockDim.x} * N;
  const auto width = static_cast<float>(op.width);
  const T* x = (op.residual != nullptr ? op.total : op.x) + start;
  if (op.residual != nullptr) {
    for (int64_t column = first; column < op.width; column += stride) {
      Pack<N> sum = load<N>(op.x + start + column);
      sum += load<N>(op.residual + start + column);
      store(sum, op.total + start + column);
    }
  }

  float mean = 0;
  if (op.has_mean) {
#pragma unroll 4
    for (int64_t column = first; column < op.width; column += stride) {
      const Pack<N> values = load<N>(x + column);
#pragma unroll
      for (int i = 0; i < N; ++i) mean += values[i];
    }
    mean = across_row(mean, Sum{}) / width;
  }
  float squares = 0;
#pragma unroll 4
  for (int64_t column = first; column < op.width; column += stride) {
    const Pack<N> values = load<N>(x + column);
#pragma unroll
    for (int i = 0; i < N; ++i) squares += (values[i] - mean) * (values[i] - mean);
  }
  const float scale = 1 / sqrtf(across_row(squares, Sum{}) / width + op.epsilon);

  for (int64_t column = first; column < op.width; column += stride) {
    const Pack<N> values = load<N>(x + column);
    const Pack<N> weights = load<N>(op.weight + column);
    Pack<N> out = load_if_present<N>(op.bias, column);
#pragma unroll
    for (int i = 0; i < N; ++i) out[i] += (values[i] - mean) * scale * (weights[i] + op.offset);
    store(out, op.out + start + column);
  }
  if (threadIdx.x != 0) return;
  op.statistics[2 * row] = mean;
  op.statistics[2 * row + 1] = scale;
}

template <class T>
struct NormGradOperands {
  const T *x, *weight, *incoming, *addend;
  const float* statistics;
  T* out;
  float* partial;
  int64_t rows, width, parts, slices;
  float offset;
  bool has_mean;
};

constexpr int kWidestSlice = 512;

/// With n the normalised row and g = incoming * weight, x's gradient is scale * (g - mean(g) - n * mean(g * n)).
/// A block takes one part of the rows and one slice of the columns, in which each thread has one pack, so that the
/// weight's and the bias's gradients add up in registers.
template <class T, int N>
__global__ void __launch_bounds__(kWidestSlice) norm_grad_kernel(NormGradOperands<T> op) {
  const int64_t part = blockIdx.x / op.slices;
  const int64_t own = (blockIdx.x % op.slices * blockDim.x + threadIdx.x) * N;
  const bool owns = own < op.width;
  const int64_t end = op.rows * (part + 1) / op.parts;
  Pack<N> weight_sums{};
  Pack<N> bias_sums{};
  for (int64_t row = op.rows * part / op.parts; row < end; ++row) {
    const int64_t start = row * op.width;
    const float mean = op.statistics[2 * row];
    const float scale = op.statistics[2 * row + 1];
    Pack<N> out = owns ? load_if_present<N>(op.addend, start + own) : Pack<N>{};
    float sum = 0;
    float along = 0;
    for (int64_t column = int64_t{threadIdx.x} * N; column < op.width; column += int64_t{blockDim.x} * N) {
      const Pack<N> values = load<N>(op.x + start + column);
      const Pack<N> gradients = load<N>(op.incoming + start + column);
      const Pack<N> weights = load<N>(op.weight + column);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        sum += gradients[i] * (weights[i] + op.offset);
        along += gradients[i] * (weights[i] + op.offset) * (values[i] - mean) * scale;
      }
    }
    sum = op.has_mean ? across_row(sum, Sum{}) / static_cast<float>(op.width) : 0;
    along = across_row(along, Sum{}) / static_cast<float>(op.width);
    if (!owns) continue;

    const Pack<N> values = load<N>(op.x + start + own);
    const Pack<N> gradients = load<N>(op.incoming + start + own);
    const Pack<N> weights = load<N>(op.weight + own);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float normed = (values[i] - mean) * scale;
      out[i] += (gradients[i] * (weights[i] + op.offset) - sum - normed * along) * scale;
      weight_sums[i] += gradients[i] * normed;
    }
    bias_sums += gradients;
    store(out, op.out + start + own);
  }
  if (!owns) return;
  store(weight_sums, op.partial + 2 * part * op.width + own);
  if (op.has_mean) store(bias_sums, op.partial + (2 * part + 1) * op.width + own);
}

}  // namespace

void norm(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<Norm>();
  const int64_t width = call.inputs[1].type.elements();
  const int64_t rows = call.inputs[0].type.elements() / width;
  with_packs(call, call.inputs[0].type.dtype, width, [&]<class T, int N>(PackOf<T, N>) {
    const NormOperands<T> operands{call.inputs[0].data<T>(),
                                   op.adds ? call.inputs.back().data<T>() : nullptr,
                                   call.inputs[1].data<T>(),
                                   op.kind == NormKind::kLayer ? call.inputs[2].data<T>() : nullptr,
                                   call.outputs[0].data<T>(),
                                   op.adds ? call.outputs[2].data<T>() : nullptr,
                                   call.outputs[1].data<float>(),
                                   rows,
                                   width,
                                   op.epsilon,
                                   weight_offset(op.kind),
                                   subtracts_mean(op.kind)};
    // A warp needs no barrier, but the rows of all a multiprocessor's warps must fit its cache.
    const dim3 threads =
        width / N <= int64_t{4} * kWarp ? dim3(kWarp, kThreads / kWarp) : dim3(threads_for(width / N / 2, kThreads));
    launch(queue, norm_kernel<T, N>, ceil_div(rows, threads.y), threads, operands);
  });
}

void norm_grad(const Queue& queue, const KernelCall& call) {
  const NormKind kind = call.op_as<NormGrad>().kind;
  const int64_t width = call.inputs[1].type.elements();
  const int64_t parts = call.workspace.type.elements() / (2 * width);
  auto* partial = workspace_of<float>(call, std::max<int64_t>(parts, 1) * 2 * width);
  with_packs(call, call.inputs[0].type.dtype, width, [&]<class T, int N>(PackOf<T, N>) {
    const int64_t slices = ceil_div(width / N, kWidestSlice);
    const NormGradOperands<T> operands{call.inputs[0].data<T>(),
                                       call.inputs[1].data<T>(),
                                       call.inputs[3].data<T>(),
                                       call.addends[0].data<T>(),
                                       call.inputs[2].data<float>(),
                                       call.outputs[0].data<T>(),
                                       partial,
                                       call.inputs[0].type.elements() / width,
                                       width,
                                       parts,
                                       slices,
                                       weight_offset(kind),
                                       subtracts_mean(kind)};
    const dim3 threads(threads_for(ceil_div(width / N, slices), kWidestSlice));
    launch(queue, norm_grad_kernel<T, N>, parts * slices, threads, operands);
  });
  sum_rows(queue, partial, parts, 2, call, 1);
}

KernelList norm_kernels() { return {{Norm::kName, norm}, {NormGrad::kName, norm_grad}}; }

}  // namespace weft::cuda
