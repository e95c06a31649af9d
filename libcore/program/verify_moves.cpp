#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "program/move_cursor.hpp"
#include "program/print.hpp"
#include "program/verify.hpp"

namespace weft {
namespace {

struct Touch {
  int buffer;
  int64_t first, end;  ///< in bytes
  bool writes;

  [[nodiscard]] bool clashes(const Touch& other) const {
    return buffer == other.buffer && (writes || other.writes) && first < other.end && other.first < end;
  }
};

/// For each instruction, the state that it touches, reads first.
std::vector<std::vector<Touch>> touches_of(const PipelineRank& pp_rank, const InstructionList& list) {
  std::vector<std::vector<Touch>> all;
  for (const Instruction& instruction : list) {
    all.emplace_back();
    for (const bool writes : {false, true}) {
      for (const Operand& operand : writes ? writes_of(instruction) : reads_of(instruction)) {
        if (pp_rank.pool_of(operand) <= Pool::kStaging)
          all.back().push_back({operand.buffer, operand.offset, operand.offset + operand.extent(), writes});
      }
    }
  }
  return all;
}

/// Follows a step's moves. Each method returns what is wrong, or nothing.
class Traffic {
 public:
  explicit Traffic(const PipelineRank& pp_rank) : pp_rank_(pp_rank), buffers_(pp_rank.buffers.size()) {}

  std::string_view touch(const std::vector<Touch>& touches, bool is_chunk_op) {
    for (const Touch& touch : touches) {
      Use& use = buffers_[touch.buffer];
      if (std::ranges::any_of(use.started, [&](const auto& other) { return touch.clashes(other.second); }))
        return "touches what a started chunk op is using";
      if (!holds_blocks(pp_rank_.buffers[touch.buffer].pool)) continue;
      if (use.block == kNone) return "uses a chunk that has no block";
      const bool holds_weights = pp_rank_.buffers[touch.buffer].pool == Pool::kWeightBlocks;
      if (holds_weights && !use.is_filled && !(is_chunk_op && touch.writes)) return "uses a block before it is filled";
      use.is_filled = true;
      if (touch.writes != is_chunk_op) use.is_dirty = touch.writes;  // a pass writes, or a chunk op reads
    }
    return "";
  }

  std::string_view take(const Move& move, const std::vector<std::vector<Touch>>& chunk_ops) {
    if (move.kind == MoveKind::kOverwrite) return "";
    if (move.kind == MoveKind::kBind) return bind(move.subject, move.slot);
    const std::vector<Touch>& touches = chunk_ops.at(move.subject);
    if (move.kind == MoveKind::kFinish) {
      const auto handle = handles_.extract(move.slot);
      for (const Touch& touch : touches) buffers_[touch.buffer].started.erase(move.slot);
      return handle && handle.mapped() == move.subject ? "" : "finishes what it has not started";
    }
    const std::string_view fault = touch(touches, true);
    if (move.kind == MoveKind::kRun || !fault.empty()) return fault;
    for (const Touch& touch : touches) buffers_[touch.buffer].started.emplace(move.slot, touch);
    return move.slot < pp_rank_.handles && handles_.emplace(move.slot, move.subject).second ? "" : "has no free handle";
  }

  [[nodiscard]] bool is_settled() const { return handles_.empty() && std::ranges::none_of(buffers_, &Use::is_dirty); }

 private:
  struct Use {
    int block = kNone;
    bool is_filled = false;
    bool is_dirty = false;
    std::multimap<int, Touch> started = {};  ///< by handle
  };

  std::string_view bind(int buffer, int block) {
    const Pool pool = pp_rank_.buffers.at(buffer).pool;
    if (block >= (pool == Pool::kWeightBlocks ? pp_rank_.weight_blocks : pp_rank_.gradient_blocks))
      return "names no block";
    int& holder = holders_.try_emplace({pool, block}, buffer).first->second;
    for (const int leaver : {holder, buffer}) {
      Use& use = buffers_[leaver];
      if (leaver != buffer && use.block != block) continue;
      if (use.is_dirty || !use.started.empty()) return "takes a block that is still in use";
      use = {};
    }
    holder = buffer;
    buffers_[buffer].block = block;
    return "";
  }

  const PipelineRank& pp_rank_;
  std::vector<Use> buffers_;
  std::map<std::pair<Pool, int>, int> holders_;  ///< the last of each block
  std::map<int, int> handles_;                   ///< the chunk op that has each
};

void verify_moves_of(const PipelineRank& pp_rank, const Program& program) {
  const std::vector<const InstructionList*> lists = pp_rank.lists();
  const auto touches = transformed(lists, [&](const InstructionList* list) { return touches_of(pp_rank, *list); });
  Traffic traffic(pp_rank);
  MoveCursor moves(pp_rank);
  for (int action = 0; action < count_of(pp_rank.timeline); ++action) {
    const int list = pp_rank.timeline[action].runs_instructions() ? pp_rank.list_of(pp_rank.timeline[action]) : kNone;
    const int size = list == kNone ? 0 : count_of(*lists[list]);
    for (int at = 0; at <= size; ++at) {
      for (const Move& move : moves.take_until(action, at)) {
        const std::string_view fault =
            move.action == action && move.before == at ? traffic.take(move, touches.back()) : "is out of order";
        if (!fault.empty()) fail("a move {}: {}", fault, to_string(move, pp_rank, program));
      }
      const std::string_view fault = at < size ? traffic.touch(touches[list][at], false) : "";
      if (!fault.empty()) fail("an instruction {}: {}", fault, to_string((*lists[list])[at], pp_rank, program));
    }
  }
  if (!moves.is_done() || !traffic.is_settled()) fail("a step ends with moves out of order or unfinished");
}

}  // namespace

void verify_moves(const Program& program) {
  for (const PipelineRank& pp_rank : program.pp_ranks) verify_moves_of(pp_rank, program);
}

}  // namespace weft
