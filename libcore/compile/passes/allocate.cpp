#include <algorithm>
#include <map>
#include <utility>

#include "compile/passes/passes.hpp"
#include "memory/placement.hpp"
#include "target/workspace.hpp"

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

/// All buffers of one instruction are alive together, so the kernels of its rounds take turns in one workspace.
void share_workspace(PipelineRank& pp_rank, InstructionList& body, const Target& target) {
  const Operand shared = pp_rank.add_buffer("workspace", Pool::kScratch, {DType::kF32, {0}});
  for (Instruction& instruction : body) {
    auto* compute = std::get_if<Compute>(&instruction);
    if (compute == nullptr) continue;
    compute->workspace = shared.view(0, {ceil_div(workspace_bytes(*compute->op, compute->input_types(), target), 4)});
    int64_t& bytes = pp_rank.buffers[shared.buffer].bytes;
    bytes = std::max(bytes, compute->workspace.type.bytes());
  }
}

void add_workspaces(PipelineRank& pp_rank, InstructionList& list, const Target& target) {
  for (Instruction& instruction : list) {
    if (auto* rounds = std::get_if<ExtraRounds>(&instruction)) share_workspace(pp_rank, rounds->body, target);
    auto* compute = std::get_if<Compute>(&instruction);
    if (compute == nullptr) continue;
    const int64_t bytes = workspace_bytes(*compute->op, compute->input_types(), target);
    const Pool pool = &list == &pp_rank.chunk_ops ? Pool::kStaging : Pool::kScratch;  // chunk ops run inside passes
    if (bytes > 0) compute->workspace = pp_rank.add_buffer("workspace", pool, {DType::kF32, {ceil_div(bytes, 4)}});
  }
}

int64_t place_scratch(PipelineRank& pp_rank, const InstructionList& list) {
  Uses<int> uses;
  for (size_t i = 0; i < list.size(); ++i) {
    for (const Operand& operand : operands_of(list[i])) {
      const Buffer& buffer = pp_rank.buffers[operand.buffer];
      if (buffer.pool == Pool::kScratch) uses.add(operand.buffer, i, padded(buffer));
    }
  }
  const int64_t bytes = place_in_order(uses.lifetimes);
  for (const auto& [buffer, index] : uses.index_of) pp_rank.buffers[buffer].offset = uses.lifetimes[index].offset;
  return bytes;
}

void place_within_slots(PipelineRank& pp_rank) {
  std::vector<Buffer*> ordered;
  for (Buffer& buffer : pp_rank.buffers) {
    if (buffer.pool != Pool::kScratch && !buffer.lies_in_gradients) ordered.push_back(&buffer);
  }
  std::ranges::stable_sort(ordered, {}, &Buffer::order);
  for (Buffer* buffer : ordered) {
    int64_t& end = pp_rank.pools[buffer->pool_index()].slot_bytes;
    buffer->offset = holds_blocks(buffer->pool) ? 0 : end;
    end = std::max(end, buffer->offset + padded(*buffer));
  }
  int64_t& scratch = pp_rank.pools[pool_index(Pool::kScratch)].slot_bytes;
  for (const InstructionList* list : pp_rank.lists()) scratch = std::max(scratch, place_scratch(pp_rank, *list));
}

void append_lasting(PipelineRank& pp_rank, Pool pool, int slots) {
  PoolLayout& layout = pp_rank.pools[pool_index(pool)];
  for (int slot = 0; slot < slots; ++slot) {
    layout.slot_offsets.push_back(std::exchange(pp_rank.arena_bytes, pp_rank.arena_bytes + layout.slot_bytes));
    if (slots > 1) layout.slot_of_microbatch.push_back(slot);
  }
}

/// Appends one region, which the chosen pools' microbatches share from the first action that touches each to the last.
template <class IsChosen>
void append_region(PipelineRank& pp_rank, const std::vector<std::vector<int>>& touched, int microbatches,
                   const IsChosen& is_chosen) {
  Uses<std::pair<int, int>> uses;  // of a pool by a microbatch
  for (size_t i = 0; i < touched.size(); ++i) {
    for (const int pool : touched[i]) {
      if (is_chosen(pool)) uses.add({pool, pp_rank.timeline[i].microbatch}, i, pp_rank.pools[pool].slot_bytes);
    }
  }
  const int64_t bytes = place_in_order(uses.lifetimes);
  std::map<std::pair<int, int64_t>, int> slot_at;
  for (const auto& [slot, index] : uses.index_of) {
    const int64_t start = uses.lifetimes[index].offset;
    PoolLayout& layout = pp_rank.pools[slot.first];
    const auto [entry, is_new] = slot_at.try_emplace({slot.first, start}, layout.slots());
    if (is_new) layout.slot_offsets.push_back(pp_rank.arena_bytes + start);
    layout.slot_of_microbatch.resize(microbatches);
    layout.slot_of_microbatch[slot.second] = entry->second;
  }
  pp_rank.arena_bytes += bytes;
}

void allocate_rank(PipelineRank& pp_rank, const Program& program) {
  for (InstructionList* list : pp_rank.lists()) add_workspaces(pp_rank, *list, program.target);
  pp_rank.pools.assign(kPoolCount * pp_rank.stages.size(), {});
  place_within_slots(pp_rank);
  append_lasting(pp_rank, Pool::kState, 1);
  pp_rank.pools[pool_index(Pool::kStore)].slot_offsets = {0};
  append_lasting(pp_rank, Pool::kWeightBlocks, pp_rank.weight_blocks);
  append_lasting(pp_rank, Pool::kGradientBlocks, pp_rank.gradient_blocks);
  append_lasting(pp_rank, Pool::kStaging, 1);
  append_lasting(pp_rank, Pool::kBatch, program.microbatches + (program.current_batch_slot() != kNone ? 1 : 0));
  append_lasting(pp_rank, Pool::kScratch, 1);
  // Only the compute stream touches what is saved, so all stages share that memory. A message's slot is ordered by
  // events of its own, so each kind of message keeps its own.
  const std::vector<std::vector<int>> touched = pp_rank.slotted_pools_by_action();
  append_region(pp_rank, touched, program.microbatches, [](int pool) { return !holds_messages(pool_at(pool)); });
  for (int own = 0; own < count_of(pp_rank.pools); ++own) {
    if (holds_messages(pool_at(own)))
      append_region(pp_rank, touched, program.microbatches, [&](int pool) { return pool == own; });
  }
}

}  // namespace

Program allocate(Program program) {
  for (PipelineRank& pp_rank : program.pp_ranks) allocate_rank(pp_rank, program);
  return program;
}

}  // namespace weft
