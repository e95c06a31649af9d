#include "kernels/cuda/grouped.hpp"

#include "kernels/grouped.hpp"

namespace weft::cuda {

Kernel prepare_grouped_product(const Queue& queue, const KernelCall& call, [[maybe_unused]] const GpuFacts& card,
                               std::set<std::string>& notices) {
  Kernel plain = std::bind_front(plain_grouped_product, queue);
  if (call.inputs[0].type.dtype != DType::kBF16) return plain;
#ifdef WEFT_WITH_CUTLASS
  const Grouping group(call);
  if (group.strides.lhs % 8 == 0 && group.strides.rhs % 8 == 0 && group.strides.out % 8 == 0) {
    // Only Hopper itself has the instructions of its kernels.
    const Kernel products = card.capability == kHopper ? prepare_on_hopper(queue, call, card.multiprocessors)
                                                       : prepare_on_ampere(queue, call);
    return [queue, products, sums_rows = group.sums_rows](const KernelCall& launch) {
      if (sums_rows) fill_idle_experts(queue, launch);
      products(launch);
    };
  }
  notices.emplace(
      "experts run on a slow kernel, since CUTLASS takes only widths and adapters' ranks that are multiples of 8");
#else
  notices.emplace("experts run on a slow kernel, since this build has no CUTLASS");
#endif
  return plain;
}

}  // namespace weft::cuda
