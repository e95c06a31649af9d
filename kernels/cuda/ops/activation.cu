#include "graph/ops/activation.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

struct Activated {
  float value;
  float slope;
};

/// x * sigmoid(u), where u is a function of x with slope `u_slope`. The fast exponential and division are good to a
/// few ulp, and keep the kernel bound by memory.
__device__ Activated gated_by(float x, float u, float u_slope) {
  const float gate = __fdividef(1, 1 + __expf(-fmaxf(u, -60)));
  return {x * gate, x * u_slope * gate * (1 - gate) + gate};
}

template <ActivationKind Kind>
__device__ Activated activate(float x) {
  if constexpr (Kind == ActivationKind::kSilu) {
    return gated_by(x, x, 1);
  } else if constexpr (Kind == ActivationKind::kGeluTanh) {
    constexpr float kLinear = 2 * 0.7978845608F;  // (1 + tanh(u)) / 2 is sigmoid(2u)
    constexpr float kCubic = kLinear * 0.044715F;
    return gated_by(x, x * (kLinear + kCubic * x * x), kLinear + 3 * kCubic * x * x);
  } else if constexpr (Kind == ActivationKind::kGeluErf) {
    const float below = 0.5F + 0.5F * erff(x * 0.70710678F);
    return {x * below, below + x * 0.39894228F * __expf(-0.5F * x * x)};
  } else if constexpr (Kind == ActivationKind::kTanh) {
    const float value = tanhf(x);
    return {value, 1 - value * value};
  } else {
    return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
  }
}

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

void dispatch_activation(const Queue& queue, const KernelCall& call, ActivationKind kind, bool is_gradient) {
  with_packs(call, call.inputs[0].type.dtype, elementwise_width(call), [&]<class T, int N>(PackOf<T, N>) {
    switch (kind) {
      case ActivationKind::kGeluTanh:
        return launch_activation<T, N, ActivationKind::kGeluTanh>(queue, call, is_gradient);
      case ActivationKind::kGeluErf: return launch_activation<T, N, ActivationKind::kGeluErf>(queue, call, is_gradient);
      case ActivationKind::kRelu: return launch_activation<T, N, ActivationKind::kRelu>(queue, call, is_gradient);
      case ActivationKind::kTanh: return launch_activation<T, N, ActivationKind::kTanh>(queue, call, is_gradient);
      case ActivationKind::kSilu: return launch_activation<T, N, ActivationKind::kSilu>(queue, call, is_gradient);
    }
  });
}

}  // namespace

void activation(const Queue& queue, const KernelCall& call) {
  dispatch_activation(queue, call, call.op_as<Activation>().kind, false);
}

void activation_grad(const Queue& queue, const KernelCall& call) {
  dispatch_activation(queue, call, call.op_as<ActivationGrad>().kind, true);
}

KernelList activation_kernels() { return {{Activation::kName, activation}, {ActivationGrad::kName, activation_grad}}; }

}  // namespace weft::cuda
