#include "memory/arena.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "memory/placement.hpp"

namespace weft {
namespace {

int64_t padded(const Buffer& buffer) { return round_up(buffer.bytes, kBufferAlignment); }

/// Gathers the lifetimes of things from their uses, which come in order of time.
template <class Thing>
struct Uses {
  void add(const Thing& thing, size_t moment, int64_t bytes) {
    const auto now = static_cast<int64_t>(moment);
    const auto [entry, is_new] = index_of.try_emplace(thing, lifetimes.size());
    // Even an empty message needs a slot of its own while it is in flight.
    if (is_new) lifetimes.push_back({now, now, std::max(bytes, kBufferAlignment)});
    lifetimes[entry->second].last = now;
  }

  std::map<Thing, size_t> index_of;
  std::vector<Lifetime> lifetimes;
};

void add_workspaces(Stage& stage, Block& block, const Target& target) {
  for (Instruction& instruction : block) {
    auto* compute = std::get_if<Compute>(&instruction);
    if (compute == nullptr) continue;
    const int64_t bytes = compute->op->workspace(compute->input_types(), target);
    const Pool pool = &block == &stage.chores ? Pool::kStaging : Pool::kScratch;  // chores run inside passes
    if (bytes > 0) compute->workspace = stage.add_buffer("workspace", pool, {DType::kF32, {ceil_div(bytes, 4)}});
  }
}

int64_t place_scratch(Stage& stage, const Block& block) {
  Uses<int> uses;
  for (size_t i = 0; i < block.size(); ++i) {
    for (const Operand& operand : operands_of(block[i])) {
      const Buffer& buffer = stage.buffers[operand.buffer];
      if (buffer.pool == Pool::kScratch) uses.add(operand.buffer, i, padded(buffer));
    }
  }
  const int64_t bytes = place_in_order(uses.lifetimes);
  for (const auto& [buffer, index] : uses.index_of) stage.buffers[buffer].offset = uses.lifetimes[index].offset;
  return bytes;
}

void place_within_slots(Stage& stage) {
  std::vector<Buffer*> ordered;
  for (Buffer& buffer : stage.buffers) {
    if (buffer.pool != Pool::kScratch) ordered.push_back(&buffer);
  }
  std::ranges::stable_sort(ordered, {}, &Buffer::order);
  for (Buffer* buffer : ordered) {
    int64_t& end = stage.pools[buffer->pool_index()].slot_bytes;
    buffer->offset = holds_blocks(buffer->pool) ? 0 : end;
    end = std::max(end, buffer->offset + padded(*buffer));
  }
  int64_t& scratch = stage.pools[pool_index(Pool::kScratch)].slot_bytes;
  for (const Block* block : stage.blocks()) scratch = std::max(scratch, place_scratch(stage, *block));
}

void append_lasting(Stage& stage, Pool pool, int slots) {
  PoolLayout& layout = stage.pools[pool_index(pool)];
  for (int slot = 0; slot < slots; ++slot) {
    layout.slot_offsets.push_back(std::exchange(stage.arena_bytes, stage.arena_bytes + layout.slot_bytes));
    if (slots > 1) layout.slot_of_microbatch.push_back(slot);
  }
}

/// Appends one region, which the chosen pools' microbatches share from the first action that touches each to the last.
template <class IsChosen>
void append_region(Stage& stage, const std::vector<std::vector<int>>& touched, int microbatches,
                   const IsChosen& is_chosen) {
  Uses<std::pair<int, int>> uses;  // of a pool by a microbatch
  for (size_t i = 0; i < touched.size(); ++i) {
    for (const int pool : touched[i]) {
      if (is_chosen(pool)) uses.add({pool, stage.timeline[i].microbatch}, i, stage.pools[pool].slot_bytes);
    }
  }
  const int64_t bytes = place_in_order(uses.lifetimes);
  std::map<std::pair<int, int64_t>, int> slot_at;
  for (const auto& [slot, index] : uses.index_of) {
    const int64_t start = uses.lifetimes[index].offset;
    PoolLayout& layout = stage.pools[slot.first];
    const auto [entry, is_new] = slot_at.try_emplace({slot.first, start}, layout.slots());
    if (is_new) layout.slot_offsets.push_back(stage.arena_bytes + start);
    layout.slot_of_microbatch.resize(microbatches);
    layout.slot_of_microbatch[slot.second] = entry->second;
  }
  stage.arena_bytes += bytes;
}

void allocate_stage(Stage& stage, const Program& program) {
  for (Block* block : stage.blocks()) add_workspaces(stage, *block, program.target);
  stage.pools.assign(kPoolCount * stage.virtuals.size(), {});
  place_within_slots(stage);
  append_lasting(stage, Pool::kState, 1);
  stage.pools[pool_index(Pool::kStore)].slot_offsets = {0};
  append_lasting(stage, Pool::kWeightBlocks, stage.weight_blocks);
  append_lasting(stage, Pool::kGradientBlocks, stage.gradient_blocks);
  append_lasting(stage, Pool::kStaging, 1);
  append_lasting(stage, Pool::kBatch, program.microbatches + (program.current_batch_slot() != kNone ? 1 : 0));
  append_lasting(stage, Pool::kScratch, 1);
  // Only the compute stream touches what is saved, so all stages share that memory. A message's slot is ordered by
  // events of its own, so each kind of message keeps its own.
  const std::vector<std::vector<int>> touched = stage.slotted_pools_by_action();
  append_region(stage, touched, program.microbatches, [](int pool) { return !holds_messages(pool_at(pool)); });
  for (int own = 0; own < count_of(stage.pools); ++own) {
    if (holds_messages(pool_at(own)))
      append_region(stage, touched, program.microbatches, [&](int pool) { return pool == own; });
  }
}

}  // namespace

Program allocate(Program program) {
  for (Stage& stage : program.stages) allocate_stage(stage, program);
  return program;
}

}  // namespace weft
