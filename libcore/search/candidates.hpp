// The layouts that a search chooses among.
#pragma once

#include <array>

#include "search/sketch.hpp"

namespace weft {

/// The keys that a search sets, unless the user has.
inline constexpr std::array kSearchedKeys{
    "parallel.dp",       "parallel.cp",       "parallel.tp",         "parallel.pp",
    "parallel.ep",       "parallel.sequence", "parallel.schedule",   "parallel.virtual_stages",
    "train.micro_batch", "parallel.zero",     "parallel.zero_group", "memory.recompute",
    "memory.offload"};

struct Candidate {
  int64_t dp = 1, tp = 1, pp = 1;
  bool sequence = false;
  ChoiceOrFile<ScheduleKind> schedule = {};
  std::optional<int64_t> virtual_stages = std::nullopt;
  std::optional<int64_t> micro_batch = std::nullopt;
  int64_t ep = 1;
  int64_t cp = 1;
  int64_t zero = 0;
  int64_t zero_group = 1;
  bool may_offload = false;  ///< where the user has left that open

  double estimate = 0;  ///< its step's seconds, if all goes well
  double need = 0;      ///< the bytes of a rank that saves all that it may
  double work = 0;      ///< of compiling and simulating it, in nodes of a graph

  [[nodiscard]] int64_t data_ranks() const { return dp * cp; }
};

/// Lists layouts for any number of ranks, and keeps what they have in common.
class CandidateLister {
 public:
  CandidateLister(Job job, const ModelSpec& model, const Cluster& cluster);

  /// Those that keep the user's keys and may fit, by their estimates. Refuses keys that leave no mesh.
  std::vector<Candidate> list(const Resources& resources);
  /// The job in that layout. Recomputation and offload that the user left open are `auto`.
  [[nodiscard]] Job job_for(const Candidate& candidate) const;
  /// The same with all the savings that `auto` may reach, and no more microbatches than its memory depends on.
  [[nodiscard]] Job leanest_job_for(const Candidate& candidate) const;
  [[nodiscard]] int64_t limit_on(const Resources& resources) const {
    return job_.memory.limit.bytes.value_or(resources.memory > 0 ? resources.memory : int64_t{1} << 60);
  }
  [[nodiscard]] bool is_pinned(const std::string& key) const { return job_.places.contains(key); }

 private:
  /// A schedule under ideal times, in units of a rank's work on one microbatch.
  struct ScheduleShape {
    double idle = 0;
    double alive = 1;
  };

  [[nodiscard]] std::vector<Candidate> meshes(int ranks) const;
  [[nodiscard]] std::vector<Candidate> schedules(const Candidate& mesh) const;
  [[nodiscard]] std::vector<std::optional<int64_t>> micro_batches(int64_t rows, int64_t cp) const;
  void make_sketches(const std::vector<Candidate>& meshes, const Resources& resources);
  const ScheduleShape& shape_of(ScheduleKind schedule, int pp, int virtual_stages, int64_t microbatches);
  /// The groups of ranks that a layout's traffic goes over.
  struct Reaches {
    Reach replicas, experts, replicas_of_experts, context;
    Reach zero_group, zero_groups;  ///< the ranks of one, and those with the same place in each
  };
  [[nodiscard]] std::vector<int64_t> context_sizes(int64_t data_ranks) const;
  [[nodiscard]] std::vector<int64_t> spreads(int64_t data_ranks) const;
  [[nodiscard]] std::vector<int64_t> zero_groups(const Candidate& sizes) const;
  [[nodiscard]] Reaches reaches_of(const Candidate& sizes, const CostModel& costs) const;
  /// Adds those of one mesh and size of ZeRO's groups that may fit.
  void add_layouts(const Candidate& sizes, const CostModel& costs, const Resources& resources,
                   std::vector<Candidate>& all);
  /// Fills in the estimate and the work. Returns false if it cannot fit.
  bool weigh(Candidate& candidate, const Reaches& reaches, const CostModel& costs, double limit, double host_share);

  Job job_;
  const ModelSpec& model_;
  const Cluster& cluster_;
  std::vector<MeshAxis> further_axes_;
  std::map<std::pair<int64_t, bool>, std::optional<Sketch>> sketches_;  ///< none where the policy refuses that tp
  std::map<std::tuple<ScheduleKind, int, int, int64_t>, ScheduleShape> shapes_;
  std::map<std::tuple<const Sketch*, ScheduleKind, int, int>, Sketch::Shares> shares_;
};

}  // namespace weft
