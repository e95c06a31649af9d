// Grouped products by mma.sync, which every later card has too.

#include <cutlass/gemm/device/gemm_grouped.h>
#include <cutlass/gemm/kernel/default_gemm_grouped.h>

#include "kernels/cuda/cutlass/table.cuh"

namespace weft::cuda {
namespace {

template <class LhsLayout, class RhsLayout, class Out>
struct AmpereProducts {
  template <int M, int N, int K>
  using Tile = cutlass::gemm::GemmShape<M, N, K>;
  static constexpr auto kReal = cutlass::ComplexTransform::kNone;
  static constexpr int kAlignment = 8, kStages = 4;
  using Gemm = cutlass::gemm::device::GemmGrouped<typename cutlass::gemm::kernel::DefaultGemmGrouped<
      Half, LhsLayout, kReal, kAlignment, Half, RhsLayout, kReal, kAlignment, Out, cutlass::layout::RowMajor, float,
      cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80, Tile<128, 128, 32>, Tile<64, 64, 32>, Tile<16, 8, 16>,
      cutlass::epilogue::thread::LinearCombination<Out, 16 / sizeof(Out), float, float>,
      cutlass::gemm::threadblock::GemmBatchedIdentityThreadblockSwizzle, kStages>::GemmKernel>;

  void operator()(const KernelCall& call) const {
    const ProductTable<cutlass::gemm::GemmCoord, Out, int64_t, int64_t, int64_t> table(call);
    run_products<Gemm>(queue, table,
                       {table.sizes,
                        table.group.bounds.experts,
                        blocks,
                        {table.group.scale, table.beta()},
                        table.lhs,
                        table.rhs,
                        table.addends,
                        table.out,
                        table.lhs_strides,
                        table.rhs_strides,
                        table.out_strides,
                        table.out_strides});
  }

  Queue queue;
  int blocks = Gemm::sufficient();  ///< that fill the card
};

}  // namespace

Kernel prepare_on_ampere(const Queue& queue, const KernelCall& call) {
  return with_layouts(call, [&]<class Lhs, class Rhs, class Out>() {
    const AmpereProducts<Lhs, Rhs, Out> products{queue};
    if (products.blocks == 0) fail("CUTLASS finds no room on this card for the experts' products");
    return Kernel(products);
  });
}

}  // namespace weft::cuda
