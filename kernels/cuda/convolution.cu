// A convolution is a product for cuBLASLt, on a matrix in the workspace that has a row for each place of the window.
// Its columns are [channels, taps], as the weight's are.

#include "graph/ops/convolution.hpp"
#include "kernels/cuda/thread.cuh"
#include "kernels/sliding.hpp"
#include "target/workspace.hpp"

namespace weft::cuda {
namespace {

template <class T>
__global__ void unfold_kernel(SlidingGrid grid, const T* x, int64_t elements, T* windows) {
  const int64_t at = thread_index();
  if (at >= elements) return;
  const int64_t pixel = grid.pixel_at(at / (grid.channels * grid.taps()), at % grid.taps());
  windows[at] = pixel >= 0 ? x[pixel * grid.channels + at / grid.taps() % grid.channels] : T{};
}

template <class T>
__global__ void fold_kernel(SlidingGrid grid, const T* windows, int64_t elements, T* x) {
  const int64_t at = thread_index();
  if (at >= elements) return;
  Pack<1> sum{};
  for (int64_t tap = 0; tap < grid.taps(); ++tap) {
    const int64_t place = grid.place_at(at / grid.channels, tap);
    if (place >= 0) sum += load<1>(windows + (place * grid.channels + at % grid.channels) * grid.taps() + tap);
  }
  store(sum, x + at);
}

struct Unfolded {
  explicit Unfolded(const KernelCall& call)
      : pass(call.op_as<Convolution>().pass),
        shapes(call.op_as<Convolution>().shapes({call.inputs[0].type, call.inputs[1].type})),
        grid(call.op_as<Convolution>().window, shapes.x),
        product(call) {
    const MatrixForm form = shapes.form();
    const auto as_matrix = [](const Tensor& tensor, int64_t rows, int64_t columns) {
      return Tensor{tensor.address, {tensor.type.dtype, {rows, columns}}, {0, 0}};
    };
    windows = {call.workspace.address, {call.inputs[0].type.dtype, {form.m, form.k}}, {0, 0}};
    const int64_t taken = round_up(windows.type.bytes(), 256);
    product.workspace.address = {workspace_of<std::byte>(call, taken + kUnfoldedProductWorkspace) + taken};
    product.workspace.type.shape = {kUnfoldedProductWorkspace / size_of(call.workspace.type.dtype)};
    if (pass == ConvolutionPass::kForward) {
      product.op = std::make_shared<Product>("mk", "nk", "mn");
      product.inputs = {windows, as_matrix(call.inputs[1], form.n, form.k)};
      product.outputs = {as_matrix(call.outputs[0], form.m, form.n)};
    } else if (pass == ConvolutionPass::kInput) {
      product.op = std::make_shared<Product>("mn", "nk", "mk");
      product.inputs = {as_matrix(call.inputs[0], form.m, form.n), as_matrix(call.inputs[1], form.n, form.k)};
      product.outputs = {windows};
    } else {
      product.op = std::make_shared<Product>(Product("mn", "mk", "nk").widened());
      product.inputs = {as_matrix(call.inputs[0], form.m, form.n), windows};
      product.outputs = {as_matrix(call.outputs[0], form.n, form.k)};
    }
  }

  ConvolutionPass pass;
  ConvolutionShapes shapes;
  SlidingGrid grid;
  KernelCall product;
  Tensor windows;
};

}  // namespace

Kernel prepare_convolution(const Queue& queue, const KernelCall& call,
                           const std::function<Kernel(const KernelCall&)>& prepare_product) {
  return [queue, multiply = prepare_product(Unfolded(call).product)](const KernelCall& launch) {
    const Unfolded own(launch);
    with_storage(own.windows, [&]<class T>(T) {
      if (own.pass == ConvolutionPass::kInput) {
        multiply(own.product);
        const int64_t elements = product_of(own.shapes.x);
        return launch_for(queue, fold_kernel<T>, elements, own.grid, own.windows.data<T>(), elements,
                          launch.outputs[0].data<T>());
      }
      const Tensor& x = launch.inputs[own.pass == ConvolutionPass::kForward ? 0 : 1];
      launch_for(queue, unfold_kernel<T>, own.windows.type.elements(), own.grid, x.data<T>(),
                 own.windows.type.elements(), own.windows.data<T>());
      multiply(own.product);
    });
  };
}

}  // namespace weft::cuda
