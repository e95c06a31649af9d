#include "graph/ops/rearrange.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

/// Innermost first, in units of what a thread copies.
struct Loops {
  int depth;
  Rearrange::Loop at[Rearrange::kMostLoops];
};

template <class Unit>
__global__ void rearrange_kernel(const Unit* from, Loops loops, int64_t units, bool scatters, Unit* to) {
  if (thread_index() >= units) return;
  int64_t rest = thread_index();
  int64_t at = 0;
#pragma unroll
  for (int i = 0; i < Rearrange::kMostLoops; ++i) {
    if (i >= loops.depth) break;
    at += rest % loops.at[i].count * loops.at[i].stride;
    rest /= loops.at[i].count;
  }
  to[scatters ? at : thread_index()] = from[scatters ? thread_index() : at];
}

/// Returns false unless the runs and their addresses are whole units.
template <class Unit>
bool rearrange_as(const Queue& queue, const Rearrange& op, DeviceAddress from, DeviceAddress to, int64_t element) {
  constexpr int64_t kUnit = sizeof(Unit);
  uintptr_t bits = op.run * element | reinterpret_cast<uintptr_t>(from.raw) | reinterpret_cast<uintptr_t>(to.raw);
  for (const Rearrange::Loop& loop : op.loops) bits |= loop.stride * element;
  if (bits % kUnit != 0) return false;
  if (count_of(op.loops) >= Rearrange::kMostLoops) fail("a tensor is rearranged over {} loops", op.loops.size());
  Loops loops{1, {{op.run * element / kUnit, 1}}};
  for (auto loop = op.loops.rbegin(); loop != op.loops.rend(); ++loop) {
    loops.at[loops.depth++] = {loop->count, loop->stride * element / kUnit};
  }
  const int64_t units = op.runs() * op.run * element / kUnit;
  launch_for(queue, rearrange_kernel<Unit>, units, static_cast<const Unit*>(from.raw), loops, units, op.scatters,
             static_cast<Unit*>(to.raw));
  return true;
}

}  // namespace

void rearrange(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<Rearrange>();
  const Tensor& out = call.outputs[0];
  const int64_t start = op.starts.at(out.origin[0]);
  if (start == Rearrange::kZeros)
    return check(cudaMemsetAsync(out.address.raw, 0, out.type.bytes(), queue.stream), "clearing a tensor");
  const int64_t element = size_of(out.type.dtype);
  const DeviceAddress from = call.inputs[0].address + (op.scatters ? 0 : start * element);
  const DeviceAddress to = out.address + (op.scatters ? start * element : 0);
  if (!rearrange_as<Access<uint32_t, 4>>(queue, op, from, to, element) &&
      !rearrange_as<uint32_t>(queue, op, from, to, element))
    rearrange_as<uint16_t>(queue, op, from, to, element);
}

KernelList rearrange_kernels() { return {{Rearrange::kName, rearrange}}; }

}  // namespace weft::cuda
