#include "simulate/simulator.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "base/error.hpp"
#include "program/move_cursor.hpp"
#include "simulate/chunk_stream.hpp"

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
  RankClock(const Program& program, int place, const CostModel& costs, bool store_is_file, bool keeps_spans)
      : program_(program),
        pp_rank_(program.pp_ranks[place]),
        place_(place),
        costs_(costs),
        overlap_(costs.cluster().efficiency.overlap),
        interference_(program.target.is_gpu() ? costs.cluster().interference : 0),
        store_is_beside_(program.target.is_gpu() || store_is_file),
        keeps_spans_(keeps_spans),
        lists_(pp_rank_.lists()),
        copy_ends_(pp_rank_.handles),
        overlap_ends_(pp_rank_.overlap_handles) {
    for (const InstructionList* list : lists_) {
      ListTimes& own = list_times_.emplace_back();
      double last_met = 0;
      for (int at = 0; const Instruction& instruction : *list) {
        const double seconds = std::visit([&](const auto& work) { return seconds_of(work); }, instruction);
        const auto* collective = std::get_if<Collective>(&instruction);
        const double before = own.compute_before.back();
        own.compute_before.push_back(before + (collective == nullptr ? seconds : 0));
        if (collective != nullptr) {
          const bool waits = list != &pp_rank_.chunk_ops && collective->timing != Timing::kFinish;
          const double jitter = waits ? costs.cluster().jitter * (before - std::exchange(last_met, before)) : 0;
          own.meetings.push_back({at, collective, &reaches_.at(collective->group), seconds + jitter});
        }
        ++at;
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
    const Reach& link = link_to(peer.place_);
    const double seconds = link.seconds(CollectiveKind::kPermute, bytes_of(*posted_.front().action));
    double arrival = overlap_ * seconds;
    if (program_.target.is_gpu()) {
      double& link_end = sender.link_ends_[receiver.place_];
      for (RankClock* end : {this, &peer}) end->launch(std::max(end->posted_.front().ready, link_end));
      const double start = std::max(launched_at_, peer.launched_at_);
      arrival += std::max(chunks_.share_with(start, arrival, link), peer.chunks_.share_with(start, arrival, link));
      link_end = arrival += start;
    } else {
      arrival += std::max({posted_.front().ready, peer.posted_.front().ready, sender.sent_at_, receiver.received_at_});
      sender.sent_at_ = receiver.received_at_ = arrival;
    }
    for (RankClock* end : {this, &peer}) {
      const Action& own = *end->posted_.front().action;
      end->arrivals_[{own.stage, own.pool, own.microbatch}] = {arrival, seconds};
      end->posted_.pop_front();
      end->note_transfer(arrival - seconds, arrival, TrafficKind::kMessages);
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
  /// A collective of a list, or its start or its finish.
  struct Meeting {
    int at;
    const Collective* collective;
    const Reach* reach;
    double seconds;
  };
  struct ListTimes {
    std::vector<double> compute_before = {0};  ///< each instruction, and the end
    std::vector<Meeting> meetings = {};

    [[nodiscard]] auto first_from(int at) const { return std::ranges::lower_bound(meetings, at, {}, &Meeting::at); }
  };

  [[nodiscard]] const Action& action() const { return pp_rank_.timeline[next_]; }

  void spend(double& account, double seconds) {
    account += std::max(0.0, seconds);
    now_ += std::max(0.0, seconds);
  }

  void stall(TrafficKind kind, double seconds) {
    if (keeps_spans_ && seconds > 0) times_.stalls.push_back({{now_, now_ + seconds}, kind});
    spend(*std::array{&times_.in_passes, &times_.in_messages, &times_.in_chunks}.at(static_cast<size_t>(kind)),
          seconds);
  }

  void note_transfer(double start, double end, TrafficKind kind) {
    times_.traffic += end - start;
    if (keeps_spans_) times_.transfers.push_back({{start, end}, kind});
  }

  /// Kernels pay for traffic beside them a little at a time, so a transfer that is only waited for slows none.
  void run_kernels(double seconds) {
    const double slowdown = std::min(owed_, 2 * interference_ * seconds);
    owed_ -= slowdown;
    times_.slowdown += slowdown;
    spend(times_.compute, seconds + slowdown);
  }

  /// Waits until a transfer that ran beside the kernels has ended. They owe nothing for that time.
  void await_transfer(TrafficKind kind, double end) {
    owed_ = std::max(0.0, owed_ - interference_ * std::max(0.0, end - now_));
    stall(kind, end - now_);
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
    return entry->second.seconds(collective.kind, static_cast<double>(collective.bytes()));
  }

  /// The load is taken to be even, so that only the launches of empty rounds cost time.
  [[nodiscard]] double seconds_of(const ExtraRounds& rounds) const {
    return costs_.cluster().launch_seconds * rounds.most * count_of(rounds.body);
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
    owed_ += interference_ * overlap_ * seconds / 2;  // a link has half a collective's multiprocessors
    await_transfer(TrafficKind::kMessages, end);
    if (action().pool == Pool::kForwardIn || action().pool == Pool::kBackwardIn)
      stall(TrafficKind::kMessages, (1 - overlap_) * seconds);
    arrivals_.erase(arrival);
    return true;
  }

  /// Runs the action's instructions from `first` to `end`, and the moves among and after them.
  void run_list(int first, int end) {
    const ListTimes& list = list_times_[pp_rank_.list_of(action())];
    auto next = list.first_from(first);
    for (int at = first;;) {
      run_moves(at);
      if (at == end) return;
      const int until = moves_.next_stop(static_cast<int>(next_), end);
      for (; next != list.meetings.end() && next->at < until; at = next++->at) {
        run_kernels(list.compute_before[next->at] - list.compute_before[at]);
        meet(*next);
      }
      run_kernels(list.compute_before[until] - list.compute_before[at]);
      at = until;
    }
  }

  void meet(const Meeting& meeting) {
    const Collective& collective = *meeting.collective;
    const TrafficKind kind = action().kind == ActionKind::kUpdate ? TrafficKind::kChunks : TrafficKind::kInPasses;
    const bool is_whole = collective.timing == Timing::kWhole;
    if (collective.timing == Timing::kFinish) {
      await_transfer(TrafficKind::kChunks, std::min(held_until_, overlap_ends_[collective.handle]));
      return await_transfer(kind, overlap_ends_[collective.handle]);
    }
    const double start = launch(is_whole ? now_ : std::max(now_, overlap_end_));
    const double end = start + meeting.seconds + chunks_.share_with(start, meeting.seconds, *meeting.reach);
    note_transfer(start, end, kind);
    if (is_whole) {
      start <= chunks_.end() ? stall(TrafficKind::kChunks, start - now_) : spend(times_.bubble, start - now_);
      return stall(kind, end - now_);
    }
    if (start > std::max(now_, overlap_end_) && start <= chunks_.end()) held_until_ = start;
    overlap_ends_[collective.handle] = overlap_end_ = end;
    owed_ += interference_ * overlap_ * (end - start);
    stall(kind, (1 - overlap_) * meeting.seconds);
  }

  void run_moves(int before) {
    for (const Move& move : moves_.take_until(static_cast<int>(next_), before)) {
      if (move.kind != MoveKind::kBind && move.kind != MoveKind::kOverwrite) run_chunk_op(move);
    }
  }

  void run_chunk_op(const Move& move) {
    const ListTimes& list = list_times_.back();
    const Instruction& chunk_op = pp_rank_.chunk_ops[move.subject];
    if (std::holds_alternative<Collective>(chunk_op)) {
      if (move.kind == MoveKind::kFinish) return await_transfer(TrafficKind::kChunks, chunks_.finish(move.slot));
      const Meeting& own = *list.first_from(move.subject);
      stall(TrafficKind::kChunks, (1 - overlap_) * own.seconds);
      chunks_.add(move.slot, launch(std::max(chunks_.end(), now_)), overlap_ * own.seconds, *own.reach);
      note_transfer(chunks_.end() - own.seconds, chunks_.end(), TrafficKind::kChunks);
      owed_ += interference_ * overlap_ * own.seconds;
      return;
    }
    const double seconds = list.compute_before[move.subject + 1] - list.compute_before[move.subject];
    if (move.kind == MoveKind::kFinish) return spend(times_.in_offload, copy_ends_[move.slot] - now_);
    if (move.kind == MoveKind::kStart) {
      spend(times_.in_offload, store_is_beside_ ? 0 : seconds);
      copy_ends_[move.slot] = copies_end_ = std::max(copies_end_, now_) + (store_is_beside_ ? seconds : 0);
      return;
    }
    const auto* kernel = std::get_if<Compute>(&chunk_op);
    kernel != nullptr&& pp_rank_.is_stored(kernel->outputs.front()) ? spend(times_.in_offload, seconds)
                                                                    : run_kernels(seconds);
  }

  const Program& program_;
  const PipelineRank& pp_rank_;
  int place_;
  const CostModel& costs_;
  double overlap_, interference_;
  bool store_is_beside_;  ///< whether its copies leave the device free
  bool keeps_spans_;
  std::vector<const InstructionList*> lists_;
  std::vector<ListTimes> list_times_;
  std::map<int, Reach> reaches_, links_;  ///< by group, and by peer

  double now_ = 0;
  double owed_ = 0;  ///< by the next kernels, for the traffic beside them
  ChunkStream chunks_;
  double held_until_ = 0;  ///< when an overlapped collective last got past the chunks' that were queued before it
  double overlap_end_ = 0, copies_end_ = 0, launched_at_ = 0, sent_at_ = 0, received_at_ = 0;
  std::map<int, double> link_ends_;               ///< of its last message to each peer
  std::vector<double> copy_ends_, overlap_ends_;  ///< by handle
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

Simulation simulate(const Program& program, const CostModel& costs, bool store_is_file, bool keeps_spans) {
  std::deque<RankClock> ranks;
  for (int place = 0; place < count_of(program.pp_ranks); ++place)
    ranks.emplace_back(program, place, costs, store_is_file, keeps_spans);
  run_passes(ranks);
  run_updates(ranks);
  Simulation simulation;
  for (const RankClock& rank : ranks) simulation.seconds = std::max(simulation.seconds, rank.now());
  for (RankClock& rank : ranks) simulation.pp_ranks.push_back(std::move(rank).finish(simulation.seconds));
  return simulation;
}

}  // namespace weft
