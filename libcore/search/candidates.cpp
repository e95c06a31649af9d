#include "search/candidates.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/threads.hpp"
#include "pipeline/play.hpp"
#include "pipeline/schedule.hpp"
#include "plan/pipelining.hpp"

namespace weft {
namespace {

constexpr int64_t kMostTensorRanks = 64;
constexpr int64_t kMostTokensAtOnce = 1 << 17;

/// The bytes of one trained element.
struct ElementBytes {
  double weight, gradient, optimizer;
};

ElementBytes element_bytes(DType precision, double slots) {
  return precision == DType::kBF16 ? ElementBytes{2, 4, 4 + 4 * slots} : ElementBytes{4, 4, 4 * slots};
}

}  // namespace

CandidateLister::CandidateLister(Job job, const ModelSpec& model, const Cluster& cluster)
    : job_(std::move(job)), model_(model), cluster_(cluster), further_axes_(policy_of(job_).further_axes) {
  if (!is_pinned("memory.recompute")) job_.memory.recompute = Recompute::kAuto;
  if (!is_pinned("memory.offload") && (cluster.has_gpus() || !job_.memory.offload_dir.empty()))
    job_.memory.offload = OffloadChoice::kAuto;
  if (const std::optional<Schedule> written = read_rows_of_schedule(job_); written && !is_pinned("parallel.pp")) {
    job_.parallel.pp = count_of(written->passes);
    job_.places["parallel.pp"] = job_.places.at("parallel.schedule");
  }
}

Job CandidateLister::job_for(const Candidate& candidate) const {
  Job job = job_;
  job.parallel.dp = candidate.dp;
  job.parallel.tp = candidate.tp;
  job.parallel.pp = candidate.pp;
  job.parallel.sequence = candidate.sequence;
  job.parallel.schedule = candidate.schedule;
  job.parallel.virtual_stages = candidate.virtual_stages;
  job.parallel.zero = candidate.zero;
  job.train.micro_batch = candidate.micro_batch;
  if (!candidate.may_offload && !is_pinned("memory.offload")) job.memory.offload = OffloadChoice::kNone;
  return job;
}

Job CandidateLister::leanest_job_for(const Candidate& candidate) const {
  Job job = job_for(candidate);
  if (job.memory.recompute == Recompute::kAuto) job.memory.recompute = Recompute::kFull;
  job.memory.offload = job_.memory.offload == OffloadChoice::kAuto ? OffloadChoice::kAll : job_.memory.offload;
  if (candidate.micro_batch && job.parallel.schedule.file.empty() && !job.parallel.schedule.is(ScheduleKind::kGpipe))
    job.train.batch = std::min(job.train.batch, candidate.dp * *candidate.micro_batch * 2 * candidate.pp);
  return job;
}

std::vector<Candidate> CandidateLister::meshes(int ranks) const {
  const Job::Parallel& asked = job_.parallel;
  const int sharers = Mesh(further_axes_).ranks();
  std::vector<Candidate> all;
  for (const int64_t tp : ranks % sharers == 0 ? divisors_of(ranks / sharers) : std::vector<int64_t>{}) {
    if (is_pinned("parallel.tp") ? tp != asked.tp : tp > kMostTensorRanks && !asked.dp) continue;
    for (const int64_t pp : divisors_of(ranks / sharers / tp)) {
      const int64_t dp = ranks / sharers / tp / pp;
      if ((is_pinned("parallel.pp") ? pp != asked.pp : pp > count_of(model_.layers)) || dp != asked.dp.value_or(dp))
        continue;
      for (const bool sequence : {true, false}) {
        if (is_pinned("parallel.sequence") ? sequence == asked.sequence : !sequence || tp > 1)
          all.push_back({dp, tp, pp, sequence});
      }
    }
  }
  return all;
}

std::vector<Candidate> CandidateLister::schedules(const Candidate& mesh) const {
  const Job::Parallel& asked = job_.parallel;
  const bool has_own_stages = asked.virtual_stages || !asked.schedule.file.empty() ||
                              asked.partition == Partition::kExplicit || asked.partition == Partition::kCustomized;
  // gpipe is 1f1b with more memory.
  using enum ScheduleKind;
  std::vector<ChoiceOrFile<ScheduleKind>> names{{k1F1B}, {kZbH1}, {kInterleaved}, {kZbV}};
  if (is_pinned("parallel.schedule") || mesh.pp == 1) names = {asked.schedule};
  std::vector<Candidate> all;
  for (const auto& name : names) {
    std::vector<std::optional<int64_t>> depths{usual_virtual_stages(name.choice)};
    if (name.is(kInterleaved)) depths = {2, 3, 4, 8};
    if (has_own_stages) depths = {asked.virtual_stages};
    for (const std::optional<int64_t>& depth : depths) {
      if (!has_own_stages && !cuts_inside_layers(asked.partition) &&
          mesh.pp * depth.value() > count_of(model_.layers) && !(is_pinned("parallel.pp") && depth == depths.front()))
        continue;
      all.push_back({mesh.dp, mesh.tp, mesh.pp, mesh.sequence, name, depth});
    }
  }
  return all;
}

std::vector<std::optional<int64_t>> CandidateLister::micro_batches(int64_t rows) const {
  if (job_.train.micro_batch || !job_.parallel.schedule.file.empty()) return {job_.train.micro_batch};
  const int64_t most = std::clamp<int64_t>(kMostTokensAtOnce / job_.data.seq_len.value_or(1024), 1, rows);
  // For each power of two, the nearest size below it that divides the rows, and the size that fills as many
  // microbatches.
  std::set<int64_t> sizes;
  const std::vector<int64_t> divisors = divisors_of(rows);
  for (int64_t power = 1; power < 2 * most; power *= 2) {
    sizes.insert(*std::prev(std::ranges::upper_bound(divisors, power)));
    sizes.insert(ceil_div(rows, ceil_div(rows, power)));
  }
  return {sizes.begin(), sizes.end()};
}

void CandidateLister::make_sketches(const std::vector<Candidate>& meshes, const Resources& resources) {
  std::vector<Candidate> lacking;
  for (const Candidate& mesh : meshes) {
    if (sketches_.try_emplace({mesh.tp, mesh.sequence}).second) lacking.push_back(mesh);
  }
  std::vector<std::exception_ptr> refusals(lacking.size());
  on_a_few_threads(lacking.size(), [&](size_t i) {
    try {
      sketches_.at({lacking[i].tp, lacking[i].sequence}).emplace(job_for(lacking[i]), model_, resources, cluster_);
    } catch (const InputError&) {
      refusals[i] = std::current_exception();
    }
  });
  if (!refusals.empty() && std::ranges::none_of(sketches_, [](const auto& own) { return own.second.has_value(); }))
    std::rethrow_exception(refusals.front());
}

const CandidateLister::ScheduleShape& CandidateLister::shape_of(ScheduleKind schedule, int pp, int virtual_stages,
                                                                int64_t microbatches) {
  // More microbatches only lengthen the steady state.
  const int64_t played = std::min<int64_t>(microbatches, int64_t{2} * pp + microbatches % pp);
  const auto [entry, is_new] = shapes_.try_emplace({schedule, pp, virtual_stages, played});
  if (!is_new || played * pp * virtual_stages > kMostPasses) return entry->second;
  const Schedule passes =
      make_schedule(schedule, usual_placement(schedule, pp, virtual_stages), static_cast<int>(played));
  const std::vector<RankSummary> ranks = summarise(passes);
  entry->second = {static_cast<double>(ranks.front().idle) / (3 * virtual_stages), ranks.front().peak_awaiting};
  // Where the first rank is never idle, the last still starts late.
  entry->second.idle = std::max(entry->second.idle, (pp - 1.0) / (3 * virtual_stages));
  return entry->second;
}

bool CandidateLister::weigh(Candidate& candidate, const Reach& replicas, const CostModel& costs, double limit,
                            double host_share) {
  const Sketch& sketch = sketches_.at({candidate.tp, candidate.sequence}).value();
  const ScheduleKind schedule = candidate.schedule.file.empty() ? candidate.schedule.choice : ScheduleKind::kZbH1;
  const auto pp = static_cast<int>(candidate.pp);
  const auto depth = static_cast<int>(candidate.virtual_stages.value_or(usual_virtual_stages(schedule)));
  const int64_t rows = ceil_div(job_.train.batch, candidate.dp);
  const int64_t micro_batch = std::min(rows, candidate.micro_batch.value_or(1));
  const int64_t microbatches = ceil_div(rows, micro_batch);
  const auto repeats = static_cast<double>(microbatches);
  const ScheduleShape& shape = shape_of(schedule, pp, depth, microbatches);
  const auto [share, is_new] = shares_.try_emplace({&sketch, schedule, pp, depth}, 1.0 / pp);
  if (is_new && !cuts_inside_layers(job_.parallel.partition))
    share->second = sketch.heaviest_share(usual_placement(schedule, pp, depth));

  const ElementBytes bytes = element_bytes(precision_of(job_, cluster_.device), sketch.slots());
  const auto group = static_cast<double>(job_.parallel.zero_group.value_or(candidate.dp));
  const auto shards = [&](int zero) { return candidate.zero >= zero ? group : 1; };
  const double trained = sketch.trained_elements() / pp;
  const double optimizer = trained * bytes.optimizer / shards(1);
  const double state =
      sketch.elements() / pp * bytes.weight / shards(3) + trained * bytes.gradient / shards(2) + optimizer;
  const double rows_alive = shape.alive * static_cast<double>(micro_batch) / pp;
  const double lacking = state + rows_alive * sketch.saved_bytes() - limit;

  const bool must_recompute =
      job_.memory.recompute == Recompute::kFull || job_.memory.recompute == Recompute::kSelective;
  const double freed =
      must_recompute ? sketch.freeable_bytes() : std::clamp(lacking / rows_alive, 0.0, sketch.freeable_bytes());
  const double offloaded = std::max(0.0, lacking - freed * rows_alive - 1);
  const double offloadable = job_.memory.offload == OffloadChoice::kNone
                                 ? 0
                                 : (job_.memory.offload == OffloadChoice::kOptimizer ? optimizer : state);
  // Uneven stages and a user's policy may do better than the sketch.
  const double slack = job_.parallel.policy.file.empty() ? 0.05 * limit : state;
  if (offloaded > std::min(offloadable, host_share) + slack) return false;
  // A layer's activations, at least, are whole at once.
  const double row =
      sketch.saved_bytes() / sketch.layers() + (sketch.saved_bytes() - sketch.freeable_bytes()) * shape.alive / pp;
  const bool defers_weights = candidate.schedule.is(ScheduleKind::kZbH1) || candidate.schedule.is(ScheduleKind::kZbV);
  candidate.need = state + row * static_cast<double>(micro_batch) * (defers_weights ? 2 : 1);

  const double whole = sketch.seconds(micro_batch) + sketch.seconds_to_free(freed) * static_cast<double>(micro_batch);
  const double load = whole * share->second;
  const double passes = repeats * load + shape.idle * whole / pp;
  const double scatter = replicas.seconds(CollectiveKind::kReduceScatter, trained * bytes.gradient);
  const double gather =
      replicas.seconds(CollectiveKind::kAllGather, trained * bytes.weight / static_cast<double>(candidate.dp));
  const double traffic = scatter * (candidate.zero >= 2 ? repeats : 1) +
                         (candidate.zero == 0 ? scatter : gather * (candidate.zero == 3 ? 1.5 * repeats : 1));
  const double beside =
      candidate.zero >= 2 ? passes : load * (1 + (std::min<double>(repeats, pp) - 1) * (depth - 1) / depth);
  const double exposed = traffic - std::min(traffic * cluster_.efficiency.overlap, beside);
  const double update = costs.memory_seconds(update_bytes(sketch.slots()) * trained / shards(1)) +
                        costs.offload_seconds(std::min(offloaded, offloadable));
  // Among equals, ZeRO 1 is the likeliest to keep its promise.
  candidate.estimate = (passes + exposed + update) * (1 + 0.004 * static_cast<double>(std::abs(candidate.zero - 1)));
  candidate.may_offload = offloaded > 0;
  const double pooled = candidate.zero >= 2 || offloaded > 0 ? repeats * sketch.nodes() / 100 : 0;
  const double lowerings = offloaded > 0 ? 18 : (lacking > -0.1 * limit && !must_recompute ? 4 : 1);
  candidate.work = (sketch.nodes() + repeats * pp * depth / 2 + pooled) * (lowerings + 1.5);
  return true;
}

std::vector<Candidate> CandidateLister::list(const Resources& resources) {
  const std::vector<Candidate> all_meshes = meshes(resources.ranks);
  if (all_meshes.empty()) {
    outline_job(job_, model_, resources);
    refuse("no mesh of {} has the job's keys and at most {} stages; launch another number",
           counted(resources.ranks, "rank"), model_.layers.size());
  }
  make_sketches(all_meshes, resources);
  const CostModel costs(cluster_, precision_of(job_, cluster_.device), resources.ranks,
                        static_cast<int>(job_.train.threads.value_or(resources.threads)));
  const auto limit =
      static_cast<double>(job_.memory.limit.bytes.value_or(resources.memory > 0 ? resources.memory : int64_t{1} << 60));
  const double host_share = cluster_.has_gpus() ? static_cast<double>(cluster_.node_memory) /
                                                      static_cast<double>(cluster_.ranks_on_node(resources.ranks))
                                                : 0x1p60;
  std::vector<Candidate> all;
  for (const Candidate& sizes : all_meshes) {
    if (!sketches_.at({sizes.tp, sizes.sequence})) continue;
    const Mesh mesh = Mesh::for_training(static_cast<int>(sizes.dp), static_cast<int>(sizes.tp),
                                         static_cast<int>(sizes.pp), further_axes_);
    const Reach replicas = reach_of({mesh.batch_axes()}, mesh, 0, costs);
    for (Candidate candidate : schedules(sizes)) {
      for (const std::optional<int64_t>& micro_batch : micro_batches(ceil_div(job_.train.batch, sizes.dp))) {
        candidate.micro_batch = micro_batch;
        for (candidate.zero = 0; candidate.zero <= 3; ++candidate.zero) {
          const bool is_allowed =
              job_.parallel.zero ? candidate.zero == job_.parallel.zero : candidate.zero == 0 || sizes.dp > 1;
          if (is_allowed && weigh(candidate, replicas, costs, limit, host_share)) all.push_back(candidate);
        }
      }
    }
  }
  std::ranges::stable_sort(all, {}, &Candidate::estimate);
  return all;
}

}  // namespace weft
