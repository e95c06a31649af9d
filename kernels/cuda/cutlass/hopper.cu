// Grouped products by wgmma and TMA. It is compiled for sm_90a alone.

#include "kernels/cuda/cutlass/table.cuh"
// These need the headers that the table's has.
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

namespace weft::cuda {
namespace {

template <class LhsLayout, class RhsLayout, class Out>
struct HopperProducts {
  // A weights' gradient has a short sum and a long epilogue, so two warp groups take turns and hide each other's.
  static constexpr bool kTakesTurns = std::is_same_v<Out, float>;
  template <class InTurns, class Together>
  using Either = std::conditional_t<kTakesTurns, InTurns, Together>;
  using Tile = cute::Shape<cute::_128, Either<cute::_128, cute::_256>, cute::_64>;
  using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
  using Rows = cutlass::layout::RowMajor;
  using Size = cute::Shape<int, int, int>;
  static constexpr int kAlignment = 8, kOutAlignment = 16 / sizeof(Out);

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, Out, Rows*, kOutAlignment, Out, Rows*,
      kOutAlignment,
      Either<cutlass::epilogue::PtrArrayTmaWarpSpecializedPingpong,
             cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative>>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Half, LhsLayout*, kAlignment, Half, RhsLayout*, kAlignment,
      float, Tile, Cluster, cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
      Either<cutlass::gemm::KernelPtrArrayTmaWarpSpecializedPingpong,
             cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative>>::CollectiveOp;
  using Whole = cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<Size>, Mainloop, Epilogue>;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Whole>;

  void operator()(const KernelCall& call) const {
    const ProductTable<Size, Out, typename Whole::InternalStrideA, typename Whole::InternalStrideB,
                       typename Whole::InternalStrideD>
        table(call);
    typename Gemm::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGrouped,
        {table.group.bounds.experts, table.sizes, nullptr},
        {const_cast<const Half**>(table.lhs), table.lhs_strides, const_cast<const Half**>(table.rhs),
         table.rhs_strides},
        {{}, const_cast<const Out**>(table.addends), table.out_strides, table.out, table.out_strides}};
    arguments.epilogue.thread.alpha = table.group.scale;
    arguments.epilogue.thread.beta = table.beta();
    // Its blocks stay for the whole kernel, so one that had to wait for a collective's would double the time.
    arguments.hw_info.sm_count = multiprocessors - (call.is_beside_collectives ? kBackgroundMultiprocessors : 0);
    run_products<Gemm>(queue, table, arguments);
  }

  Queue queue;
  int multiprocessors;
};

}  // namespace

Kernel prepare_on_hopper(const Queue& queue, const KernelCall& call, int multiprocessors) {
  return with_layouts(call, [&]<class Lhs, class Rhs, class Out>() {
    return Kernel(HopperProducts<Lhs, Rhs, Out>{queue, std::max(multiprocessors, 2 * kBackgroundMultiprocessors)});
  });
}

}  // namespace weft::cuda
