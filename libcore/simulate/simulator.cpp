#include "simulate/simulator.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <span>
#include <utility>

#include "base/error.hpp"
#include "program/move_cursor.hpp"

namespace weft {
namespace {

/// One end of a message, which waits for the other in the order that both ranks post them.
struct Posted {
  const Action* action;
  double ready;
};

struct Arrival {
  double end;
  double seconds;
};

/// One rank's clock and streams. On a GPU each link carries one message at a time, and NCCL's kernels start in the
/// order that they were queued: one that is held up holds up all later ones, whatever their groups.
class RankClock {
 public:
  RankClock(const Program& program, int place, const CostModel& costs, bool store_is_file)
      : program_(program),
        pp_rank_(program.pp_ranks[place]),
        place_(place),
        costs_(costs),
        overlap_(costs.cluster().efficiency.overlap),
        store_is_beside_(program.target.is_gpu() || store_is_file),
        lists_(pp_rank_.lists()),
        handle_ends_(pp_rank_.handles) {
    for (const InstructionList* list : lists_) {
      std::vector<Sums>& sums = before_.emplace_back(1);
      double last_met = 0;
      for (const Instruction& instruction : *list) {
        Sums& own = sums.emplace_back(Sums(sums.back()));
        const bool is_collective = std::holds_alternative<Collective>(instruction);
        (is_collective ? own.collectives : own.compute) +=
            std::visit([&](const auto& work) { return seconds_of(work); }, instruction);
        if (is_collective && list != &pp_rank_.chunk_ops)
          own.collectives += costs.cluster().jitter * (own.compute - std::exchange(last_met, own.compute));
      }
    }
    times_.actions.resize(pp_rank_.timeline.size());
    run_moves(0);
  }

  /// Runs until the update, or until it needs a message whose other end is not posted. Returns whether it moved.
  bool run_passes() {
    const size_t first = next_;
    for (; action().kind != ActionKind::kUpdate; ++next_) {
      const double start = now_;
      if (action().runs_instructions()) {
        if (program_.target.is_gpu() && !posted_.empty()) break;  // until it is known when those start
        run_list(0, count_of(*lists_[pp_rank_.list_of(action())]));
      } else if (action().kind == ActionKind::kHandOver) {
        spend(times_.compute, costs_.memory_seconds(2 * bytes_of(action())));
      } else if (action().kind != ActionKind::kWait) {
        // A GPU's host runs ahead, so a receive is queued long before the compute stream gets here.
        posted_.push_back({&action(), action().kind == ActionKind::kReceive && program_.target.is_gpu() ? 0 : now_});
      } else if (!await_message()) {
        break;
      }
      times_.actions[next_] = {start, now_};
    }
    times_.actions[next_].start = now_;
    return next_ > first;
  }

  /// Passes the first posted message if its peer has come to it.
  bool exchange(std::deque<RankClock>& ranks) {
    if (posted_.empty()) return false;
    RankClock& peer = ranks[posted_.front().action->peer];
    if (peer.posted_.empty() || peer.posted_.front().action->peer != place_) return false;
    RankClock& sender = posted_.front().action->kind == ActionKind::kSend ? *this : peer;
    RankClock& receiver = &sender == this ? peer : *this;
    const double seconds = link_to(peer.place_).seconds(CollectiveKind::kPermute, bytes_of(*posted_.front().action));
    double arrival = overlap_ * seconds;
    if (program_.target.is_gpu()) {
      double& link_end = sender.link_ends_[receiver.place_];
      for (RankClock* end : {this, &peer}) end->launch(std::max(end->posted_.front().ready, link_end));
      link_end = arrival += std::max(launched_at_, peer.launched_at_);
    } else {
      arrival += std::max({posted_.front().ready, peer.posted_.front().ready, sender.sent_at_, receiver.received_at_});
      sender.sent_at_ = receiver.received_at_ = arrival;
    }
    for (RankClock* end : {this, &peer}) {
      const Action& own = *end->posted_.front().action;
      end->arrivals_[{own.stage, own.pool, own.microbatch}] = {arrival, seconds};
      end->posted_.pop_front();
    }
    return true;
  }

  /// Runs the update as far as its next collective across pipeline ranks, and returns that; null at the end.
  const Group* run_update() {
    if (action().kind != ActionKind::kUpdate) fail("the simulation is stuck at {}", to_string(action()));
    for (int at = updated_; at < count_of(pp_rank_.update); ++at) {
      const auto* collective = std::get_if<Collective>(&pp_rank_.update[at]);
      if (collective == nullptr || program_.groups[collective->group].pp_ranks.empty() || at == met_in_update_)
        continue;
      run_list(std::exchange(updated_, at), at);
      return &program_.groups[collective->group];
    }
    run_list(std::exchange(updated_, count_of(pp_rank_.update)), count_of(pp_rank_.update));
    return nullptr;
  }

  void meet_at(double time) {
    spend(times_.bubble, time - now_);
    met_in_update_ = updated_;
  }

  [[nodiscard]] double now() const { return now_; }

  RankTimes finish(double end_of_step) && {
    times_.actions.back().end = now_;
    spend(times_.bubble, end_of_step - now_);
    times_.communication = times_.in_passes + times_.in_messages + times_.in_chunks + times_.in_offload;
    return std::move(times_);
  }

 private:
  struct Sums {
    double compute = 0, collectives = 0;
  };

  [[nodiscard]] const Action& action() const { return pp_rank_.timeline[next_]; }

  void spend(double& account, double seconds) {
    account += std::max(0.0, seconds);
    now_ += std::max(0.0, seconds);
  }

  /// When the next of NCCL's kernels starts, if its stream is ready for it then.
  double launch(double ready) {
    return program_.target.is_gpu() ? launched_at_ = std::max(launched_at_, ready) : ready;
  }

  [[nodiscard]] double seconds_of(const Compute& compute) const {
    const Types inputs = compute.input_types();
    const Types outputs = compute.output_types();
    const bool has_addend = std::ranges::any_of(compute.addends, &Operand::present);
    return pp_rank_.is_stored(compute.outputs.front())
               ? costs_.host_seconds(compute.op->traffic(inputs, outputs, has_addend))
               : costs_.op_seconds(*compute.op, inputs, outputs, program_.target, has_addend);
  }

  double seconds_of(const Collective& collective) {
    const auto [entry, is_new] = reaches_.try_emplace(collective.group);
    if (is_new) entry->second = reach_of(program_.groups[collective.group], program_.mesh, place_, costs_);
    return entry->second.seconds(collective.kind, static_cast<double>(collective.input.type.bytes()));
  }

  [[nodiscard]] double seconds_of(const Copy& copy) const {
    const auto bytes = static_cast<double>(copy.to.type.bytes());
    if (!copy.from.present()) return costs_.memory_seconds(bytes);
    return store_is_beside_ ? costs_.offload_seconds(bytes) : costs_.memory_seconds(2 * bytes);
  }

  [[nodiscard]] double bytes_of(const Action& message) const {
    return static_cast<double>(pp_rank_.pool(message.pool, pp_rank_.owner_of(message.stage)).slot_bytes);
  }

  const Reach& link_to(int peer) {
    const auto [entry, is_new] = links_.try_emplace(peer);
    if (is_new) entry->second = reach_of({{}, {place_, peer}}, program_.mesh, place_, costs_);
    return entry->second;
  }

  bool await_message() {
    const auto arrival = arrivals_.find({action().stage, action().pool, action().microbatch});
    if (arrival == arrivals_.end()) return false;
    const auto [end, seconds] = arrival->second;
    spend(times_.bubble, end - overlap_ * seconds - now_);
    spend(times_.in_messages, end - now_);
    if (action().pool == Pool::kForwardIn || action().pool == Pool::kBackwardIn)
      spend(times_.in_messages, (1 - overlap_) * seconds);
    arrivals_.erase(arrival);
    return true;
  }

  /// Runs the action's instructions from `first` to `end`, and the moves among and after them.
  void run_list(int first, int end) {
    const std::vector<Sums>& before = before_[pp_rank_.list_of(action())];
    for (int at = first;;) {
      run_moves(at);
      if (at == end) return;
      const int until = moves_.next_stop(static_cast<int>(next_), end);
      run_instructions({&before[at], &before[until] + 1});
      at = until;
    }
  }

  /// `sums` are those before each of the instructions, and after the last.
  void run_instructions(std::span<const Sums> sums) {
    const double collectives = sums.back().collectives - sums.front().collectives;
    const bool launches = collectives > 0 && program_.target.is_gpu();
    if (launches) {
      const auto first = std::ranges::upper_bound(sums, sums.front().collectives, {}, &Sums::collectives);
      spend(launched_at_ <= chunks_end_ ? times_.in_chunks : times_.bubble,
            launched_at_ - (now_ + first->compute - sums.front().compute));
    }
    spend(times_.compute, sums.back().compute - sums.front().compute);
    spend(action().kind == ActionKind::kUpdate ? times_.in_chunks : times_.in_passes, collectives);
    if (launches) {
      const auto last = std::ranges::lower_bound(sums, sums.back().collectives, {}, &Sums::collectives);
      launch(now_ - (sums.back().compute - last->compute));
    }
  }

  void run_moves(int before) {
    for (const Move& move : moves_.take_until(static_cast<int>(next_), before)) {
      if (move.kind != MoveKind::kBind && move.kind != MoveKind::kOverwrite) run_chunk_op(move);
    }
  }

  void run_chunk_op(const Move& move) {
    const Sums& from = before_.back()[move.subject];
    const Sums& to = before_.back()[move.subject + 1];
    const double seconds = (to.compute - from.compute) + (to.collectives - from.collectives);
    const Instruction& chunk_op = pp_rank_.chunk_ops[move.subject];
    const auto* compute = std::get_if<Compute>(&chunk_op);
    if (move.kind == MoveKind::kRun)
      return spend(
          compute != nullptr && pp_rank_.is_stored(compute->outputs.front()) ? times_.in_offload : times_.compute,
          seconds);
    const bool is_copy = std::holds_alternative<Copy>(chunk_op);
    double& account = is_copy ? times_.in_offload : times_.in_chunks;
    if (move.kind == MoveKind::kFinish) return spend(account, handle_ends_[move.slot] - now_);
    const double hidden = is_copy ? (store_is_beside_ ? 1 : 0) : overlap_;
    spend(account, (1 - hidden) * seconds);
    double& stream = is_copy ? copies_end_ : chunks_end_;
    const double ready = std::max(stream, now_);
    handle_ends_[move.slot] = stream = (is_copy ? ready : launch(ready)) + hidden * seconds;
  }

  const Program& program_;
  const PipelineRank& pp_rank_;
  int place_;
  const CostModel& costs_;
  double overlap_;
  bool store_is_beside_;  ///< whether its copies leave the device free
  std::vector<const InstructionList*> lists_;
  std::vector<std::vector<Sums>> before_;  ///< each instruction of each list, and its end
  std::map<int, Reach> reaches_, links_;   ///< by group, and by peer

  double now_ = 0;
  double chunks_end_ = 0, copies_end_ = 0, launched_at_ = 0, sent_at_ = 0, received_at_ = 0;
  std::map<int, double> link_ends_;  ///< of its last message to each peer
  std::vector<double> handle_ends_;
  size_t next_ = 0;
  MoveCursor moves_{pp_rank_};
  int updated_ = 0, met_in_update_ = kNone;
  std::deque<Posted> posted_;
  std::map<std::tuple<int, Pool, int>, Arrival> arrivals_;
  RankTimes times_;
};

void run_passes(std::deque<RankClock>& ranks) {
  for (bool moved = true; moved;) {
    moved = false;
    for (RankClock& rank : ranks) {
      moved = rank.run_passes() || moved;
      while (rank.exchange(ranks)) moved = true;
    }
  }
}

void run_updates(std::deque<RankClock>& ranks) {
  std::vector<const Group*> awaited;
  awaited.reserve(ranks.size());
  for (RankClock& rank : ranks) awaited.push_back(rank.run_update());
  for (bool moved = true; moved;) {
    moved = false;
    for (const Group* group : awaited) {
      if (group == nullptr || !std::ranges::all_of(group->pp_ranks, [&](int place) { return awaited[place] == group; }))
        continue;
      double time = 0;
      for (const int place : group->pp_ranks) time = std::max(time, ranks[place].now());
      for (const int place : group->pp_ranks) {
        ranks[place].meet_at(time);
        awaited[place] = ranks[place].run_update();
      }
      moved = true;
    }
  }
}

}  // namespace

Reach reach_of(const Group& group, const Mesh& mesh, int pp_rank, const CostModel& costs) {
  const int ranks = mesh.ranks() / mesh.size(kPipelineAxis);
  const int first = pp_rank * ranks;
  Reach slowest = costs.reach_of(group.ranks_with(mesh, first));
  // If any instance straddles two nodes, that of the first rank of a later node does.
  const int64_t node = costs.cluster().node_ranks;
  if (node == 0 || node % ranks == 0 || slowest.ranks > node) return slowest;
  const auto straddling = static_cast<int>(std::min<int64_t>(round_up(first + 1, node), first + ranks - 1));
  const Reach other = costs.reach_of(group.ranks_with(mesh, straddling));
  return other.ring_beta > slowest.ring_beta ? other : slowest;
}

Simulation simulate(const Program& program, const CostModel& costs, bool store_is_file) {
  std::deque<RankClock> ranks;
  for (int place = 0; place < count_of(program.pp_ranks); ++place)
    ranks.emplace_back(program, place, costs, store_is_file);
  run_passes(ranks);
  run_updates(ranks);
  Simulation simulation;
  for (const RankClock& rank : ranks) simulation.seconds = std::max(simulation.seconds, rank.now());
  for (RankClock& rank : ranks) simulation.pp_ranks.push_back(std::move(rank).finish(simulation.seconds));
  return simulation;
}

}  // namespace weft
