// Takes the place of kernels/cuda/cutlass/, so that the code round it runs. It is no emulation of CUTLASS: plain loops
// compute when the stream comes to them, from the bounds as they are then.

#include <cstring>

#include "kernels/cuda/grouped.hpp"
#include "kernels/grouped.hpp"
#include "tests/cuda/emulation.hpp"

namespace weft::cuda {
namespace {

template <class Out>
void multiply_expert(const KernelCall& call, const Grouping& group, int expert) {
  const MatrixForm form = group.form(expert);
  const BFloat16* lhs = call.inputs[0].data<BFloat16>() + group.lhs(expert);
  const BFloat16* rhs = call.inputs[1].data<BFloat16>() + group.rhs(expert);
  Out* out = call.outputs[0].data<Out>() + group.out(expert);
  const Out* addend = call.addends[0].data<Out>();
  for (const void* start : std::initializer_list<const void*>{lhs, rhs, out}) {
    if (reinterpret_cast<uintptr_t>(start) % 16 != 0)
      emulation::misuse("CUTLASS is given a matrix that is not aligned");
  }
  const float scale = emulation::has("wrong-cutlass") ? 2 * group.scale : group.scale;
  for (int64_t at = 0; at < form.m * form.n && form.k > 0; ++at) {
    const int64_t row = at / form.n;
    const int64_t column = at % form.n;
    float sum = 0;
    for (int64_t k = 0; k < form.k; ++k) {
      sum += widen(lhs[form.lhs_transposed ? k * form.m + row : row * form.k + k]) *
             widen(rhs[form.rhs_transposed ? column * form.k + k : k * form.n + column]);
    }
    narrow(scale * sum + (addend != nullptr ? widen(addend[group.out(expert) + at]) : 0), out[at]);
  }
}

}  // namespace

Kernel prepare_on_ampere(const Queue& queue, const KernelCall& /*call*/) {
  emulation::trace("CUTLASS takes a grouped product");
  return [queue](const KernelCall& call) {
    emulation::enqueue(queue.stream, [call] {
      const Grouping group(call);
      const int64_t bytes = kGroupedTableBytes * group.bounds.experts + kCutlassWorkspace;
      std::memset(workspace_of<std::byte>(call, bytes), 0xff, bytes);
      for (int expert = 0; expert < group.bounds.experts; ++expert)
        with_storage(call.outputs[0], [&]<class Out>(Out) { multiply_expert<Out>(call, group, expert); });
      return true;
    });
  };
}

Kernel prepare_on_hopper(const Queue& queue, const KernelCall& call, int /*multiprocessors*/) {
  return prepare_on_ampere(queue, call);
}

}  // namespace weft::cuda
