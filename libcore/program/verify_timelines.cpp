#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"
#include "program/verify.hpp"

namespace weft {
namespace {

[[noreturn]] void fail_at(const Program& program, int rank, int action, std::string_view fault) {
  fail("pipeline rank {} {}: {}", rank, fault, to_string(program.pp_ranks[rank].timeline, action));
}

/// Follows one rank's timeline, and knows what each action needs to have happened before it.
class RankOrder {
 public:
  RankOrder(const Program& program, int rank) : program_(program), rank_(rank) {}

  /// What is wrong with taking `action` next, or nothing.
  std::string_view take(const Action& action) {
    if (updated_) return "works on after the update";
    if (action.kind == ActionKind::kUpdate) {
      updated_ = true;
      return all_done() ? "" : "updates with work or messages unfinished";
    }
    const auto [kind, m, stage, pool, peer] = action;
    if (m < 0 || m >= program_.microbatches || rank_of(stage) != rank_)
      return "names a stage or microbatch that it lacks";
    if (!done_.emplace(kind, pool, stage, m).second) return "repeats itself";
    switch (kind) {
      case ActionKind::kForward: return has_passed(Pool::kForwardIn, stage, m) ? "" : "runs before its input arrives";
      case ActionKind::kBackward:
      case ActionKind::kInputs:
        if (kind != backward_kind()) return "has the wrong kind of backward pass";
        if (!ran(ActionKind::kForward, stage, m)) return "runs backward before forward";
        return has_passed(Pool::kBackwardIn, stage, m) ? "" : "runs before its gradient arrives";
      case ActionKind::kWeights:
        return ran(ActionKind::kInputs, stage, m) ? "" : "computes the weights' gradients before the inputs'";
      case ActionKind::kSend:
      case ActionKind::kHandOver:
        if (rank_of(action.other_stage()) != (kind == ActionKind::kSend ? peer : rank_))
          return "sends to the wrong rank";
        return ran(pool == Pool::kForwardOut ? ActionKind::kForward : backward_kind(), stage, m)
                   ? ""
                   : "sends what it has not computed";
      case ActionKind::kWait:
        return did(ActionKind::kSend, pool, stage, m) || did(ActionKind::kReceive, pool, stage, m)
                   ? ""
                   : "waits for a message that was not started";
      default: return "";
    }
  }

  [[nodiscard]] bool updated() const { return updated_; }

 private:
  [[nodiscard]] int rank_of(int stage) const {
    return stage >= 0 && stage < count_of(program_.rank_of_stage) ? program_.rank_of_stage[stage] : kNone;
  }
  [[nodiscard]] ActionKind backward_kind() const {
    return program_.splits_backward ? ActionKind::kInputs : ActionKind::kBackward;
  }
  [[nodiscard]] bool did(ActionKind kind, Pool pool, int stage, int m) const {
    return done_.contains({kind, pool, stage, m});
  }
  [[nodiscard]] bool ran(ActionKind kind, int stage, int m) const { return did(kind, Pool::kScratch, stage, m); }

  /// Whether the message has arrived or left. The ends of the pipeline have none.
  [[nodiscard]] bool has_passed(Pool pool, int stage, int m) const {
    const Action end{ActionKind::kWait, m, stage, pool};
    return rank_of(end.other_stage()) == kNone || did(ActionKind::kWait, pool, stage, m) ||
           did(ActionKind::kHandOver, pool, stage, m) ||
           did(ActionKind::kHandOver, end.other_pool(), end.other_stage(), m);
  }

  [[nodiscard]] bool all_done() const {
    for (int stage = 0; stage < count_of(program_.rank_of_stage); ++stage) {
      for (int m = 0; m < program_.microbatches && rank_of(stage) == rank_; ++m) {
        if (!ran(ActionKind::kForward, stage, m) || !has_passed(Pool::kForwardOut, stage, m)) return false;
        if (!program_.has_backward) continue;
        const ActionKind last = program_.splits_backward ? ActionKind::kWeights : ActionKind::kBackward;
        if (!ran(last, stage, m) || !has_passed(Pool::kBackwardOut, stage, m)) return false;
      }
    }
    return true;
  }

  const Program& program_;
  int rank_;
  bool updated_ = false;
  std::set<std::tuple<ActionKind, Pool, int, int>> done_;
};

void verify_order(const Program& program, int rank) {
  const Timeline& timeline = program.pp_ranks[rank].timeline;
  RankOrder order(program, rank);
  for (int i = 0; i < count_of(timeline); ++i) {
    const std::string_view fault = order.take(timeline[i]);
    if (!fault.empty()) fail_at(program, rank, i, fault);
  }
  if (!order.updated()) fail_at(program, rank, kNone, "never updates");
}

/// A point at which pipeline ranks must meet: a message, or a collective across them.
struct Meeting {
  std::vector<int> ranks;
  std::vector<int64_t> terms;  ///< what all of them must agree on
  int action;
};

/// The order and the size of each buffer of a rank's messages, by stage and pool.
using Contents = std::map<std::pair<int, Pool>, std::map<int, int64_t>>;

Contents contents_of(const PipelineRank& pp_rank) {
  Contents contents;
  for (const Buffer& buffer : pp_rank.buffers) {
    if (holds_messages(buffer.pool))
      contents[{pp_rank.stages.at(buffer.owner).index, buffer.pool}][buffer.order] = buffer.bytes;
  }
  return contents;
}

std::vector<Meeting> meetings_of(const Program& program, int rank) {
  const PipelineRank& pp_rank = program.pp_ranks[rank];
  Contents contents = contents_of(pp_rank);
  std::vector<Meeting> meetings;
  for (int i = 0; i < count_of(pp_rank.timeline); ++i) {
    const Action& action = pp_rank.timeline[i];
    if (action.kind == ActionKind::kHandOver &&
        contents[{action.stage, action.pool}] != contents[{action.other_stage(), action.other_pool()}]) {
      fail_at(program, rank, i, "hands over another message than is expected");
    }
    if (action.kind == ActionKind::kSend || action.kind == ActionKind::kReceive) {
      const bool sends = action.kind == ActionKind::kSend;
      std::vector<int64_t> terms{sends ? action.stage : action.other_stage(),
                                 sends ? action.other_stage() : action.stage, action.microbatch};
      for (const auto& [order, bytes] : contents[{action.stage, action.pool}])
        terms.insert(terms.end(), {order, bytes});
      meetings.push_back({{std::min(rank, action.peer), std::max(rank, action.peer)}, terms, i});
    }
    if (action.kind != ActionKind::kUpdate) continue;  // no other list has a collective across pipeline ranks
    for (const Instruction& instruction : pp_rank.update) {
      const auto* collective = std::get_if<Collective>(&instruction);
      if (collective == nullptr || program.groups.at(collective->group).pp_ranks.empty()) continue;
      meetings.push_back(
          {program.groups[collective->group].pp_ranks, {kNone, collective->group, collective->input.type.bytes()}, i});
    }
  }
  return meetings;
}

void verify_meetings(const Program& program) {
  const int ranks = count_of(program.pp_ranks);
  std::vector<std::vector<Meeting>> meetings;
  meetings.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) meetings.push_back(meetings_of(program, rank));
  std::vector<size_t> next(ranks);
  const auto waiting_at = [&](int rank) -> const Meeting* {
    return rank >= 0 && rank < ranks && next[rank] < meetings[rank].size() ? &meetings[rank][next[rank]] : nullptr;
  };
  for (bool moved = true; moved;) {
    moved = false;
    for (int rank = 0; rank < ranks; ++rank) {
      const Meeting* mine = waiting_at(rank);
      const auto has_come = [&](int other) {
        const Meeting* theirs = waiting_at(other);
        return theirs != nullptr && theirs->ranks == mine->ranks && theirs->terms == mine->terms;
      };
      if (mine == nullptr || !std::ranges::all_of(mine->ranks, has_come)) continue;
      for (const int other : mine->ranks) ++next[other];
      moved = true;
    }
  }
  for (int rank = 0; rank < ranks; ++rank) {
    if (const Meeting* stuck = waiting_at(rank)) fail_at(program, rank, stuck->action, "would wait for ever");
  }
}

}  // namespace

void verify_timelines(const Program& program) {
  for (int rank = 0; rank < count_of(program.pp_ranks); ++rank) verify_order(program, rank);
  verify_meetings(program);
}

}  // namespace weft
