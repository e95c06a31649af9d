#include "pipeline/schedule.hpp"

#include <algorithm>

#include "pipeline/play.hpp"

namespace weft {
namespace {

using enum ActionKind;

/// One rank of a pipeline whose stages go to the ranks in turn.
struct Place {
  int rank, ranks, virtual_stages, microbatches;

  /// The microbatches go in rounds of at least one for each rank, and a round passes through all the rank's stages.
  [[nodiscard]] int rounds() const { return std::max(1, microbatches / ranks); }

  [[nodiscard]] Timeline in_rounds(ActionKind kind, int count) const {
    Timeline passes;
    for (int64_t round = 0; round < count; ++round) {
      const auto start = [&](int64_t index) { return static_cast<int>(ceil_div(index * microbatches, count)); };
      for (int turn = 0; turn < virtual_stages; ++turn) {
        const int stage = rank + ranks * (kind == kForward ? turn : virtual_stages - 1 - turn);
        for (int m = start(round); m < start(round + 1); ++m) passes.push_back({kind, m, stage});
      }
    }
    return passes;
  }
};

/// `ahead` forward passes, and then one of each in turn.
Timeline alternate(const Timeline& forward, const Timeline& backward, int ahead) {
  Timeline passes;
  for (int i = 0; i < count_of(forward) + ahead; ++i) {
    if (i < count_of(forward)) passes.push_back(forward[i]);
    if (i >= ahead) passes.push_back(backward[i - ahead]);
  }
  return passes;
}

Timeline gpipe(const Place& place) {
  return alternate(place.in_rounds(kForward, 1), place.in_rounds(kBackward, 1),
                   place.microbatches * place.virtual_stages);
}

/// 1F1B, which with several stages a rank is Megatron's interleaved schedule.
Timeline one_forward_one_backward(const Place& place) {
  const int later_ranks = place.ranks - place.rank - 1;
  const auto longest_round = static_cast<int>(ceil_div(place.microbatches, place.rounds()));
  const int ahead =
      place.virtual_stages == 1 ? later_ranks : 2 * later_ranks + (place.virtual_stages - 1) * longest_round;
  return alternate(place.in_rounds(kForward, place.rounds()), place.in_rounds(kBackward, place.rounds()), ahead);
}

/// 1F1B, in which rank r lets the weights' gradients fall r passes behind. They fill its wait at the end.
Timeline zero_bubble_h1(const Place& place) {
  Timeline passes;
  Timeline deferred;
  size_t next = 0;
  for (const Action& pass : one_forward_one_backward(place)) {
    passes.push_back(pass);
    if (pass.kind == kForward) continue;
    passes.back().kind = kInputs;
    deferred.push_back({kWeights, pass.microbatch, pass.stage});
    if (count_of(deferred) > place.rank) passes.push_back(deferred[next++]);
  }
  passes.insert(passes.end(), deferred.begin() + static_cast<int64_t>(next), deferred.end());
  return passes;
}

/// Each rank has a stage on the way down and one on the way back, so the first holds both ends of the model.
/// With few microbatches it is the schedule for enough of them, without the passes of the others.
Timeline zero_bubble_v(const Place& place) {
  const int ranks = place.ranks;
  const int rank = place.rank;
  const int enough = std::max(place.microbatches, 2 * ranks - 1);
  const std::array stages{rank, 2 * ranks - 1 - rank};
  std::array<std::array<int, 4>, 2> taken{};
  Timeline passes;
  using Pass = std::pair<int, ActionKind>;
  const auto repeat = [&](int times, std::initializer_list<Pass> pattern) {
    for (int i = 0; i < times; ++i) {
      for (const auto& [way, kind] : pattern) {
        const int m = taken.at(way).at(static_cast<size_t>(kind))++;
        if (m < place.microbatches) passes.push_back({kind, m, stages.at(way)});
      }
    }
  };
  constexpr int kDown = 0;
  constexpr int kBack = 1;
  repeat(2 * (ranks - rank) - 1, {{kDown, kForward}});
  repeat(rank, {{kBack, kForward}, {kDown, kForward}});
  repeat(ranks - rank, {{kBack, kForward}, {kBack, kInputs}, {kBack, kWeights}});
  repeat(
      enough - ranks,
      {{kDown, kForward}, {kDown, kInputs}, {kDown, kWeights}, {kBack, kForward}, {kBack, kInputs}, {kBack, kWeights}});
  repeat(rank, {{kDown, kInputs}, {kBack, kInputs}});
  repeat(ranks - rank, {{kDown, kInputs}, {kDown, kWeights}});
  repeat(rank, {{kBack, kWeights}, {kDown, kWeights}});
  return passes;
}

struct Named {
  const char* name;
  Timeline (*passes_of)(const Place&);
  int virtual_stages;
};

/// In the order of ScheduleKind.
constexpr std::array kSchedules{Named{"1f1b", one_forward_one_backward, 1}, Named{"gpipe", gpipe, 1},
                                Named{"interleaved", one_forward_one_backward, 2}, Named{"zb-h1", zero_bubble_h1, 1},
                                Named{"zb-v", zero_bubble_v, 2}};

const Named& named(ScheduleKind kind) { return kSchedules.at(static_cast<size_t>(kind)); }

/// Any order that is valid with a rank for each stage stays so when stages share ranks.
Schedule merged_onto(const std::vector<int>& rank_of_stage, const Schedule& apart) {
  Schedule schedule{std::vector<Timeline>(std::ranges::max(rank_of_stage) + 1), rank_of_stage, apart.microbatches};
  for (const Played& played : play(apart)) schedule.passes[rank_of_stage[played.pass.stage]].push_back(played.pass);
  return schedule;
}

}  // namespace

Words words_of(ScheduleKind /*any*/) {
  return transformed(kSchedules, [](const Named& schedule) { return std::string(schedule.name); });
}

int usual_virtual_stages(ScheduleKind schedule) { return named(schedule).virtual_stages; }

std::vector<int> usual_placement(ScheduleKind schedule, int ranks, int virtual_stages) {
  std::vector<int> rank_of_stage;
  for (int stage = 0; stage < ranks * virtual_stages; ++stage) {
    const bool comes_back = schedule == ScheduleKind::kZbV && stage / ranks % 2 == 1;
    rank_of_stage.push_back(comes_back ? ranks - 1 - stage % ranks : stage % ranks);
  }
  return rank_of_stage;
}

Schedule make_schedule(ScheduleKind kind, const std::vector<int>& rank_of_stage, int microbatches) {
  const int ranks = std::ranges::max(rank_of_stage) + 1;
  const int stages = count_of(rank_of_stage);
  if (rank_of_stage != usual_placement(kind, ranks, stages / ranks) ||
      (kind == ScheduleKind::kZbV && stages != 2 * ranks)) {
    const ScheduleKind plain = kind == ScheduleKind::kZbV ? ScheduleKind::kZbH1 : kind;
    return merged_onto(rank_of_stage, make_schedule(plain, usual_placement(plain, stages, 1), microbatches));
  }
  Schedule schedule{{}, rank_of_stage, microbatches};
  for (int rank = 0; rank < ranks; ++rank)
    schedule.passes.push_back(named(kind).passes_of({rank, ranks, stages / ranks, microbatches}));
  return schedule;
}

Schedule forward_only(Schedule schedule) {
  for (Timeline& passes : schedule.passes)
    std::erase_if(passes, [](const Action& pass) { return pass.kind != kForward; });
  return schedule;
}

}  // namespace weft
