#include "kernels/cuda/grouped.hpp"
#include "kernels/cuda/thread.cuh"
#include "kernels/grouped.hpp"

namespace weft::cuda {
namespace {

/// A block computes a square tile of an expert's output, from slices of its depth in shared memory. Each thread has a
/// square patch of that tile.
constexpr int kGroupedTile = 64, kGroupedDepth = 16, kGroupedPatch = 4;
constexpr int kPatchesAcross = kGroupedTile / kGroupedPatch;
static_assert(kPatchesAcross * kPatchesAcross == kThreads);

using GroupedSlice = float[kGroupedDepth][kGroupedTile + 1];

/// `matrix` starts at the slice, and has `count` by `depth` elements from there on.
template <class T>
__device__ void load_slice(const T* matrix, int64_t stride, bool is_by_depth, int64_t count, int64_t depth,
                           GroupedSlice& slice) {
  for (int at = static_cast<int>(threadIdx.x); at < kGroupedTile * kGroupedDepth; at += kThreads) {
    const int i = is_by_depth ? at % kGroupedTile : at / kGroupedDepth;
    const int d = is_by_depth ? at / kGroupedTile : at % kGroupedDepth;
    slice[d][i] = i < count && d < depth ? load<1>(matrix + (is_by_depth ? d * stride + i : i * stride + d))[0] : 0;
  }
}

template <class In, class Out>
__global__ void __launch_bounds__(kThreads) grouped_product_kernel(Grouping group, int64_t tiles_across, const In* lhs,
                                                                   const In* rhs, const Out* addend, Out* out) {
  __shared__ GroupedSlice left, right;
  // The experts' tiles follow one another down the grid.
  int64_t tile = blockIdx.x / tiles_across;
  int expert = 0;
  for (; expert < group.bounds.experts; ++expert) {
    const int64_t own = (group.form(expert).m + kGroupedTile - 1) / kGroupedTile;
    if (tile < own) break;
    tile -= own;
  }
  if (expert == group.bounds.experts) return;
  const MatrixForm form = group.form(expert);
  if (form.k == 0) return;
  const int64_t top = tile * kGroupedTile;
  const int64_t side = blockIdx.x % tiles_across * kGroupedTile;
  const unsigned down = threadIdx.x / kPatchesAcross * kGroupedPatch;
  const unsigned across = threadIdx.x % kPatchesAcross;
  const MatrixStrides strides = group.strides;
  float sums[kGroupedPatch][kGroupedPatch] = {};
  for (int64_t first = 0; first < form.k; first += kGroupedDepth) {
    load_slice(lhs + group.lhs(expert) + (form.lhs_transposed ? first * strides.lhs + top : top * strides.lhs + first),
               strides.lhs, form.lhs_transposed, form.m - top, form.k - first, left);
    load_slice(
        rhs + group.rhs(expert) + (form.rhs_transposed ? side * strides.rhs + first : first * strides.rhs + side),
        strides.rhs, !form.rhs_transposed, form.n - side, form.k - first, right);
    __syncthreads();
    const bool has_work = top + down < form.m && side + across < form.n;
    for (int d = 0; d < kGroupedDepth && has_work; ++d) {
#pragma unroll
      for (int i = 0; i < kGroupedPatch * kGroupedPatch; ++i)
        sums[i / kGroupedPatch][i % kGroupedPatch] +=
            left[d][down + i / kGroupedPatch] * right[d][across + i % kGroupedPatch * kPatchesAcross];
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kGroupedPatch * kGroupedPatch; ++i) {
    const int64_t row = top + down + i / kGroupedPatch;
    const int64_t column = side + across + int64_t{i % kGroupedPatch} * kPatchesAcross;
    const int64_t at = group.out(expert) + row * form.n + column;
    if (row < form.m && column < form.n)
      store(Pack<1>{{group.scale * sums[i / kGroupedPatch][i % kGroupedPatch] + load_if_present<1>(addend, at)[0]}},
            out + at);
  }
}

__global__ void fill_idle_experts_kernel(Grouping group, unsigned blocks_each, const float* addend, float* out) {
  const auto expert = static_cast<int>(blockIdx.x / blocks_each);
  if (group.bounds.rows(expert) > 0) return;
  for (int64_t at = group.out(expert) + int64_t{blockIdx.x % blocks_each} * kThreads + threadIdx.x;
       at < group.out(expert + 1); at += int64_t{blocks_each} * kThreads)
    out[at] = addend != nullptr ? addend[at] : 0;
}

}  // namespace

void fill_idle_experts(const Queue& queue, const KernelCall& call) {
  if (call.addends[0].address == call.outputs[0].address) return;
  const Grouping group(call);
  const auto blocks_each =
      static_cast<unsigned>(std::min<int64_t>(128, ceil_div(group.shared.m * group.shared.n, 4096)));
  launch(queue, fill_idle_experts_kernel, int64_t{blocks_each} * group.bounds.experts, dim3(kThreads), group,
         blocks_each, call.addends[0].data<float>(), call.outputs[0].data<float>());
}

void plain_grouped_product(const Queue& queue, const KernelCall& call) {
  const Grouping group(call);
  const int64_t experts = group.bounds.experts;
  const int64_t across = ceil_div(group.shared.n, kGroupedTile);
  const int64_t down = group.sums_rows ? experts * ceil_div(group.shared.m, kGroupedTile)
                                       : experts + call.inputs[0].size(0) / kGroupedTile;
  if (group.sums_rows) fill_idle_experts(queue, call);
  with_storage(call.inputs[0], [&]<class In>(In) {
    const auto run = [&]<class Out>(Out) {
      launch(queue, grouped_product_kernel<In, Out>, down * across, dim3(kThreads), group, across,
             call.inputs[0].data<In>(), call.inputs[1].data<In>(), call.addends[0].data<Out>(),
             call.outputs[0].data<Out>());
    };
    group.sums_rows ? run(float{}) : run(In{});
  });
}

KernelList grouped_kernels() { return {{GroupedProduct::kName, plain_grouped_product}}; }

}  // namespace weft::cuda
