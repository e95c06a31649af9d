#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "compile/chunk_ops.hpp"
#include "compile/passes/passes.hpp"
#include "memory/eviction.hpp"
#include "program/gradient_writes.hpp"

namespace weft {
namespace {

constexpr int64_t kMostChunkUses = int64_t{1} << 22;

/// A step's points are numbered: one at its start, and then one before each instruction and at the end of each pass.
class Points {
 public:
  explicit Points(const PipelineRank& pp_rank) : starts_{0} {
    const std::vector<const InstructionList*> lists = pp_rank.lists();
    for (const Action& action : pp_rank.timeline) {
      const int64_t own =
          action.runs_instructions() ? count_of(*lists[pp_rank.list_of(action)]) + 1 : (starts_.size() == 1 ? 1 : 0);
      starts_.push_back(starts_.back() + own);
    }
  }

  [[nodiscard]] int64_t start_of(size_t action) const { return starts_[action]; }
  [[nodiscard]] int64_t update() const { return starts_[starts_.size() - 2]; }
  [[nodiscard]] int action_at(int64_t point) const {
    return static_cast<int>(std::ranges::upper_bound(starts_, point) - starts_.begin()) - 1;
  }
  [[nodiscard]] Move at(int64_t point, MoveKind kind, int subject, int slot = 0) const {
    const int action = action_at(point);
    return {action, static_cast<int>(point - starts_[action]), kind, subject, slot};
  }

 private:
  std::vector<int64_t> starts_;
};

/// From the point before an instruction to the one after it, or after a later one.
struct Span {
  int64_t first = 0, end = 0;

  [[nodiscard]] int64_t part_way(int64_t part, int64_t parts) const { return first + (end - first) * part / parts; }
};

/// A residency, in points. A chunk that is whole all the time has one, with no block.
struct LiveRange {
  int chunk;
  int block;
  Span used;
  Span free;  ///< within which the block and the chunk are this live range's alone
  Accumulation accumulation = {};
  int64_t not_before = 0;  ///< for its collectives
};

/// Finds when the passes use one of the chunks' whole buffers.
class LiveRangeFinder {
 public:
  LiveRangeFinder(const PipelineRank& pp_rank, const Points& points, Operand Chunk::* whole)
      : pp_rank_(pp_rank), points_(points) {
    for (int chunk = 0; chunk < count_of(pp_rank.chunks); ++chunk) {
      if ((pp_rank.chunks[chunk].*whole).present()) chunk_of_[(pp_rank.chunks[chunk].*whole).buffer] = chunk;
      if (whole == &Chunk::whole_weights && pp_rank.chunks[chunk].quantized.present())
        chunk_of_[pp_rank.chunks[chunk].quantized.buffer] = chunk;
    }
    const auto by_list = transformed(pp_rank.lists(), [&](const InstructionList* list) { return uses_in(*list); });
    for (size_t action = 0; action < pp_rank.timeline.size(); ++action) {
      if (pp_rank.timeline[action].runs_instructions())
        add(by_list[pp_rank.list_of(pp_rank.timeline[action])], points.start_of(action));
    }
  }

  /// In order of first use.
  [[nodiscard]] std::vector<LiveRange> ranges(int blocks) const {
    std::vector<LiveRange> all;
    std::map<int, size_t> latest;
    for (const Residency& residency : plan_residencies(all_.pooled, blocks)) {
      const Span free{
          residency.free_after < 0 ? 0 : all_.spans[residency.free_after].end,
          residency.free_before == count_of(all_.spans) ? points_.update() : all_.spans[residency.free_before].first};
      const bool is_first = !latest.contains(residency.chunk);
      if (!is_first) all[latest[residency.chunk]].accumulation.is_last = false;
      latest[residency.chunk] = all.size();
      all.push_back({residency.chunk,
                     residency.block,
                     {all_.spans[residency.first].first, all_.spans[residency.last].end},
                     free,
                     {is_first, true}});
    }
    for (const auto& [buffer, chunk] : chunk_of_) {
      if (holds_blocks(pp_rank_.buffers[buffer].pool) || buffer == pp_rank_.chunks[chunk].quantized.buffer) continue;
      all.push_back(
          {chunk, kNone, all_.resident.contains(chunk) ? all_.resident.at(chunk) : Span{}, {0, points_.update()}});
    }
    std::ranges::stable_sort(all, {}, [](const LiveRange& range) { return range.used.first; });
    return all;
  }

 private:
  struct ListUses {
    ChunkUses pooled;
    std::vector<Span> spans;  ///< of each of those
    std::map<int, Span> resident;
  };

  [[nodiscard]] ListUses uses_in(const InstructionList& list) const {
    ListUses uses;
    for (int64_t at = 0; at < count_of(list); ++at) {
      std::vector<int> pooled;
      for (const Operand& operand : operands_of(list[at])) {
        if (!chunk_of_.contains(operand.buffer)) continue;
        const int chunk = chunk_of_.at(operand.buffer);
        if (!holds_blocks(pp_rank_.pool_of(operand))) {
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

  void add(const ListUses& uses, int64_t start) {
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

  const PipelineRank& pp_rank_;
  const Points& points_;
  std::map<int, int> chunk_of_;  ///< by buffer
  ListUses all_;
};

// NCCL starts a GPU's kernels in the order that they were queued, whatever their groups. So a collective that waits for
// the one before it holds up the passes' own collectives and the pipeline's messages, and these two leave no such
// backlog.

/// A gather starts when the chunk before it comes into use. A pipeline rank has other passes or a wait before a stage's
/// first pass, which the next rank waits for, so that stage's gathers are spread over those.
void pace_gathers(const PipelineRank& pp_rank, const Points& points, std::vector<LiveRange>& reads) {
  std::map<int, std::vector<LiveRange*>> by_pass;
  for (LiveRange& range : reads) {
    if (pp_rank.chunks[range.chunk].shards > 1) by_pass[points.action_at(range.used.first)].push_back(&range);
  }
  Span latest_uses;  // the last two points at which a chunk came into use
  for (const auto& [pass, ranges] : by_pass) {
    const Span idle{latest_uses.end, latest_uses.end == 0 ? 0 : points.start_of(pass)};
    for (int i = 0; i < count_of(ranges); ++i) {
      LiveRange& range = *ranges[i];
      if (range.used.first > latest_uses.end) latest_uses = {latest_uses.end, range.used.first};
      range.not_before = pass > 0 && range.block == kNone ? idle.part_way(i, count_of(ranges)) : latest_uses.first;
    }
  }
}

/// Reductions that may last until the update are spread over what follows the rank's last send, when no other rank
/// waits for it. One that shares its time with a gather, of half its bytes, leaves that the first third.
void pace_reductions(const PipelineRank& pp_rank, const Points& points, std::vector<LiveRange>& writes) {
  Span after_sends{0, points.update()};
  for (size_t action = 0; action < pp_rank.timeline.size(); ++action) {
    if (pp_rank.timeline[action].kind == ActionKind::kSend) after_sends.first = points.start_of(action);
  }
  const bool shares_with_gathers =
      pp_rank.weight_blocks > 0 && std::ranges::any_of(pp_rank.stages.front().backward, [](const Instruction& own) {
        return std::holds_alternative<Collective>(own);
      });
  std::vector<LiveRange*> deferred;
  for (LiveRange& range : writes) {
    if (range.free.end == points.update()) {
      if (range.used.end < after_sends.first) deferred.push_back(&range);
    } else if (shares_with_gathers) {
      range.not_before = Span{range.used.end, range.free.end}.part_way(1, 3);
    }
  }
  for (int i = 0; i < count_of(deferred); ++i) deferred[i]->not_before = after_sends.part_way(i, count_of(deferred));
}

class MoveWriter {
 public:
  MoveWriter(const StatePlan& plan, Program& program, PipelineRank& pp_rank)
      : plan_(plan), program_(program), pp_rank_(pp_rank), points_(pp_rank), writes_(gradient_writes(pp_rank)) {
    for (std::vector<GradientWrite>& own : writes_) std::ranges::stable_sort(own, {}, &GradientWrite::chunk);
  }

  /// Moves of one point keep the order of their live ranges, so a block's last holder has left before the next one
  /// comes. Those that belong to the instruction after them come last.
  void run() {
    std::vector<LiveRange> reads =
        LiveRangeFinder(pp_rank_, points_, &Chunk::whole_weights).ranges(pp_rank_.weight_blocks);
    std::vector<LiveRange> writes =
        LiveRangeFinder(pp_rank_, points_, &Chunk::whole_gradients).ranges(pp_rank_.gradient_blocks);
    if (program_.target.is_gpu()) {
      pace_gathers(pp_rank_, points_, reads);
      pace_reductions(pp_rank_, points_, writes);
    }
    for (const LiveRange& range : reads) fetch(range);
    for (const LiveRange& range : writes) {
      if (program_.has_backward) flush(range);
    }
    std::ranges::stable_sort(pp_rank_.moves, {}, [](const Move& move) {
      return std::tuple(move.action, move.before, move.kind == MoveKind::kOverwrite);
    });
  }

 private:
  enum class Transfer : uint8_t { kFetch, kClear, kFlush };

  void fetch(const LiveRange& range) {
    const Chunk& chunk = pp_rank_.chunks[range.chunk];
    bind(range.free.first, chunk.whole_weights, range.block);
    spread(
        {range.free.first, range.used.first}, {Transfer::kFetch, range.chunk, {}},
        [&] { return fetch_weights(chunk, program_, pp_rank_); }, range.not_before);
  }

  void flush(const LiveRange& range) {
    const Chunk& chunk = pp_rank_.chunks[range.chunk];
    const ChunkPlan& own = plan_.chunks[range.chunk];
    bind(range.used.first, chunk.whole_gradients, range.block);
    const std::vector<bool> is_written = overwrite_first_terms(range);
    const int kind = clearings_.try_emplace({range.chunk, is_written}, count_of(clearings_)).first->second;
    spread({range.used.first, range.used.first}, {Transfer::kClear, kind, {}},
           [&] { return clear_gradients(chunk, is_written, program_, pp_rank_); });
    spread({std::max(range.used.end, range.not_before), range.free.end},
           {Transfer::kFlush, range.chunk, range.accumulation},
           [&] { return flush_gradients(chunk, own, range.accumulation, program_, pp_rank_); });
  }

  /// Returns which of the chunk's parameters get a term in the live range.
  std::vector<bool> overwrite_first_terms(const LiveRange& range) {
    std::vector<bool> is_written(pp_rank_.chunks[range.chunk].parameters.size());
    int left = count_of(is_written);
    for (int action = points_.action_at(range.used.first); left > 0 && points_.start_of(action) < range.used.end;
         ++action) {
      if (!pp_rank_.timeline[action].runs_instructions()) continue;
      const std::vector<GradientWrite>& all = writes_[pp_rank_.list_of(pp_rank_.timeline[action])];
      for (const GradientWrite& write : std::ranges::equal_range(all, range.chunk, {}, &GradientWrite::chunk)) {
        const int64_t point = points_.start_of(action) + write.at;
        if (point < range.used.first || point >= range.used.end || is_written[write.first]) continue;
        std::fill(is_written.begin() + write.first, is_written.begin() + write.end, true);
        left -= write.end - write.first;
        pp_rank_.moves.push_back({action, write.at, MoveKind::kOverwrite, write.output});
        if (pp_rank_.timeline[action].microbatch > 0) program_.padding.skips = false;
      }
    }
    return is_written;
  }

  void bind(int64_t point, const Operand& whole, int block) {
    if (block != kNone) pp_rank_.moves.push_back(points_.at(point, MoveKind::kBind, whole.buffer, block));
  }

  /// Runs a transfer's chunk ops one after another, and gives each of those that run beside the passes an equal share
  /// of the span. `make` is called the first time that the transfer is met.
  template <class Make>
  void spread(const Span& span, const std::tuple<Transfer, int, Accumulation>& transfer, const Make& make,
              int64_t earliest_collective = 0) {
    const auto [entry, is_new] = chunk_ops_of_.try_emplace(transfer);
    for (Instruction& chunk_op : is_new ? make() : InstructionList{})
      entry->second.push_back(pp_rank_.add_chunk_op(std::move(chunk_op)));
    const auto runs_beside = [&](int chunk_op) {
      const auto* copy = std::get_if<Copy>(&pp_rank_.chunk_ops[chunk_op]);
      return copy != nullptr ? copy->from.present() : std::holds_alternative<Collective>(pp_rank_.chunk_ops[chunk_op]);
    };
    const int64_t shares = std::ranges::count_if(entry->second, runs_beside);
    int64_t now = span.first;
    int64_t spent = 0;
    for (const int chunk_op : entry->second) {
      if (std::holds_alternative<Collective>(pp_rank_.chunk_ops[chunk_op])) now = std::max(now, earliest_collective);
      pp_rank_.moves.push_back(points_.at(now, runs_beside(chunk_op) ? MoveKind::kStart : MoveKind::kRun, chunk_op));
      if (!runs_beside(chunk_op)) continue;
      now = span.part_way(++spent, shares);
      pp_rank_.moves.push_back(points_.at(now, MoveKind::kFinish, chunk_op));
    }
  }

  const StatePlan& plan_;
  Program& program_;
  PipelineRank& pp_rank_;
  Points points_;
  std::vector<std::vector<GradientWrite>> writes_;              ///< of each list, by chunk
  std::map<std::pair<int, std::vector<bool>>, int> clearings_;  ///< a number for each chunk and what is written of it
  std::map<std::tuple<Transfer, int, Accumulation>, std::vector<int>> chunk_ops_of_;
};

}  // namespace

Program add_moves(Program program, const Plan& plan) {
  for (int rank = 0; rank < count_of(program.pp_ranks); ++rank)
    MoveWriter(plan.state[rank], program, program.pp_ranks[rank]).run();
  return program;
}

}  // namespace weft
