#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "compile/chores.hpp"
#include "compile/passes.hpp"
#include "memory/eviction.hpp"
#include "program/gradient_writes.hpp"

namespace weft {
namespace {

constexpr int64_t kMostChunkUses = int64_t{1} << 22;

/// A step's moments are numbered: one at its start, and then one before each instruction and at the end of each pass.
class Moments {
 public:
  explicit Moments(const Stage& stage) : starts_{0} {
    const std::vector<const Block*> blocks = stage.blocks();
    for (const Action& action : stage.timeline) {
      const int64_t own =
          action.runs_block() ? count_of(*blocks[stage.block_of(action)]) + 1 : (starts_.size() == 1 ? 1 : 0);
      starts_.push_back(starts_.back() + own);
    }
  }

  [[nodiscard]] int64_t start_of(size_t action) const { return starts_[action]; }
  [[nodiscard]] int64_t update() const { return starts_[starts_.size() - 2]; }
  [[nodiscard]] int action_at(int64_t moment) const {
    return static_cast<int>(std::ranges::upper_bound(starts_, moment) - starts_.begin()) - 1;
  }
  [[nodiscard]] Move at(int64_t moment, MoveKind kind, int subject, int slot = 0) const {
    const int action = action_at(moment);
    return {action, static_cast<int>(moment - starts_[action]), kind, subject, slot};
  }

 private:
  std::vector<int64_t> starts_;
};

/// From the moment before an instruction to the one after it, or after a later one.
struct Span {
  int64_t first = 0, end = 0;

  [[nodiscard]] int64_t part_way(int64_t part, int64_t parts) const { return first + (end - first) * part / parts; }
};

/// A stay, in moments. A chunk that is whole all the time has one, with no block.
struct Visit {
  int chunk;
  int block;
  Span used;
  Span free;  ///< within which the block and the chunk are this visit's alone
  Turn turn = {};
  int64_t not_before = 0;  ///< for its collectives
};

/// Finds when the passes use one of the chunks' whole buffers.
class VisitFinder {
 public:
  VisitFinder(const Stage& stage, const Moments& moments, Operand Chunk::* whole) : stage_(stage), moments_(moments) {
    for (int chunk = 0; chunk < count_of(stage.chunks); ++chunk) {
      if ((stage.chunks[chunk].*whole).present()) chunk_of_[(stage.chunks[chunk].*whole).buffer] = chunk;
    }
    std::vector<BlockUses> blocks;
    for (const Block* block : stage.blocks()) blocks.push_back(uses_in(*block));
    for (size_t action = 0; action < stage.timeline.size(); ++action) {
      if (stage.timeline[action].runs_block())
        add(blocks[stage.block_of(stage.timeline[action])], moments.start_of(action));
    }
  }

  /// In order of first use.
  [[nodiscard]] std::vector<Visit> visits(int blocks) const {
    std::vector<Visit> all;
    std::map<int, size_t> latest;
    for (const Stay& stay : plan_stays(all_.pooled, blocks)) {
      const Span free{
          stay.free_after < 0 ? 0 : all_.spans[stay.free_after].end,
          stay.free_before == count_of(all_.spans) ? moments_.update() : all_.spans[stay.free_before].first};
      const bool is_first = !latest.contains(stay.chunk);
      if (!is_first) all[latest[stay.chunk]].turn.is_last = false;
      latest[stay.chunk] = all.size();
      all.push_back(
          {stay.chunk, stay.block, {all_.spans[stay.first].first, all_.spans[stay.last].end}, free, {is_first, true}});
    }
    for (const auto& [buffer, chunk] : chunk_of_) {
      if (holds_blocks(stage_.buffers[buffer].pool)) continue;
      all.push_back(
          {chunk, kNone, all_.resident.contains(chunk) ? all_.resident.at(chunk) : Span{}, {0, moments_.update()}});
    }
    std::ranges::stable_sort(all, {}, [](const Visit& visit) { return visit.used.first; });
    return all;
  }

 private:
  struct BlockUses {
    ChunkUses pooled;
    std::vector<Span> spans;  ///< of each of those
    std::map<int, Span> resident;
  };

  [[nodiscard]] BlockUses uses_in(const Block& block) const {
    BlockUses uses;
    for (int64_t at = 0; at < count_of(block); ++at) {
      std::vector<int> pooled;
      for (const Operand& operand : operands_of(block[at])) {
        if (!chunk_of_.contains(operand.buffer)) continue;
        const int chunk = chunk_of_.at(operand.buffer);
        if (!holds_blocks(stage_.pool_of(operand))) {
          uses.resident.try_emplace(chunk, Span{at}).first->second.end = at + 1;
        } else if (std::ranges::count(pooled, chunk) == 0) {
          pooled.push_back(chunk);
        }
      }
      if (pooled.empty()) continue;
      if (uses.pooled.empty() || uses.pooled.back() != pooled) {
        uses.pooled.push_back(pooled);
        uses.spans.push_back({at});
      }
      uses.spans.back().end = at + 1;
    }
    return uses;
  }

  void add(const BlockUses& uses, int64_t start) {
    all_.pooled.insert(all_.pooled.end(), uses.pooled.begin(), uses.pooled.end());
    for (const Span& span : uses.spans) all_.spans.push_back({start + span.first, start + span.end});
    for (const auto& [chunk, span] : uses.resident)
      all_.resident.try_emplace(chunk, Span{start + span.first}).first->second.end = start + span.end;
    if (std::ssize(all_.spans) > kMostChunkUses) {
      refuse(
          "a step would use its pooled chunks over {} times; raise train.micro_batch, or lower train.batch or "
          "parallel.zero",
          with_commas(kMostChunkUses));
    }
  }

  const Stage& stage_;
  const Moments& moments_;
  std::map<int, int> chunk_of_;  ///< by buffer
  BlockUses all_;
};

// NCCL starts a GPU's kernels in the order that they were queued, whatever their groups. So a collective that waits for
// the one before it holds up the passes' own collectives and the pipeline's messages, and these two leave no such
// backlog.

/// A gather starts when the chunk before it comes into use. A pipeline rank has other passes or a wait before a stage's
/// first pass, which the next rank waits for, so that stage's gathers are spread over those.
void pace_gathers(const Stage& stage, const Moments& moments, std::vector<Visit>& reads) {
  std::map<int, std::vector<Visit*>> by_pass;
  for (Visit& visit : reads) {
    if (stage.chunks[visit.chunk].shards > 1) by_pass[moments.action_at(visit.used.first)].push_back(&visit);
  }
  Span latest_uses;  // the last two moments at which a chunk came into use
  for (const auto& [pass, visits] : by_pass) {
    const Span idle{latest_uses.end, latest_uses.end == 0 ? 0 : moments.start_of(pass)};
    for (int i = 0; i < count_of(visits); ++i) {
      Visit& visit = *visits[i];
      if (visit.used.first > latest_uses.end) latest_uses = {latest_uses.end, visit.used.first};
      visit.not_before = pass > 0 && visit.block == kNone ? idle.part_way(i, count_of(visits)) : latest_uses.first;
    }
  }
}

/// Reductions that may last until the update are spread over what follows the rank's last send, when no other rank
/// waits for it. One that shares its time with a gather, of half its bytes, leaves that the first third.
void pace_reductions(const Stage& stage, const Moments& moments, std::vector<Visit>& writes) {
  Span after_sends{0, moments.update()};
  for (size_t action = 0; action < stage.timeline.size(); ++action) {
    if (stage.timeline[action].kind == ActionKind::kSend) after_sends.first = moments.start_of(action);
  }
  const bool shares_with_gathers =
      stage.weight_blocks > 0 && std::ranges::any_of(stage.virtuals.front().backward, [](const Instruction& own) {
        return std::holds_alternative<Collective>(own);
      });
  std::vector<Visit*> deferred;
  for (Visit& visit : writes) {
    if (visit.free.end == moments.update()) {
      if (visit.used.end < after_sends.first) deferred.push_back(&visit);
    } else if (shares_with_gathers) {
      visit.not_before = Span{visit.used.end, visit.free.end}.part_way(1, 3);
    }
  }
  for (int i = 0; i < count_of(deferred); ++i) deferred[i]->not_before = after_sends.part_way(i, count_of(deferred));
}

class MoveWriter {
 public:
  MoveWriter(const StatePlan& plan, Program& program, Stage& stage)
      : plan_(plan), program_(program), stage_(stage), moments_(stage), writes_(gradient_writes(stage)) {
    for (std::vector<GradientWrite>& own : writes_) std::ranges::stable_sort(own, {}, &GradientWrite::chunk);
  }

  /// Moves of one moment keep the order of their visits, so a block's last holder has left before the next one comes.
  /// Those that belong to the instruction after them come last.
  void run() {
    std::vector<Visit> reads = VisitFinder(stage_, moments_, &Chunk::whole_weights).visits(stage_.weight_blocks);
    std::vector<Visit> writes = VisitFinder(stage_, moments_, &Chunk::whole_gradients).visits(stage_.gradient_blocks);
    if (program_.target.is_gpu()) {
      pace_gathers(stage_, moments_, reads);
      pace_reductions(stage_, moments_, writes);
    }
    for (const Visit& visit : reads) fetch(visit);
    for (const Visit& visit : writes) {
      if (program_.has_backward) flush(visit);
    }
    std::ranges::stable_sort(stage_.moves, {}, [](const Move& move) {
      return std::tuple(move.action, move.before, move.kind == MoveKind::kOverwrite);
    });
  }

 private:
  enum class Errand : uint8_t { kFetch, kClear, kFlush };

  void fetch(const Visit& visit) {
    const Chunk& chunk = stage_.chunks[visit.chunk];
    bind(visit.free.first, chunk.whole_weights, visit.block);
    spread(
        {visit.free.first, visit.used.first}, {Errand::kFetch, visit.chunk, {}},
        [&] { return fetch_weights(chunk, program_, stage_); }, visit.not_before);
  }

  void flush(const Visit& visit) {
    const Chunk& chunk = stage_.chunks[visit.chunk];
    const ChunkPlan& own = plan_.chunks[visit.chunk];
    bind(visit.used.first, chunk.whole_gradients, visit.block);
    const std::vector<bool> is_written = overwrite_first_terms(visit);
    const int kind = clearings_.try_emplace({visit.chunk, is_written}, count_of(clearings_)).first->second;
    spread({visit.used.first, visit.used.first}, {Errand::kClear, kind, {}},
           [&] { return clear_gradients(chunk, is_written, stage_); });
    spread({std::max(visit.used.end, visit.not_before), visit.free.end}, {Errand::kFlush, visit.chunk, visit.turn},
           [&] { return flush_gradients(chunk, own, visit.turn, program_, stage_); });
  }

  /// Returns which of the chunk's parameters get a term in the visit.
  std::vector<bool> overwrite_first_terms(const Visit& visit) {
    std::vector<bool> is_written(stage_.chunks[visit.chunk].parameters.size());
    int left = count_of(is_written);
    for (int action = moments_.at(visit.used.first, {}, 0).action;
         left > 0 && moments_.start_of(action) < visit.used.end; ++action) {
      if (!stage_.timeline[action].runs_block()) continue;
      const std::vector<GradientWrite>& all = writes_[stage_.block_of(stage_.timeline[action])];
      for (const GradientWrite& write : std::ranges::equal_range(all, visit.chunk, {}, &GradientWrite::chunk)) {
        const int64_t moment = moments_.start_of(action) + write.at;
        if (moment < visit.used.first || moment >= visit.used.end || is_written[write.first]) continue;
        std::fill(is_written.begin() + write.first, is_written.begin() + write.end, true);
        left -= write.end - write.first;
        stage_.moves.push_back({action, write.at, MoveKind::kOverwrite, write.output});
      }
    }
    return is_written;
  }

  void bind(int64_t moment, const Operand& whole, int block) {
    if (block != kNone) stage_.moves.push_back(moments_.at(moment, MoveKind::kBind, whole.buffer, block));
  }

  /// Runs an errand's chores one after another, and gives each of those that run beside the passes an equal share of
  /// the span. `make` is called the first time that the errand is met.
  template <class Make>
  void spread(const Span& span, const std::tuple<Errand, int, Turn>& errand, const Make& make,
              int64_t earliest_collective = 0) {
    const auto [entry, is_new] = chores_of_.try_emplace(errand);
    for (Instruction& chore : is_new ? make() : Block{}) {
      entry->second.push_back(count_of(stage_.chores));
      stage_.chores.push_back(std::move(chore));
    }
    const auto runs_beside = [&](int chore) {
      const auto* copy = std::get_if<Copy>(&stage_.chores[chore]);
      return copy != nullptr ? copy->from.present() : std::holds_alternative<Collective>(stage_.chores[chore]);
    };
    const int64_t shares = std::ranges::count_if(entry->second, runs_beside);
    int64_t now = span.first;
    int64_t spent = 0;
    for (const int chore : entry->second) {
      if (std::holds_alternative<Collective>(stage_.chores[chore])) now = std::max(now, earliest_collective);
      stage_.moves.push_back(moments_.at(now, runs_beside(chore) ? MoveKind::kStart : MoveKind::kRun, chore));
      if (!runs_beside(chore)) continue;
      now = span.part_way(++spent, shares);
      stage_.moves.push_back(moments_.at(now, MoveKind::kFinish, chore));
    }
  }

  const StatePlan& plan_;
  Program& program_;
  Stage& stage_;
  Moments moments_;
  std::vector<std::vector<GradientWrite>> writes_;              ///< of each block, by chunk
  std::map<std::pair<int, std::vector<bool>>, int> clearings_;  ///< a number for each chunk and what is written of it
  std::map<std::tuple<Errand, int, Turn>, std::vector<int>> chores_of_;
};

/// Each ticket costs an event, so finished chores hand theirs on.
void share_tickets(Stage& stage) {
  std::vector<int> free;
  std::vector<int> ticket_of(stage.chores.size());
  for (Move& move : stage.moves) {
    if (move.kind == MoveKind::kFinish) free.push_back(move.slot = ticket_of[move.subject]);
    if (move.kind != MoveKind::kStart) continue;
    if (free.empty()) free.push_back(stage.tickets++);
    move.slot = ticket_of[move.subject] = free.back();
    free.pop_back();
  }
}

}  // namespace

Program add_moves(Program program, const Plan& plan) {
  for (int rank = 0; rank < count_of(program.stages); ++rank) {
    MoveWriter(plan.state[rank], program, program.stages[rank]).run();
    add_update(plan, rank, program);
    share_tickets(program.stages[rank]);
  }
  return program;
}

}  // namespace weft
