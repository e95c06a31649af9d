#include "graph/ops/rearrange.hpp"

#include <cstring>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

namespace weft::cpu {

void rearrange(const KernelCall& call) {
  const auto& op = call.op_as<Rearrange>();
  const Tensor& out = call.outputs[0];
  const int64_t start = op.starts.at(out.origin[0]);
  if (start == Rearrange::kZeros) {
    std::memset(out.address.raw, 0, out.type.bytes());
    return;
  }
  const int64_t element = size_of(out.type.dtype);
  parallel_rows(op.runs(), op.run, [&](int64_t run) {
    int64_t at = start;
    int64_t rest = run;
    for (auto loop = op.loops.rbegin(); loop != op.loops.rend(); rest /= loop++->count)
      at += rest % loop->count * loop->stride;
    const auto [from, to] = op.scatters ? std::pair(run * op.run, at) : std::pair(at, run * op.run);
    std::memcpy((out.address + to * element).raw, (call.inputs[0].address + from * element).raw, op.run * element);
  });
}

KernelList rearrange_kernels() { return {{Rearrange::kName, rearrange}}; }

}  // namespace weft::cpu
