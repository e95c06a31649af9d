#include "graph/ops/reorder.hpp"

#include <cstring>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

namespace weft::cpu {

void reorder(const KernelCall& call) {
  const auto& op = call.op_as<Reorder>();
  const Tensor& in = call.inputs[0];
  const Tensor& out = call.outputs[0];
  const int64_t length = in.size(1);
  const int64_t width = in.type.elements() / (in.size(0) * length);
  const int64_t element = size_of(in.type.dtype);
  parallel_rows(in.size(0) * length, width, [&](int64_t place) {
    const int64_t position = place / length * length + position_at(op.order, place % length);
    const auto [from, to] = op.to_places ? std::pair(position, place) : std::pair(place, position);
    std::memcpy((out.address + to * out.stride(width) * element).raw,
                (in.address + from * in.stride(width) * element).raw, width * element);
  });
}

KernelList reorder_kernels() { return {{Reorder::kName, reorder}}; }

}  // namespace weft::cpu
