#include "graph/ops/activation.hpp"
#include "graph/ops/grouped.hpp"
#include "kernels/cuda/activate.cuh"
#include "kernels/cuda/thread.cuh"
#include "kernels/dispatch.hpp"

namespace weft::cuda {
namespace {

/// Several blocks share a row. Contiguous operands are one long row.
template <class T>
struct ActivationOperands {
  Matrix<T> x, up, incoming, out, up_gradient;
  int64_t width;
  unsigned blocks_in_row;

  [[nodiscard]] __device__ int64_t own_row() const { return blockIdx.x / blocks_in_row; }
  [[nodiscard]] __device__ int64_t own_pack() const {
    return int64_t{blockIdx.x % blocks_in_row} * blockDim.x + threadIdx.x;
  }
};

template <class T, int N, ActivationKind Kind>
__global__ void activation_kernel(ActivationOperands<T> op) {
  const int64_t row = op.own_row();
  const int64_t column = op.own_pack() * N;
  if (column >= op.width) return;
  Pack<N> values = load<N>(op.x[row] + column);
  const Pack<N> ups = load_if_present<N>(op.up.data, row * op.up.stride + column);
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = activate<Kind>(values[i]).value * (op.up.data != nullptr ? ups[i] : 1);
  store(values, op.out[row] + column);
}

template <class T, int N, ActivationKind Kind>
__global__ void activation_grad_kernel(ActivationOperands<T> op) {
  const int64_t row = op.own_row();
  const int64_t column = op.own_pack() * N;
  if (column >= op.width) return;
  Pack<N> of_x = load<N>(op.x[row] + column);
  Pack<N> of_up = load_if_present<N>(op.up.data, row * op.up.stride + column);
  const Pack<N> gradients = load<N>(op.incoming[row] + column);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const Activated activated = activate<Kind>(of_x[i]);
    of_x[i] = gradients[i] * activated.slope * (op.up.data != nullptr ? of_up[i] : 1);
    of_up[i] = gradients[i] * activated.value;
  }
  store(of_x, op.out[row] + column);
  if (op.up.data != nullptr) store(of_up, op.up_gradient[row] + column);
}

template <class T, int N, ActivationKind Kind>
void launch_activation(const Queue& queue, const KernelCall& call, bool is_gradient) {
  const int64_t width = elementwise_width(call);
  const int64_t blocks = ceil_div(width / N, kThreads);
  const bool is_gated = call.inputs.size() > (is_gradient ? 2U : 1U);
  const ActivationOperands<T> operands{
      {call.inputs[0], width},      is_gated ? Matrix<T>(call.inputs[1], width) : Matrix<T>(),
      {call.inputs.back(), width},  {call.outputs[0], width},
      {call.outputs.back(), width}, width,
      static_cast<unsigned>(blocks)};
  launch(queue, is_gradient ? activation_grad_kernel<T, N, Kind> : activation_kernel<T, N, Kind>,
         call.inputs[0].type.elements() / width * blocks, dim3(threads_for(ceil_div(width / N, blocks), kThreads)),
         operands);
}

/// `incoming` and the last three are absent in the forward pass.
template <class T>
struct WeightedOperands {
  const T *gate, *up, *incoming;
  const float* weights;
  const int32_t* order;
  Bounds bounds;
  int64_t width;
  T *out, *up_gradient, *again;
  float* weight_gradients;
};

template <class T, int N, ActivationKind Kind>
__global__ void weighted_activation_kernel(WeightedOperands<T> op) {
  for (int64_t row = warp_index(); row < op.bounds.rows(); row += warp_count()) {
    const int32_t pick = op.order[op.bounds.first_slot() + row];
    const float weight = op.weights[pick];
    float along = 0;
    for (int64_t at = row * op.width + int64_t{lane_index()} * N; at < (row + 1) * op.width; at += int64_t{kWarp} * N) {
      Pack<N> gates = load<N>(op.gate + at);
      Pack<N> ups = load<N>(op.up + at);
      const Pack<N> gradients = load_if_present<N>(op.incoming, at);
      Pack<N> values;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const Activated activated = activate<Kind>(gates[i]);
        values[i] = weight * activated.value * ups[i];
        along += gradients[i] * activated.value * ups[i];
        gates[i] = weight * gradients[i] * activated.slope * ups[i];
        ups[i] = weight * gradients[i] * activated.value;
      }
      store(values, (op.incoming != nullptr ? op.again : op.out) + at);
      if (op.incoming == nullptr) continue;
      store(gates, op.out + at);
      store(ups, op.up_gradient + at);
    }
    if (op.incoming == nullptr) continue;
    along = across_lanes(along, Sum{});
    if (lane_index() == 0) op.weight_gradients[pick] = along;
  }
}

template <class T, int N, ActivationKind Kind>
void launch_weighted(const Queue& queue, const KernelCall& call, bool is_gradient) {
  WeightedOperands<T> op{call.inputs[0].data<T>(),
                         call.inputs[1].data<T>(),
                         nullptr,
                         call.inputs[2].data<float>(),
                         call.inputs[3].data<int32_t>(),
                         Bounds(call.inputs[4]),
                         call.inputs[0].size(1),
                         call.outputs[0].data<T>(),
                         nullptr,
                         nullptr,
                         nullptr};
  if (is_gradient) {
    op.incoming = call.inputs[5].data<T>();
    op.up_gradient = call.outputs[1].data<T>();
    op.again = call.outputs[2].data<T>();
    op.weight_gradients = call.outputs[3].data<float>();
  }
  launch_warps(queue, weighted_activation_kernel<T, N, Kind>, call.inputs[0].size(0), op);
}

template <class T, int N, ActivationKind Kind>
void launch_either(const Queue& queue, const KernelCall& call, bool is_gradient, bool is_weighted) {
  (is_weighted ? launch_weighted<T, N, Kind> : launch_activation<T, N, Kind>)(queue, call, is_gradient);
}

void dispatch_activation(const Queue& queue, const KernelCall& call, ActivationKind kind, bool is_gradient,
                         bool is_weighted = false) {
  const int64_t width = is_weighted ? call.inputs[0].size(1) : elementwise_width(call);
  with_packs(call, call.inputs[0].type.dtype, width, [&]<class T, int N>(PackOf<T, N>) {
    const std::array by_kind{launch_either<T, N, ActivationKind::kGeluTanh>,
                             launch_either<T, N, ActivationKind::kGeluErf>, launch_either<T, N, ActivationKind::kRelu>,
                             launch_either<T, N, ActivationKind::kSilu>, launch_either<T, N, ActivationKind::kTanh>};
    by_kind.at(static_cast<size_t>(kind))(queue, call, is_gradient, is_weighted);
  });
}

void weighted_activation(const Queue& queue, const KernelCall& call) {
  dispatch_activation(queue, call, call.op_as<WeightedActivation>().kind, false, true);
}

void weighted_activation_grad(const Queue& queue, const KernelCall& call) {
  dispatch_activation(queue, call, call.op_as<WeightedActivationGrad>().kind, true, true);
}

}  // namespace

void activation(const Queue& queue, const KernelCall& call) {
  dispatch_activation(queue, call, call.op_as<Activation>().kind, false);
}

void activation_grad(const Queue& queue, const KernelCall& call) {
  dispatch_activation(queue, call, call.op_as<ActivationGrad>().kind, true);
}

KernelList activation_kernels() {
  return {{Activation::kName, activation},
          {ActivationGrad::kName, activation_grad},
          {WeightedActivation::kName, weighted_activation},
          {WeightedActivationGrad::kName, weighted_activation_grad}};
}

}  // namespace weft::cuda
