#pragma once

#include <cutlass/cutlass.h>
#include <cutlass/layout/matrix.h>
#include <cutlass/numeric_types.h>

#include <cute/layout.hpp>

#include "kernels/cuda/grouped.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/grouped.hpp"

// What CUTLASS's grouped kernels read of each expert's product. A kernel fills it in from the bounds.
namespace weft::cuda {

using Half = cutlass::bfloat16_t;

inline void check(cutlass::Status status) {
  if (status != cutlass::Status::kSuccess)
    fail("CUTLASS failed on the experts' products: {}", cutlassGetStatusString(status));
}

/// Of a matrix whose rows or columns start that far apart.
template <class Stride>
__device__ Stride stride_with(int64_t leading) {
  Stride stride{};
  if constexpr (std::is_integral_v<Stride>) {
    stride = leading;
  } else {
    cute::get<cute::is_static_v<decltype(cute::get<0>(stride))> ? 1 : 0>(stride) = leading;
  }
  return stride;
}

/// It lies at the start of the call's workspace.
template <class Size, class Out, class LhsStride, class RhsStride, class OutStride>
struct ProductTable {
  explicit ProductTable(const KernelCall& call)
      : group(call),
        all_lhs(call.inputs[0].data<Half>()),
        all_rhs(call.inputs[1].data<Half>()),
        all_out(call.outputs[0].data<Out>()),
        all_addends(call.addends[0].data<Out>()) {
    const int64_t bytes = round_up(kGroupedTableBytes * group.bounds.experts, 256);
    std::byte* next = workspace_of<std::byte>(call, bytes + kCutlassWorkspace / 2);
    rest = next + bytes;
    const auto place = [&]<class T>(T*& array) {
      static_assert(sizeof(T) <= kGroupedTableBytes / 8);
      array = reinterpret_cast<T*>(next);
      next += bytes / 8;
    };
    place(sizes), place(lhs), place(rhs), place(addends), place(out);
    place(lhs_strides), place(rhs_strides), place(out_strides);
  }

  [[nodiscard]] float beta() const { return all_addends != nullptr ? 1 : 0; }

  __device__ void fill(int expert) const {
    const MatrixForm form = group.form(expert);
    // CUTLASS takes an empty output, but no empty sum.
    sizes[expert] = Size{static_cast<int>(form.k > 0 ? form.m : 0), static_cast<int>(form.n),
                         static_cast<int>(form.k > 0 ? form.k : 1)};
    lhs[expert] = all_lhs + group.lhs(expert);
    rhs[expert] = all_rhs + group.rhs(expert);
    out[expert] = all_out + group.out(expert);
    addends[expert] = (all_addends != nullptr ? all_addends : all_out) + group.out(expert);
    lhs_strides[expert] = stride_with<LhsStride>(group.strides.lhs);
    rhs_strides[expert] = stride_with<RhsStride>(group.strides.rhs);
    out_strides[expert] = stride_with<OutStride>(group.strides.out);
  }

  Grouping group;
  Half *all_lhs, *all_rhs;
  Out *all_out, *all_addends;
  Size* sizes;
  Half **lhs, **rhs;
  Out **addends, **out;
  LhsStride* lhs_strides;
  RhsStride* rhs_strides;
  OutStride* out_strides;
  std::byte* rest;  ///< of the workspace, for CUTLASS itself
};

template <class Table>
__global__ void fill_table_kernel(Table table) {
  const auto expert = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (expert < table.group.bounds.experts) table.fill(expert);
}

/// Fills the table, and queues the products.
template <class Gemm, class Table>
void run_products(const Queue& queue, const Table& table, const typename Gemm::Arguments& arguments) {
  if (Gemm::get_workspace_size(arguments) > kCutlassWorkspace / 2)
    fail("CUTLASS needs more workspace than it was given");
  launch_for(queue, fill_table_kernel<Table>, table.group.bounds.experts, table);
  Gemm gemm;
  check(gemm.initialize(arguments, table.rest, queue.stream));
  check(gemm.run(queue.stream));
}

/// Calls prepare.operator()<lhs's layout, rhs's layout, the output's type>().
template <class Prepare>
Kernel with_layouts(const KernelCall& call, const Prepare& prepare) {
  using Rows = cutlass::layout::RowMajor;
  using Columns = cutlass::layout::ColumnMajor;
  const GroupedForm form = call.op_as<GroupedProduct>().form;
  if (form == GroupedForm::kForward) return prepare.template operator()<Rows, Columns, Half>();
  if (form == GroupedForm::kInputs) return prepare.template operator()<Rows, Rows, Half>();
  return prepare.template operator()<Columns, Rows, float>();
}

}  // namespace weft::cuda
