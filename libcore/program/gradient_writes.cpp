#include "program/gradient_writes.hpp"

#include <algorithm>

namespace weft {

std::vector<std::vector<GradientWrite>> gradient_writes(const PipelineRank& pp_rank) {
  std::vector<int> chunk_of(pp_rank.buffers.size(), kNone);
  for (int chunk = 0; chunk < count_of(pp_rank.chunks); ++chunk) {
    if (pp_rank.chunks[chunk].whole_gradients.present()) chunk_of[pp_rank.chunks[chunk].whole_gradients.buffer] = chunk;
  }
  std::vector<std::vector<GradientWrite>> all;
  for (const InstructionList* list : pp_rank.lists()) {
    std::vector<GradientWrite>& writes = all.emplace_back();
    for (int at = 0; at < count_of(*list); ++at) {
      const auto* compute = std::get_if<Compute>(&(*list)[at]);
      for (int output = 0; compute != nullptr && output < count_of(compute->addends); ++output) {
        const Operand& sum = compute->addends[output];
        if (!sum.present() || chunk_of[sum.buffer] == kNone) continue;
        const std::vector<int>& parameters = pp_rank.chunks[chunk_of[sum.buffer]].parameters;
        const auto place_of = [&](int64_t element) {
          const auto first_of = [&](int shard) { return pp_rank.parameters[shard].first; };
          return static_cast<int>(std::ranges::lower_bound(parameters, element, {}, first_of) - parameters.begin());
        };
        // Parameters that lie side by side all start within the first row.
        const int64_t first = sum.offset / size_of(sum.type.dtype);
        const int64_t count = sum.pitch.is_strided() ? sum.pitch.width : sum.type.elements();
        writes.push_back({at, output, chunk_of[sum.buffer], place_of(first), place_of(first + count)});
      }
    }
  }
  return all;
}

}  // namespace weft
