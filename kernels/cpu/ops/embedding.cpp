#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/embedding.cpp"
#include "graph/ops/embedding.hpp"

#include <hwy/foreach_target.h>

#include <cstring>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void embedding_kernel(const KernelCall& call) {
  const Tensor& table = call.inputs[0];
  const int64_t row_bytes = table.size(1) * size_of(table.type.dtype);
  parallel_rows(call.inputs[1].type.elements(), table.size(1), [&](int64_t token) {
    const int64_t row = call.inputs[1].data<int32_t>()[token] - table.origin[0];
    std::byte* out = call.outputs[0].data<std::byte>() + token * row_bytes;
    if (row >= 0 && row < table.size(0)) {
      std::memcpy(out, table.data<std::byte>() + row * row_bytes, row_bytes);
    } else {
      std::memset(out, 0, row_bytes);
    }
  });
}

/// Each row of the table belongs to one thread, which adds its tokens in order.
void embedding_grad_kernel(const KernelCall& call) {
  const Tensor& table = call.outputs[0];
  const int64_t width = table.size(1);
  const int64_t tokens = call.inputs[0].type.elements();
  const int64_t frozen = call.op_as<EmbeddingGrad>().frozen_row;
  if (call.addends[0].address.raw == nullptr) {
    std::fill_n(table.data<float>(), table.type.elements(), 0.0F);
  } else if (call.addends[0].address != table.address) {
    std::copy_n(call.addends[0].data<float>(), table.type.elements(), table.data<float>());
  }
  const int parts = parts_for(tokens, width);
  with_storage(call.inputs[1], [&]<class T>(T) HWY_ATTR {
    parallel_parts(parts, parts, [&](int64_t /*begin*/, int64_t /*end*/, int part) HWY_ATTR {
      for (int64_t token = 0; token < tokens; ++token) {
        const int32_t id = call.inputs[0].data<int32_t>()[token];
        const int64_t row = id - table.origin[0];
        if (id == frozen || row < 0 || row >= table.size(0) || row % parts != part) continue;
        float* sum = table.data<float>() + row * width;
        const T* incoming = call.inputs[1].data<T>() + token * width;
        for_each_span(width, [&](auto span) HWY_ATTR { span.put(span.get(sum) + span.get(incoming), sum); });
      }
    });
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(embedding)
WEFT_DISPATCH(embedding_grad)

KernelList embedding_kernels() { return {{Embedding::kName, embedding}, {EmbeddingGrad::kName, embedding_grad}}; }

}  // namespace weft::cpu
#endif
