#include "plan/fitting.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "memory/chunking.hpp"
#include "memory/recompute.hpp"

namespace weft {
namespace {

/// For each virtual stage, the most microbatches whose activations it keeps at once.
std::vector<int> microbatches_alive(const Schedule& schedule) {
  std::vector<int> now(schedule.stages());
  std::vector<int> most = now;
  for (const Timeline& passes : schedule.passes) {
    for (const Action& pass : passes) {
      if (pass.kind == ActionKind::kForward) most[pass.stage] = std::max(most[pass.stage], ++now[pass.stage]);
      if (pass.kind == ActionKind::kBackward || pass.kind == ActionKind::kInputs) --now[pass.stage];
    }
  }
  return most;
}

/// One pipeline rank's ways to recompute, from none to the leanest.
class Recomputations {
 public:
  Recomputations(std::vector<Segment> segments, const std::vector<int>& alive, int most_ways)
      : segments_(std::move(segments)), tradeoffs_(prices_of(segments_, alive), most_ways) {}

  [[nodiscard]] int leanest() const { return count_of(tradeoffs_.ways()) - 1; }

  /// The quickest way that saves at most `more` bytes beyond this one's.
  [[nodiscard]] int way_within(int way, int64_t more) const {
    const std::vector<Price>& ways = tradeoffs_.ways();
    return static_cast<int>(
        std::ranges::partition_point(ways, [&](const Price& own) { return own.bytes - ways[way].bytes > more; }) -
        ways.begin());
  }

  /// Whether `quicker` gains too little on `way` to be worth a try. Only ways that are inexact already are passed over.
  [[nodiscard]] bool is_as_good(int way, int quicker) const {
    const std::vector<Price>& ways = tradeoffs_.ways();
    return !tradeoffs_.is_exact() && (quicker >= way || ways[way].time - ways[quicker].time <= ways.back().time / 200);
  }

  void mark(int way, std::vector<bool>& recomputed) const {
    const std::vector<int> choices = tradeoffs_.choices(way);
    for (size_t i = 0; i < segments_.size(); ++i) {
      for (const int node : segments_[i].nodes[choices[i]]) recomputed[node] = true;
    }
  }

 private:
  static std::vector<std::vector<Price>> prices_of(const std::vector<Segment>& segments,
                                                   const std::vector<int>& alive) {
    std::vector<std::vector<Price>> lists;
    for (const Segment& segment : segments) {
      for (Price& price : lists.emplace_back(segment.prices)) price.bytes *= alive[segment.stage];
    }
    return lists;
  }

  std::vector<Segment> segments_;
  Tradeoffs tradeoffs_;
};

class Fitter {
 public:
  Fitter(const ResolvedJob& job, Compilation sharded)
      : memory_(job.memory),
        limit_(job.memory_limit),
        sharded_(std::move(sharded)),
        ranks_(plan().mesh.size(kPipelineAxis)),
        choices_(stated_choices(job)),
        ways_(ranks_) {}

  Fitted run(Automatic automatic) && {
    if (memory_.recompute == Recompute::kSelective || memory_.recompute == Recompute::kFull) {
      find_recomputations(2);
      for (int rank = 0; rank < ranks_; ++rank) ways_[rank] = recomputations_[rank].leanest();
    }
    lower();
    if (automatic == Automatic::kOn && !all_fit()) choose_measures();
    if (memory_.chunk_search == ChunkMethod::kOptimal) widen_pools();
    trial_.value().verify();
    return {std::move(choices_), std::move(*trial_)};
  }

 private:
  /// Given a rank, the least and the most level that may be the answer, and the number of tries: the level to try next.
  using Guess = std::function<int(int rank, int& low, int& high, int tried)>;

  [[nodiscard]] const Plan& plan() const { return sharded_.plan; }
  [[nodiscard]] const Program& program() const { return trial_.value().program; }

  void lower() {
    choices_.recomputed.assign(recomputations_.empty() ? 0 : sharded_.graph.nodes.size(), false);
    for (size_t rank = 0; rank < recomputations_.size(); ++rank)
      recomputations_[rank].mark(ways_[rank], choices_.recomputed);
    trial_.emplace(sharded_).finish(choices_);
  }

  [[nodiscard]] int64_t room_on(int rank) const { return limit_ - held_bytes(program().pp_ranks[rank], plan()); }
  [[nodiscard]] bool all_fit() const {
    return std::ranges::all_of(program().pp_ranks,
                               [&](const PipelineRank& pp_rank) { return held_bytes(pp_rank, plan()) <= limit_; });
  }

  void find_recomputations(int most_ways) {
    std::vector<std::vector<Segment>> segments(ranks_);
    const Recomputable allowed =
        memory_.recompute == Recompute::kSelective ? Recomputable::kAllButProducts : Recomputable::kAll;
    for (Segment& segment : recompute_choices(sharded_.graph, plan(), allowed))
      segments[plan().schedule.rank_of_stage[segment.stage]].push_back(std::move(segment));
    const std::vector<int> alive = microbatches_alive(plan().schedule);
    for (std::vector<Segment>& own : segments) recomputations_.emplace_back(std::move(own), alive, most_ways);
  }

  /// Offload costs more than recomputation, so it is left only what the leanest recomputation cannot do.
  void choose_measures() {
    constexpr int kMostWorkOfTradeoffs = 1 << 16;
    const bool recomputes = memory_.recompute == Recompute::kAuto;
    // A CPU's host memory is the memory that it is short of.
    const bool offloads =
        memory_.offload == OffloadChoice::kAuto && (plan().target.is_gpu() || plan().offloads_to_files);
    const Guess guess = std::bind_front(&Fitter::guess_way, this);
    std::vector<int> most(ranks_);
    if (recomputes) {
      find_recomputations(std::clamp(kMostWorkOfTradeoffs / count_of(sharded_.graph.layers), 64, 8192));
      for (int rank = 0; rank < ranks_; ++rank) most[rank] = room_on(rank) < 0 ? recomputations_[rank].leanest() : 0;
      take_least(ways_, most, guess);
    }
    if (!offloads || all_fit()) return;
    for (int rank = 0; rank < ranks_; ++rank) most[rank] = room_on(rank) < 0 ? kAllOffloaded : 0;
    take_least(choices_.state.offload, most);
    if (recomputes && all_fit()) take_least(ways_, ways_, guess);
  }

  /// The room that the last program left points to a way to recompute. After a few such guesses, it bisects.
  [[nodiscard]] int guess_way(int rank, int& low, int& high, int tried) const {
    constexpr int kGuesses = 5;
    const int guess = std::max(low, recomputations_[rank].way_within(ways_[rank], room_on(rank)));
    if (recomputations_[rank].is_as_good(high, guess)) return low = high;
    return tried < kGuesses ? std::min(guess, high - 1) : (low + high) / 2;
  }

  /// Narrows down for all ranks at once: each level becomes the least that fits, or else its most. It bisects, unless
  /// there is a better `guess`.
  void take_least(std::vector<int>& levels, std::vector<int> high, const Guess& guess = {}) {
    std::vector<int> low(ranks_);
    for (int tried = 0;; ++tried) {
      std::vector<int> next(ranks_);
      for (int rank = 0; rank < ranks_; ++rank) {
        if (room_on(rank) >= 0) {
          high[rank] = std::min(high[rank], levels[rank]);
        } else {
          low[rank] = std::min(levels[rank] + 1, high[rank]);
        }
        next[rank] =
            guess && low[rank] < high[rank] ? guess(rank, low[rank], high[rank], tried) : (low[rank] + high[rank]) / 2;
      }
      if (std::exchange(levels, next) != next) lower();
      if (low == high) return;
    }
  }

  /// The pools get what the rest leaves. Other chunks pad otherwise, so a rank that then overflows gives some back.
  void widen_pools() {
    constexpr int kTries = 4;
    for (int rank = 0; rank < ranks_; ++rank) {
      const PipelineRank& pp_rank = program().pp_ranks[rank];
      const int64_t own = pp_rank.pool(Pool::kWeightBlocks).bytes() + pp_rank.pool(Pool::kGradientBlocks).bytes();
      choices_.state.pool_bytes[rank] = room_on(rank) > 0 && own > 0 ? room_on(rank) + own : 0;
    }
    for (int tried = 1; std::ranges::max(choices_.state.pool_bytes) > 0; ++tried) {
      lower();
      bool has_overflowed = false;
      for (int rank = 0; rank < ranks_; ++rank) {
        int64_t& allowed = choices_.state.pool_bytes[rank];
        if (room_on(rank) >= 0 || allowed == 0) continue;
        const PipelineRank& pp_rank = program().pp_ranks[rank];
        const int64_t taken = pp_rank.pool(Pool::kWeightBlocks).bytes() + pp_rank.pool(Pool::kGradientBlocks).bytes();
        allowed = tried < kTries ? std::max<int64_t>(0, std::min(allowed, taken) + room_on(rank) * tried * tried) : 0;
        has_overflowed = true;
      }
      if (!has_overflowed) return;
      if (std::ranges::max(choices_.state.pool_bytes) == 0) lower();
    }
  }

  const Job::Memory& memory_;
  int64_t limit_;
  Compilation sharded_;
  int ranks_;
  MemoryChoices choices_;
  std::vector<Recomputations> recomputations_;  ///< by pipeline rank, or empty
  std::vector<int> ways_;                       ///< that each of those takes
  std::optional<Compilation> trial_;            ///< of the choices as they are
};

}  // namespace

int64_t held_bytes(const PipelineRank& pp_rank, const Plan& plan) {
  return pp_rank.arena_bytes +
         (plan.target.is_gpu() || plan.offloads_to_files ? 0 : pp_rank.pool(Pool::kStore).bytes());
}

MemoryChoices stated_choices(const ResolvedJob& job) {
  const Job::Memory& memory = job.memory;
  const int offload = memory.offload == OffloadChoice::kAll
                          ? kAllOffloaded
                          : (memory.offload == OffloadChoice::kOptimizer ? kOptimizerOffloaded : 0);
  return {{},
          {job.zero,
           {memory.chunk_search, memory.split_number, memory.allocate_factor, 0, memory.blocks},
           std::vector(job.parallel.pp, offload),
           std::vector<int64_t>(job.parallel.pp)}};
}

Fitted fit_memory(const ResolvedJob& job, const Graph& forward, const Plan& plan, Automatic automatic) {
  return Fitter(job, std::move(Compilation(forward, plan, Passes::kForwardAndBackward).shard())).run(automatic);
}

}  // namespace weft
