#pragma once

#include "graph/ops/latent.hpp"
#include "kernels/support.hpp"

// One element of latent attention's ops, for the kernels of every device. `get` reads an element of an array.
namespace weft {

template <class T>
struct PartialRotation {
  explicit PartialRotation(const KernelCall& call)
      : x(call.inputs[0].data<T>()),
        table(call.inputs[1].data<float>()),
        positions(call.inputs[2].data<int32_t>()),
        width(call.inputs[0].size(-1)),
        heads(call.inputs[0].type.elements() / call.inputs[2].type.elements() / width),
        pairs(call.inputs[1].size(1) / 2),
        first(call.op_as<PartialRope>().first),
        is_interleaved(call.op_as<PartialRope>().is_interleaved),
        inverse(call.op_as<PartialRope>().inverse) {}

  template <class Get>
  WEFT_PORTABLE float operator()(int64_t head, int64_t channel, const Get& get) const {
    const int64_t at = head * width + channel;
    const int64_t place = channel - first;
    if (place < 0 || place >= 2 * pairs) return get(x, at);
    const bool is_second = is_interleaved ? place % 2 == 1 : place >= pairs;
    const int64_t apart = is_interleaved ? 1 : pairs;
    const float* cosine = table + int64_t{positions[head / heads]} * 2 * pairs +
                          (is_interleaved ? place / 2 : place - (is_second ? pairs : 0));
    const float other = get(x, is_second ? at - apart : at + apart);
    return get(x, at) * cosine[0] + (is_second != inverse ? other : -other) * cosine[pairs];
  }

  const T* x;
  const float* table;
  const int32_t* positions;
  int64_t width, heads, pairs, first;
  bool is_interleaved, inverse;
};

template <class T>
struct JoinedKeys {
  explicit JoinedKeys(const KernelCall& call)
      : own(call.inputs[0].data<T>()),
        shared(call.inputs[1].data<T>()),
        heads(call.inputs[0].size(2)),
        own_width(call.inputs[0].size(3)),
        shared_width(call.inputs[1].size(2)),
        kept(call.op_as<JoinKeys>().kept) {}

  template <class Get>
  WEFT_PORTABLE float operator()(int64_t head, int64_t channel, const Get& get) const {
    if (channel < kept) return get(own, head * own_width + channel);
    return channel < kept + shared_width ? get(shared, head / heads * shared_width + channel - kept) : 0;
  }

  const T *own, *shared;
  int64_t heads, own_width, shared_width, kept;
};

}  // namespace weft
