#include <bit>

#include "graph/ops/rope.hpp"
#include "kernels/cuda/thread.cuh"

// One launch takes the queries' heads and the keys'. A thread has a pack from each half of a head, and reads both
// before it writes them, so the output may lie over the input.

namespace weft::cuda {
namespace {

/// The queries or the keys. Without a norm it has only the first three.
template <class T>
struct RotatedSide {
  Matrix<T> in, out;
  int heads = 0;  ///< of a token
  const T* weight = nullptr;
  float* statistics = nullptr;
  Matrix<T> unnormed = {};  ///< in the gradient
};

template <class T>
struct Rotation {
  explicit Rotation(const KernelCall& call)
      : table(call.inputs[1].data<float>()),
        positions(call.inputs[2].data<int32_t>()),
        tokens(call.inputs[2].type.elements()),
        half(static_cast<int>(call.inputs[0].size(-1) / 2)),
        queries(side_of(call, 0)),
        keys(call.outputs.size() > 1 ? side_of(call, 1) : RotatedSide<T>{}) {}

  const float* table;
  const int32_t* positions;
  int64_t tokens;
  int half;
  RotatedSide<T> queries, keys;

  [[nodiscard]] __device__ const float* angles(int64_t token) const {
    return table + int64_t{2} * half * positions[token];
  }

 private:
  [[nodiscard]] RotatedSide<T> side_of(const KernelCall& call, int side) const {
    const int64_t width = token_width(call.outputs[side].type);
    RotatedSide<T> own{
        {call.inputs[Rope::input_of(side)], width}, {call.outputs[side], width}, static_cast<int>(width / 2 / half)};
    if (call.op->name() == Rope::kName) return own;
    const bool is_gradient = call.op->name() == NormedRopeGrad::kName;
    own.weight = call.inputs[4 + side].data<T>();
    own.statistics = (is_gradient ? call.inputs[8 + side] : call.outputs[2 + side]).data<float>();
    if (is_gradient) own.unnormed = {call.inputs[6 + side], width};
    return own;
  }
};

template <int N>
struct Halves {
  Pack<N> low, high;

  __device__ void rotate(const Halves& angles, float direction) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float sine = angles.high[i] * direction;
      const float turned = low[i] * angles.low[i] - high[i] * sine;
      high[i] = high[i] * angles.low[i] + low[i] * sine;
      low[i] = turned;
    }
  }

  __device__ void multiply(const Halves& other, float scale) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      low[i] *= other.low[i] * scale;
      high[i] *= other.high[i] * scale;
    }
  }

  __device__ void add(const Halves& other, float scale) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      low[i] += other.low[i] * scale;
      high[i] += other.high[i] * scale;
    }
  }

  [[nodiscard]] __device__ float dot(const Halves& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) sum += low[i] * other.low[i] + high[i] * other.high[i];
    return sum;
  }
};

template <int N, class T>
__device__ Halves<N> load_halves(const T* from, int half) {
  return {load<N>(from), load<N>(from + half)};
}

template <int N, class T>
__device__ void store_halves(const Halves<N>& values, T* to, int half) {
  store(values.low, to);
  store(values.high, to + half);
}

/// One head among a token's, where the keys' follow the queries'.
template <class T>
struct OwnHead {
  __device__ OwnHead(const Rotation<T>& op, int64_t index) {
    const int heads = op.queries.heads + op.keys.heads;
    token = index / heads;
    head = static_cast<int>(index - token * heads);
    side = head < op.queries.heads ? op.queries : op.keys;
    if (head >= op.queries.heads) head -= op.queries.heads;
    first = 2 * op.half * head;
  }

  int64_t token;
  int head, first;
  RotatedSide<T> side;
};

template <class T, int N>
__global__ void rope_kernel(Rotation<T> op, float direction) {
  const int64_t index = thread_index() * N / op.half;
  const auto channel = static_cast<int>(thread_index() * N - index * op.half);
  const OwnHead<T> own(op, index);
  if (own.token >= op.tokens) return;
  Halves<N> values = load_halves<N>(own.side.in[own.token] + own.first + channel, op.half);
  values.rotate(load_halves<N>(op.angles(own.token) + channel, op.half), direction);
  store_halves(values, own.side.out[own.token] + own.first + channel, op.half);
}

/// With a norm, a power of two of a warp's lanes share a head, and each has at most this many pairs of packs.
template <int N>
constexpr int kPairsInLane = N == 1 ? kWidestNormedHead / 2 / kWarp : 1;

int lanes_for(int packs) {
  return static_cast<int>(std::min<unsigned>(kWarp, std::bit_ceil(static_cast<unsigned>(packs))));
}

template <class T, int N>
__global__ void normed_rope_kernel(Rotation<T> op, int lanes, float epsilon) {
  const OwnHead<T> own(op, thread_index() / lanes);
  const int lane = lane_index() % lanes;
  const int end = own.token < op.tokens ? op.half : 0;
  Halves<N> values[kPairsInLane<N>];
  float squares = 0;
#pragma unroll
  for (int pair = 0; pair < kPairsInLane<N>; ++pair) {
    const int channel = (pair * lanes + lane) * N;
    if (channel >= end) continue;
    values[pair] = load_halves<N>(own.side.in[own.token] + own.first + channel, op.half);
    squares += values[pair].dot(values[pair]);
  }
  const float scale = 1 / sqrtf(across_lanes(squares, Sum{}, lanes) / static_cast<float>(2 * op.half) + epsilon);
#pragma unroll
  for (int pair = 0; pair < kPairsInLane<N>; ++pair) {
    const int channel = (pair * lanes + lane) * N;
    if (channel >= end) continue;
    values[pair].multiply(load_halves<N>(own.side.weight + channel, op.half), scale);
    values[pair].rotate(load_halves<N>(op.angles(own.token) + channel, op.half), 1);
    store_halves(values[pair], own.side.out[own.token] + own.first + channel, op.half);
  }
  if (lane == 0 && end > 0)
    store(Pack<2>{{0, scale}}, own.side.statistics + 2 * (own.token * own.side.heads + own.head));
}

/// With n the normalised head and g = weight * the incoming gradient rotated back, it is scale * (g - n * mean(g * n)).
/// The block's runs of lanes take the heads of these tokens in turn, and add up the weight's gradient in registers.
template <class T, int N>
__device__ void rotate_back_through_norm(const Rotation<T>& op, const RotatedSide<T>& side, int64_t first_token,
                                         int heads, int lanes, float* partial) {
  __shared__ float of_lanes[kThreads * 2 * N * kPairsInLane<N>];
  const int lane = lane_index() % lanes;
  const int own_run = static_cast<int>(threadIdx.x) / lanes;
  const int width = 2 * op.half;
  Halves<N> weight_sums[kPairsInLane<N>] = {};
  for (int turn = 0; turn < heads; turn += kThreads / lanes) {
    const int64_t token = first_token + (turn + own_run) / side.heads;
    const int head = (turn + own_run) % side.heads;
    const int end = turn + own_run < heads ? op.half : 0;
    const float scale = end > 0 ? side.statistics[2 * (token * side.heads + head) + 1] : 0;
    Halves<N> gradients[kPairsInLane<N>];
    Halves<N> values[kPairsInLane<N>];
    float along = 0;
#pragma unroll
    for (int pair = 0; pair < kPairsInLane<N>; ++pair) {
      const int channel = (pair * lanes + lane) * N;
      if (channel >= end) continue;
      gradients[pair] = load_halves<N>(side.in[token] + head * width + channel, op.half);
      gradients[pair].rotate(load_halves<N>(op.angles(token) + channel, op.half), -1);
      Halves<N> term = values[pair] = load_halves<N>(side.unnormed[token] + head * width + channel, op.half);
      term.multiply(gradients[pair], scale);
      weight_sums[pair].add(term, 1);
      gradients[pair].multiply(load_halves<N>(side.weight + channel, op.half), scale);
      along += gradients[pair].dot(values[pair]);
    }
    along = across_lanes(along, Sum{}, lanes) * scale * scale / static_cast<float>(width);
#pragma unroll
    for (int pair = 0; pair < kPairsInLane<N>; ++pair) {
      const int channel = (pair * lanes + lane) * N;
      if (channel >= end) continue;
      gradients[pair].add(values[pair], -along);
      store_halves(gradients[pair], side.out[token] + head * width + channel, op.half);
    }
  }
  __syncthreads();  // the other side's sums have been read
#pragma unroll
  for (int pair = 0; pair < kPairsInLane<N>; ++pair) {
    const int channel = (pair * lanes + lane) * N;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (channel >= op.half) continue;
      of_lanes[own_run * width + channel + i] = weight_sums[pair].low[i];
      of_lanes[own_run * width + op.half + channel + i] = weight_sums[pair].high[i];
    }
  }
  __syncthreads();
  if (static_cast<int>(threadIdx.x) >= width) return;
  float sum = 0;
  for (int run = 0; run < kThreads / lanes; ++run) sum += of_lanes[run * width + threadIdx.x];
  partial[threadIdx.x] = sum;
}

/// A block takes one part of the tokens.
template <class T, int N>
__global__ void __launch_bounds__(kThreads, 2) normed_rope_grad_kernel(Rotation<T> op, int lanes, float* partial) {
  static_assert(kWidestNormedHead <= kThreads);
  const int64_t first = op.tokens * blockIdx.x / gridDim.x;
  const auto tokens = static_cast<int>(op.tokens * (blockIdx.x + 1) / gridDim.x - first);
  float* sums = partial + int64_t{4} * op.half * blockIdx.x;
  rotate_back_through_norm<T, N>(op, op.queries, first, tokens * op.queries.heads, lanes, sums);
  rotate_back_through_norm<T, N>(op, op.keys, first, tokens * op.keys.heads, lanes, sums + 2 * op.half);
}

/// Calls body(rotation, the heads of all tokens, its PackOf).
template <class Body>
void with_rotation(const KernelCall& call, const Body& body) {
  with_packs(call, call.inputs[0].type.dtype, call.inputs[0].size(-1) / 2, [&]<class T, int N>(PackOf<T, N> pack) {
    const Rotation<T> op(call);
    body(op, op.tokens * (op.queries.heads + op.keys.heads), pack);
  });
}

}  // namespace

void rope(const Queue& queue, const KernelCall& call) {
  with_rotation(call, [&]<class T, int N>(const Rotation<T>& op, int64_t heads, PackOf<T, N>) {
    launch_for(queue, rope_kernel<T, N>, heads * op.half / N, op, call.op_as<Rope>().inverse ? -1.0F : 1.0F);
  });
}

void normed_rope(const Queue& queue, const KernelCall& call) {
  with_rotation(call, [&]<class T, int N>(const Rotation<T>& op, int64_t heads, PackOf<T, N>) {
    const int lanes = lanes_for(op.half / N);
    launch_for(queue, normed_rope_kernel<T, N>, heads * lanes, op, lanes, call.op_as<NormedRope>().epsilon);
  });
}

void normed_rope_grad(const Queue& queue, const KernelCall& call) {
  const int64_t width = call.inputs[4].type.elements();
  const int64_t parts = call.workspace.type.elements() / (2 * width);
  auto* partial = workspace_of<float>(call, std::max<int64_t>(parts, 1) * 2 * width);
  with_rotation(call, [&]<class T, int N>(const Rotation<T>& op, int64_t /*heads*/, PackOf<T, N>) {
    launch(queue, normed_rope_grad_kernel<T, N>, parts, dim3(kThreads), op, lanes_for(op.half / N), partial);
  });
  sum_rows(queue, partial, parts, 2, call, 2);
}

KernelList rope_kernels() {
  return {{Rope::kName, rope}, {NormedRope::kName, normed_rope}, {NormedRopeGrad::kName, normed_rope_grad}};
}

}  // namespace weft::cuda
