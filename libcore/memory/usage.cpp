#include "memory/usage.hpp"

#include <set>

namespace weft {

MemoryUse memory_use(const PipelineRank& pp_rank) {
  MemoryUse use;
  for (const Chunk& chunk : pp_rank.chunks) {
    std::set<int> counted;
    const auto resident = [&](std::initializer_list<const Operand*> operands) {
      int64_t bytes = 0;
      for (const Operand* operand : operands) {
        if (operand->present() && pp_rank.pool_of(*operand) == Pool::kState && counted.insert(operand->buffer).second)
          bytes += pp_rank.buffers[operand->buffer].bytes;
      }
      return bytes;
    };
    use.weights += resident({&chunk.whole_weights, &chunk.weight});
    use.gradients += resident({&chunk.whole_gradients, &chunk.gradient});
    use.optimizer += resident({&chunk.master});
    for (const auto& [name, slot] : chunk.slots) use.optimizer += resident({&slot});
  }
  const auto bytes = [&](Pool pool) { return pp_rank.pool(pool).bytes(); };
  use.blocks = bytes(Pool::kWeightBlocks) + bytes(Pool::kGradientBlocks) + bytes(Pool::kStaging);
  use.scratch = bytes(Pool::kScratch) + bytes(Pool::kBatch) + bytes(Pool::kState) - (use.state() - use.blocks);
  use.activations = pp_rank.arena_bytes - use.state() - use.scratch;
  use.offloaded = bytes(Pool::kStore);
  return use;
}

}  // namespace weft
