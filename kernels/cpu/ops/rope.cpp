#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/rope.cpp"
#include "graph/ops/rope.hpp"

#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

/// One token's heads, in the queries or the keys.
template <class T>
struct TokenHeads {
  TokenHeads(const KernelCall& call, int side, int64_t own_token)
      : token(own_token),
        half(call.inputs[0].size(-1) / 2),
        width(token_width(call.outputs[side].type)),
        cosines(call.inputs[1].data<float>() + 2 * half * call.inputs[2].data<int32_t>()[token]),
        in(row_of(call.inputs[Rope::input_of(side)])),
        out(row_of(call.outputs[side])) {}

  [[nodiscard]] T* row_of(const Tensor& tensor) const { return tensor.data<T>() + token * tensor.stride(width); }
  /// A norm's mean and scale, for the head that starts at `first`.
  [[nodiscard]] float* statistics(const Tensor& all, int64_t first) const {
    return all.data<float>() + (token * width + first) / half;
  }

  int64_t token, half, width;
  const float* cosines;
  const T* in;
  T* out;
};

struct Halves {
  Vec low, high;
};

template <class Span, class T>
HWY_INLINE Halves halves_of(Span span, const T* head, int64_t half) {
  return {span.get(head), span.get(head + half)};
}

template <class Span, class T>
HWY_INLINE void put_halves(Span span, Halves values, T* head, int64_t half) {
  span.put(values.low, head);
  span.put(values.high, head + half);
}

HWY_INLINE Halves rotated(Halves x, Vec cosine, Vec sine) {
  return {x.low * cosine - x.high * sine, x.high * cosine + x.low * sine};
}

void rope_kernel(const KernelCall& call) {
  const float direction = call.op_as<Rope>().inverse ? -1 : 1;
  with_storage(call.inputs[0], [&]<class T>(T) HWY_ATTR {
    parallel_rows(call.inputs[2].type.elements(), token_width(call.inputs[0].type), [&](int64_t token) HWY_ATTR {
      for (int side = 0; side < count_of(call.outputs); ++side) {
        const TokenHeads<T> own(call, side, token);
        for_each_span(own.half, [&](auto span) HWY_ATTR {
          const Vec cosine = span.get(own.cosines);
          const Vec sine = span.get(own.cosines + own.half) * splat(direction);
          for (int64_t head = 0; head < own.width; head += 2 * own.half)
            put_halves(span, rotated(halves_of(span, own.in + head, own.half), cosine, sine), own.out + head, own.half);
        });
      }
    });
  });
}

template <class T>
void norm_and_rotate(const KernelCall& call, int side, int64_t token) {
  const TokenHeads<T> own(call, side, token);
  const int64_t half = own.half;
  for (int64_t head = 0; head < own.width; head += 2 * half) {
    Vec squares = splat(0);
    for_each_span(2 * half, [&](auto span) HWY_ATTR {
      squares = hn::MulAdd(span.get(own.in + head), span.get(own.in + head), squares);
    });
    const float scale =
        1 / std::sqrt(sum_of(squares) / static_cast<float>(2 * half) + call.op_as<NormedRope>().epsilon);
    for_each_span(half, [&](auto span) HWY_ATTR {
      const Halves x = halves_of(span, own.in + head, half);
      const Halves weight = halves_of(span, call.inputs[4 + side].data<T>(), half);
      const Halves normed{x.low * splat(scale) * weight.low, x.high * splat(scale) * weight.high};
      put_halves(span, rotated(normed, span.get(own.cosines), span.get(own.cosines + half)), own.out + head, half);
    });
    float* statistics = own.statistics(call.outputs[2 + side], head);
    statistics[0] = 0;
    statistics[1] = scale;
  }
}

void normed_rope_kernel(const KernelCall& call) {
  with_storage(call.inputs[0], [&]<class T>(T) {
    parallel_rows(call.inputs[2].type.elements(), token_width(call.inputs[0].type), [&](int64_t token) {
      for (const int side : {0, 1}) norm_and_rotate<T>(call, side, token);
    });
  });
}

/// With n the normalised head and g = weight * the incoming gradient rotated back, it is scale * (g - n * mean(g * n)).
template <class T>
void rotate_back_through_norm(const KernelCall& call, int side, int64_t token, float* weight_sums) {
  const TokenHeads<T> own(call, side, token);
  const int64_t half = own.half;
  const T* weight = call.inputs[4 + side].data<T>();
  std::array<float, kWidestNormedHead> turned;
  for (int64_t head = 0; head < own.width; head += 2 * half) {
    const T* x = own.row_of(call.inputs[6 + side]) + head;
    const Vec scale = splat(own.statistics(call.inputs[8 + side], head)[1]);
    for_each_span(half, [&](auto span) HWY_ATTR {
      const Halves incoming = halves_of(span, own.in + head, half);
      put_halves(span, rotated(incoming, span.get(own.cosines), hn::Neg(span.get(own.cosines + half))), turned.data(),
                 half);
    });
    Vec along = splat(0);
    for_each_span(2 * half, [&](auto span) HWY_ATTR {
      const Vec term = span.get(turned.data()) * span.get(x) * scale;
      along = hn::MulAdd(term, span.get(weight), along);
      span.put(term + span.get(weight_sums), weight_sums);
    });
    const Vec mean_along = splat(sum_of(along) / static_cast<float>(2 * half));
    for_each_span(2 * half, [&](auto span) HWY_ATTR {
      span.put((span.get(turned.data()) * span.get(weight) - span.get(x) * scale * mean_along) * scale, own.out + head);
    });
  }
}

void normed_rope_grad_kernel(const KernelCall& call) {
  const int64_t tokens = call.inputs[2].type.elements();
  const int64_t width = call.inputs[4].type.elements();
  const int parts = parts_for(tokens, token_width(call.inputs[0].type));
  auto* partial = workspace_of<float>(call, width * 2 * parts);
  with_storage(call.inputs[0], [&]<class T>(T) {
    parallel_parts(parts, tokens, [&](int64_t begin, int64_t end, int part) {
      float* sums = partial + width * 2 * part;
      std::fill_n(sums, 2 * width, 0.0F);
      for (int64_t token = begin; token < end; ++token) {
        for (const int side : {0, 1}) rotate_back_through_norm<T>(call, side, token, sums + side * width);
      }
    });
  });
  for (const int side : {0, 1})
    sum_parts(partial + side * width, parts, 2 * width, call.addends[2 + side], call.outputs[2 + side]);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(rope)
WEFT_DISPATCH(normed_rope)
WEFT_DISPATCH(normed_rope_grad)

KernelList rope_kernels() {
  return {{Rope::kName, rope}, {NormedRope::kName, normed_rope}, {NormedRopeGrad::kName, normed_rope_grad}};
}

}  // namespace weft::cpu
#endif
