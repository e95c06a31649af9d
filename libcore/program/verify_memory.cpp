#include <map>
#include <set>

#include "base/error.hpp"
#include "program/move_cursor.hpp"
#include "program/print.hpp"
#include "program/verify.hpp"

namespace weft {
namespace {

/// Records what last wrote each range of bytes.
class Occupancy {
 public:
  /// Returns whether it displaced another.
  bool claim(int64_t owner, int64_t start, int64_t bytes) {
    if (bytes == 0) return false;
    bool displaced = false;
    auto entry = by_end_.upper_bound(start);
    while (entry != by_end_.end() && entry->second.start < start + bytes) {
      displaced = displaced || entry->second.owner != owner;
      entry = by_end_.erase(entry);
    }
    by_end_[start + bytes] = {owner, start};
    return displaced;
  }

  [[nodiscard]] bool holds(int64_t owner, int64_t start, int64_t bytes) const {
    const auto entry = by_end_.find(start + bytes);
    return bytes == 0 || (entry != by_end_.end() && entry->second.owner == owner);
  }

 private:
  struct Claim {
    int64_t owner, start;
  };
  std::map<int64_t, Claim> by_end_;
};

void verify_buffers(const PipelineRank& pp_rank) {
  std::vector<Occupancy> pools(pp_rank.pools.size());
  for (int index = 0; index < count_of(pp_rank.buffers); ++index) {
    const Buffer& buffer = pp_rank.buffers[index];
    if (buffer.offset % kBufferAlignment != 0 ||
        buffer.offset + buffer.bytes > pp_rank.pools.at(buffer.pool_index()).slot_bytes) {
      fail("buffer {} is misaligned or outside its pool", buffer.name);
    }
    if (buffer.pool != Pool::kScratch && !holds_blocks(buffer.pool) && !buffer.lies_in_gradients &&
        pools[buffer.pool_index()].claim(index, buffer.offset, buffer.bytes)) {
      fail("buffer {} overlaps another of its pool", buffer.name);
    }
  }
}

void verify_scratch(const Program& program, const PipelineRank& pp_rank, const InstructionList& list) {
  Occupancy scratch;
  for (const Instruction& instruction : list) {
    for (const Operand& operand : writes_of(instruction)) {
      const Buffer& buffer = pp_rank.buffers[operand.buffer];
      if (buffer.pool == Pool::kScratch) scratch.claim(operand.buffer, buffer.offset, buffer.bytes);
    }
    for (const Operand& operand : operands_of(instruction)) {
      const Buffer& buffer = pp_rank.buffers[operand.buffer];
      if (buffer.pool != Pool::kScratch || scratch.holds(operand.buffer, buffer.offset, buffer.bytes)) continue;
      fail("{} is overwritten while in use by: {}", buffer.name, to_string(instruction, pp_rank, program));
    }
  }
}

/// Gradients and the values that lie in them are claimed by their first use, and must be whole at every later one. No
/// other state may be in their way.
void verify_loans(const Program& program, const PipelineRank& pp_rank) {
  Occupancy state;
  std::vector<bool> is_claimed(pp_rank.buffers.size());
  const auto touch = [&](int index) {
    const Buffer& buffer = pp_rank.buffers[index];
    if (buffer.pool_index() != pool_index(Pool::kState)) return true;
    if (!is_claimed[index]) state.claim(index, buffer.offset, buffer.bytes);
    is_claimed[index] = true;
    return state.holds(index, buffer.offset, buffer.bytes);
  };
  const auto touch_lasting = [&] {
    for (int index = 0; const Buffer& buffer : pp_rank.buffers) {
      if (!buffer.lies_in_gradients && !buffer.holds_gradients() && !touch(index))
        fail("a saved value lies in {}, which is no gradient", buffer.name);
      ++index;
    }
  };
  touch_lasting();
  for_each_in_step(pp_rank, [&](const Instruction& instruction) {
    for (int round = 0; round < 2; ++round) {  // the second shows whether its own operands overlap
      for (const Operand& operand : operands_of(instruction)) {
        if (touch(operand.buffer)) continue;
        fail("{} is overwritten while in use by: {}", pp_rank.buffers[operand.buffer].name,
             to_string(instruction, pp_rank, program));
      }
    }
  });
  touch_lasting();
}

/// A microbatch's slot is claimed by the first action that touches it, and must still be its own at every later one.
void verify_slots(const PipelineRank& pp_rank) {
  Occupancy arena;
  std::set<int64_t> entered;
  const auto touch = [&](int pool, int microbatch) {
    const PoolLayout& layout = pp_rank.pools[pool];
    const int64_t owner = (int64_t{pool} << 32) + microbatch;
    const int64_t start = layout.slot_offset(microbatch);
    if (start % kBufferAlignment != 0 || start + layout.slot_bytes > pp_rank.arena_bytes)
      fail("a slot is misaligned or outside the arena");
    if (entered.insert(owner).second) arena.claim(owner, start, layout.slot_bytes);
    return arena.holds(owner, start, layout.slot_bytes);
  };
  const auto touch_lasting = [&] {
    bool holds = true;
    for (int pool = 0; is_shared_by_stages(pool_at(pool)); ++pool) {
      for (int slot = 0; pool_at(pool) != Pool::kStore && slot < pp_rank.pools[pool].slots(); ++slot)
        holds = holds && touch(pool, slot);
    }
    return holds;
  };
  touch_lasting();
  const std::vector<std::vector<int>> touched = pp_rank.slotted_pools_by_action();
  for (int i = 0; i < count_of(pp_rank.timeline); ++i) {
    for (int round = 0; round < 2; ++round) {  // the second shows whether an action's own slots overlap
      for (const int pool : touched[i]) {
        if (touch(pool, pp_rank.timeline[i].microbatch)) continue;
        fail("a slot of {} is reused while in use: {}", to_string(pool_at(pool)), to_string(pp_rank.timeline, i));
      }
    }
  }
  if (!touch_lasting()) fail("the arena's pools overlap");
}

}  // namespace

void verify_memory(const Program& program) {
  for (const PipelineRank& pp_rank : program.pp_ranks) {
    verify_buffers(pp_rank);
    for (const InstructionList* list : pp_rank.lists()) verify_scratch(program, pp_rank, *list);
    if (program.lends_gradients()) verify_loans(program, pp_rank);
    verify_slots(pp_rank);
  }
}

}  // namespace weft
