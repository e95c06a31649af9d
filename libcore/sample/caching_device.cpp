#include "sample/caching_device.hpp"

#include <algorithm>
#include <cmath>

#include "graph/ops/attention.hpp"
#include "kernels/cpu/cpu_device.hpp"

namespace weft {
namespace {

/// One query head's output, from the keys and values of tokens `first` to `end`, which lie `stride` apart.
void attend(const float* query, const float* keys, const float* values, int64_t first, int64_t end, int64_t stride,
            int64_t width, float scale, float* out) {
  std::vector<float> scores(end - first);
  for (int64_t token = first; token < end; ++token) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < width; ++i) sum += query[i] * keys[token * stride + i];
    scores[token - first] = sum * scale;
  }
  const float highest = std::ranges::max(scores);
  float total = 0;
  for (float& score : scores) total += score = std::exp(score - highest);
  for (int64_t token = first; token < end; ++token) {
    const float weight = scores[token - first] / total;
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) out[i] += weight * values[token * stride + i];
  }
}

void attend_with_cache(const KernelCall& call, KeyValueCache::Layer& layer, int64_t seen) {
  const AttentionOptions& options = call.op_as<Attention>().options;
  const Tensor& queries = call.inputs[0];
  const int64_t group = queries.size(3);
  const int64_t heads = queries.size(2) * group;
  const int64_t width = queries.size(4);
  const int64_t stride = queries.size(2) * width;
  const int32_t* segments = call.inputs[3].data<int32_t>();
  const int64_t live = std::find(segments, segments + queries.size(1), 0) - segments;
  for (const auto& [kept, added] : {std::pair{&layer.keys, &call.inputs[1]}, {&layer.values, &call.inputs[2]}}) {
    kept->resize((seen + live) * stride);
    for (int64_t token = 0; token < live; ++token)
      std::copy_n(added->data<float>() + token * added->stride(stride), stride, kept->data() + (seen + token) * stride);
  }
  auto* out = call.outputs[0].data<float>();
  std::fill_n(out, queries.type.elements(), 0.0F);
#pragma omp parallel for
  for (int64_t row = 0; row < live * heads; ++row) {
    const int64_t end = seen + row / heads + 1;
    const int64_t head = row % heads / group * width;
    const float* query = queries.data<float>() + row / heads * queries.stride(heads * width) + row % heads * width;
    attend(query, layer.keys.data() + head, layer.values.data() + head,
           options.mask.window > 0 ? std::max<int64_t>(0, end - options.mask.window) : 0, end, stride, width,
           options.scale, out + row * width);
  }
}

}  // namespace

std::unique_ptr<Device> make_caching_cpu(int threads, KeyValueCache& cache) {
  return make_cpu_device(threads, [&cache](const KernelCall& call) -> Kernel {
    if (call.op->name() != Attention::kName) return nullptr;
    const size_t index = cache.prepared++;
    cache.layers.resize(std::max(cache.layers.size(), cache.prepared));
    return [&cache, index](const KernelCall& launch) { attend_with_cache(launch, cache.layers[index], cache.tokens); };
  });
}

}  // namespace weft
