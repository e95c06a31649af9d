#include "graph/ops/reorder.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

/// In units of what a thread copies.
struct TokenCopy {
  Zigzag order;
  bool to_places;
  int64_t length, width, units, in_stride, out_stride;
};

template <class Unit>
__global__ void reorder_kernel(const Unit* in, TokenCopy copy, Unit* out) {
  if (thread_index() >= copy.units) return;
  const int64_t place = thread_index() / copy.width;
  const int64_t column = thread_index() % copy.width;
  const int64_t position = place / copy.length * copy.length + position_at(copy.order, place % copy.length);
  out[(copy.to_places ? place : position) * copy.out_stride + column] =
      in[(copy.to_places ? position : place) * copy.in_stride + column];
}

/// Returns false unless the tokens and their addresses are whole units.
template <class Unit>
bool reorder_as(const Queue& queue, const Reorder& op, const Tensor& in, const Tensor& out) {
  constexpr int64_t kUnit = sizeof(Unit);
  const int64_t width = in.type.elements() / (in.size(0) * in.size(1));
  const int64_t element = size_of(in.type.dtype);
  const uintptr_t bits = (width | in.stride(width) | out.stride(width)) * element |
                         reinterpret_cast<uintptr_t>(in.address.raw) | reinterpret_cast<uintptr_t>(out.address.raw);
  if (bits % kUnit != 0) return false;
  const TokenCopy copy{op.order,
                       op.to_places,
                       in.size(1),
                       width * element / kUnit,
                       in.type.bytes() / kUnit,
                       in.stride(width) * element / kUnit,
                       out.stride(width) * element / kUnit};
  launch_for(queue, reorder_kernel<Unit>, copy.units, in.data<const Unit>(), copy, out.data<Unit>());
  return true;
}

}  // namespace

void reorder(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<Reorder>();
  if (!reorder_as<Access<uint32_t, 4>>(queue, op, call.inputs[0], call.outputs[0]))
    reorder_as<uint16_t>(queue, op, call.inputs[0], call.outputs[0]);
}

KernelList reorder_kernels() { return {{Reorder::kName, reorder}}; }

}  // namespace weft::cuda
