#include <algorithm>
#include <map>

#include "base/error.hpp"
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
std::vector<std::vector<Touch>> touches_of(const Stage& stage, const Block& block) {
  std::vector<std::vector<Touch>> all;
  for (const Instruction& instruction : block) {
    all.emplace_back();
    for (const bool writes : {false, true}) {
      for (const Operand& operand : writes ? writes_of(instruction) : reads_of(instruction)) {
        if (stage.pool_of(operand) <= Pool::kStaging)
          all.back().push_back({operand.buffer, operand.offset, operand.offset + operand.extent(), writes});
      }
    }
  }
  return all;
}

/// Follows a step's moves. Each method returns what is wrong, or nothing.
class Traffic {
 public:
  explicit Traffic(const Stage& stage) : stage_(stage), buffers_(stage.buffers.size()) {}

  std::string_view touch(const std::vector<Touch>& touches, bool is_chore) {
    for (const Touch& touch : touches) {
      Use& use = buffers_[touch.buffer];
      if (std::ranges::any_of(use.started, [&](const auto& other) { return touch.clashes(other.second); }))
        return "touches what a started chore is using";
      if (!holds_blocks(stage_.buffers[touch.buffer].pool)) continue;
      if (use.block == kNone) return "uses a chunk that has no block";
      const bool holds_weights = stage_.buffers[touch.buffer].pool == Pool::kWeightBlocks;
      if (holds_weights && !use.is_filled && !(is_chore && touch.writes)) return "uses a block before it is filled";
      use.is_filled = true;
      if (touch.writes != is_chore) use.is_dirty = touch.writes;  // a pass writes, or a chore reads
    }
    return "";
  }

  std::string_view take(const Move& move, const std::vector<std::vector<Touch>>& chores) {
    if (move.kind == MoveKind::kOverwrite) return "";
    if (move.kind == MoveKind::kBind) return bind(move.subject, move.slot);
    const std::vector<Touch>& touches = chores.at(move.subject);
    if (move.kind == MoveKind::kFinish) {
      const auto ticket = tickets_.extract(move.slot);
      for (const Touch& touch : touches) buffers_[touch.buffer].started.erase(move.slot);
      return ticket && ticket.mapped() == move.subject ? "" : "finishes what it has not started";
    }
    const std::string_view fault = touch(touches, true);
    if (move.kind == MoveKind::kRun || !fault.empty()) return fault;
    for (const Touch& touch : touches) buffers_[touch.buffer].started.emplace(move.slot, touch);
    return move.slot < stage_.tickets && tickets_.emplace(move.slot, move.subject).second ? "" : "has no free ticket";
  }

  [[nodiscard]] bool is_settled() const { return tickets_.empty() && std::ranges::none_of(buffers_, &Use::is_dirty); }

 private:
  struct Use {
    int block = kNone;
    bool is_filled = false;
    bool is_dirty = false;
    std::multimap<int, Touch> started = {};  ///< by ticket
  };

  std::string_view bind(int buffer, int block) {
    const Pool pool = stage_.buffers.at(buffer).pool;
    if (block >= (pool == Pool::kWeightBlocks ? stage_.weight_blocks : stage_.gradient_blocks)) return "names no block";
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

  const Stage& stage_;
  std::vector<Use> buffers_;
  std::map<std::pair<Pool, int>, int> holders_;  ///< the last of each block
  std::map<int, int> tickets_;                   ///< the chore that has each
};

void verify_moves_of(const Stage& stage, const Program& program) {
  const std::vector<const Block*> blocks = stage.blocks();
  std::vector<std::vector<std::vector<Touch>>> touches;
  touches.reserve(blocks.size());
  for (const Block* block : blocks) touches.push_back(touches_of(stage, *block));
  Traffic traffic(stage);
  auto move = stage.moves.begin();
  for (int action = 0; action < count_of(stage.timeline); ++action) {
    const int block = stage.timeline[action].runs_block() ? stage.block_of(stage.timeline[action]) : kNone;
    const int size = block == kNone ? 0 : count_of(*blocks[block]);
    for (int at = 0; at <= size; ++at) {
      for (; move != stage.moves.end() && move->action == action && move->before == at; ++move) {
        const std::string_view fault = traffic.take(*move, touches.back());
        if (!fault.empty()) fail("a move {}: {}", fault, to_string(*move, stage, program));
      }
      const std::string_view fault = at < size ? traffic.touch(touches[block][at], false) : "";
      if (!fault.empty()) fail("an instruction {}: {}", fault, to_string((*blocks[block])[at], stage, program));
    }
  }
  if (move != stage.moves.end() || !traffic.is_settled()) fail("a step ends with moves out of order or unfinished");
}

}  // namespace

void verify_moves(const Program& program) {
  for (const Stage& stage : program.stages) verify_moves_of(stage, program);
}

}  // namespace weft
