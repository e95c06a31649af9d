#include "kernels/cuda/thread.cuh"
#include "kernels/dispatch.hpp"

namespace weft::cuda {
namespace {

/// A counting sort in four kernels, with no atomics. `before` is [tiles + 1, experts]: each expert's picks in each
/// tile, then in all earlier tiles; and in its last row, in all.
struct Sorting {
  const int32_t* picks;
  int64_t count, tiles;
  int experts, first_expert;
  int32_t *before, *order, *slots, *bounds;

  /// Of the picks from `first` to `end`.
  [[nodiscard]] __device__ int32_t count_between(int64_t first, int64_t end, int expert) const {
    int32_t found = 0;
    for (int64_t at = first; at < end; ++at) found += picks[at] == first_expert + expert ? 1 : 0;
    return found;
  }
};

__global__ void count_tiles_kernel(Sorting sort) {
  const int64_t first = thread_index() / sort.experts * kSortedTile;
  if (first >= sort.count) return;
  sort.before[thread_index()] = sort.count_between(first, least(first + kSortedTile, sort.count),
                                                   static_cast<int>(thread_index() % sort.experts));
}

/// A warp takes an expert, and each lane a run of tiles.
__global__ void scan_tiles_kernel(Sorting sort) {
  const int64_t expert = thread_index() / kWarp;
  if (expert >= sort.experts) return;
  const int64_t first = sort.tiles * lane_index() / kWarp;
  const int64_t end = sort.tiles * (lane_index() + 1) / kWarp;
  int32_t all = 0;
  for (int64_t tile = first; tile < end; ++tile) all += sort.before[tile * sort.experts + expert];
  int32_t earlier = 0;
  for (int step = 1; step < kWarp; step *= 2) {
    const int32_t other = __shfl_xor_sync(kAllLanes, all, step);
    earlier += (lane_index() & step) != 0 ? other : 0;
    all += other;
  }
  for (int64_t tile = first; tile < end; ++tile) {
    const int32_t own = sort.before[tile * sort.experts + expert];
    sort.before[tile * sort.experts + expert] = earlier;
    earlier += own;
  }
  if (lane_index() == 0) sort.before[sort.tiles * sort.experts + expert] = all;
}

__global__ void bounds_kernel(Sorting sort) {
  if (thread_index() > sort.experts) return;
  int32_t earlier = 0;
  for (int expert = 0; expert < thread_index(); ++expert) earlier += sort.before[sort.tiles * sort.experts + expert];
  sort.bounds[thread_index()] = earlier;
}

__global__ void place_picks_kernel(Sorting sort) {
  const int64_t pick = thread_index();
  if (pick >= sort.count) return;
  const int expert = sort.picks[pick] - sort.first_expert;
  const int64_t tile = pick / kSortedTile;
  int32_t slot = kNone;
  if (expert >= 0 && expert < sort.experts) {
    slot = sort.bounds[expert] + sort.before[tile * sort.experts + expert] +
           sort.count_between(tile * kSortedTile, pick, expert);
    sort.order[slot] = static_cast<int32_t>(pick);
  }
  sort.slots[pick] = slot;
}

void sort_picks(const Queue& queue, const KernelCall& call) {
  const auto experts = static_cast<int>(call.op_as<SortPicks>().experts);
  const int64_t count = call.inputs[0].type.elements();
  const int64_t tiles = ceil_div(count, kSortedTile);
  const Sorting sort{call.inputs[0].data<int32_t>(),
                     count,
                     tiles,
                     experts,
                     static_cast<int>(call.outputs[2].origin[0]) * experts,
                     workspace_of<int32_t>(call, (tiles + 1) * experts),
                     call.outputs[0].data<int32_t>(),
                     call.outputs[1].data<int32_t>(),
                     call.outputs[2].data<int32_t>()};
  launch_for(queue, count_tiles_kernel, tiles * experts, sort);
  launch_for(queue, scan_tiles_kernel, int64_t{experts} * kWarp, sort);
  launch_for(queue, bounds_kernel, experts + 1, sort);
  launch_for(queue, place_picks_kernel, count, sort);
}

template <class Element>
__global__ void start_round_kernel(Element write, int64_t count) {
  if (thread_index() < count) write(thread_index());
}

template <class Element>
void start_round(const Queue& queue, const KernelCall& call) {
  const int64_t count = call.outputs[0].type.elements();
  launch_for(queue, start_round_kernel<Element>, count, Element(call), count);
}

template <class T, int N>
__global__ void spread_rows_kernel(const T* x, const int32_t* order, Bounds bounds, int picks, int64_t width, T* out) {
  for (int64_t row = warp_index(); row < bounds.rows(); row += warp_count()) {
    const T* from = x + order[bounds.first_slot() + row] / picks * width;
    for (int64_t at = int64_t{lane_index()} * N; at < width; at += int64_t{kWarp} * N)
      *reinterpret_cast<Access<T, N>*>(out + row * width + at) = *reinterpret_cast<const Access<T, N>*>(from + at);
  }
}

void spread_rows(const Queue& queue, const KernelCall& call) {
  const Tensor& out = call.outputs[0];
  with_packs(call, out.type.dtype, out.size(1), [&]<class T, int N>(PackOf<T, N>) {
    launch_warps(queue, spread_rows_kernel<T, N>, out.size(0), call.inputs[0].data<T>(), call.inputs[1].data<int32_t>(),
                 Bounds(call.inputs[2]), static_cast<int>(call.inputs[1].size(2)), out.size(1), out.data<T>());
  });
}

template <class T, int N>
__global__ void combine_rows_kernel(const T* rows, const int32_t* slots, Bounds bounds, int64_t tokens, int picks,
                                    int64_t width, const T* addend, T* out) {
  if (bounds.rows() == 0 && addend == out) return;
  for (int64_t token = warp_index(); token < tokens; token += warp_count()) {
    for (int64_t at = int64_t{lane_index()} * N; at < width; at += int64_t{kWarp} * N) {
      Pack<N> sum{};
      for (int i = 0; i < picks; ++i) {
        const int32_t slot = slots[token * picks + i];
        if (bounds.has(slot)) sum += load<N>(rows + (slot - bounds.first_slot()) * width + at);
      }
      sum += load_if_present<N>(addend, token * width + at);
      store(sum, out + token * width + at);
    }
  }
}

void combine_rows(const Queue& queue, const KernelCall& call) {
  const Tensor& out = call.outputs[0];
  const int64_t tokens = out.size(0) * out.size(1);
  with_packs(call, out.type.dtype, out.size(2), [&]<class T, int N>(PackOf<T, N>) {
    launch_warps(queue, combine_rows_kernel<T, N>, tokens, call.inputs[0].data<T>(), call.inputs[1].data<int32_t>(),
                 Bounds(call.inputs[2]), tokens, static_cast<int>(call.inputs[1].size(2)), out.size(2),
                 call.addends[0].data<T>(), out.data<T>());
  });
}

}  // namespace

KernelList dispatch_kernels() {
  return {{SortPicks::kName, sort_picks},
          {RoundBounds::kName, start_round<BoundOfRound>},
          {LabelArrivals::kName, start_round<LabelOfArrival>},
          {SpreadRows::kName, spread_rows},
          {CombineRows::kName, combine_rows}};
}

}  // namespace weft::cuda
