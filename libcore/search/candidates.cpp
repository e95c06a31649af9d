#include "search/candidates.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/threads.hpp"
#include "pipeline/play.hpp"
#include "pipeline/schedule.hpp"
#include "plan/objectives.hpp"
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
  job.parallel.cp = candidate.cp;
  job.parallel.tp = candidate.tp;
  job.parallel.pp = candidate.pp;
  job.parallel.ep = candidate.ep;
  job.parallel.sequence = candidate.sequence;
  job.parallel.schedule = candidate.schedule;
  job.parallel.virtual_stages = candidate.virtual_stages;
  job.parallel.zero = candidate.zero;
  if (candidate.zero_group < candidate.data_ranks()) job.parallel.zero_group = candidate.zero_group;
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

/// Rows are shared where each rank keeps a long stretch, or where there are too few for every rank to have one.
std::vector<int64_t> CandidateLister::context_sizes(int64_t data_ranks) const {
  constexpr int64_t kLongStretch = 8192, kLeastStretch = 512;
  const int64_t tokens = job_.data.seq_len.value_or(0);
  std::vector<int64_t> all = divisors_of(data_ranks);
  std::erase_if(all, [&](int64_t cp) {
    if (job_.parallel.dp && cp * *job_.parallel.dp != data_ranks) return true;
    if (is_pinned("parallel.cp")) return cp != job_.parallel.cp;
    const bool fills_idle_ranks = data_ranks > job_.train.batch && data_ranks / cp * 2 > job_.train.batch;
    return cp > 1 && (job_.parallel.policy.is(PolicyChoice::kAuto) ||
                      tokens / cp < (fills_idle_ranks ? kLeastStretch : kLongStretch));
  });
  return all;
}

/// All the ranks; and for a dense model, those of one node, and of eight.
std::vector<int64_t> CandidateLister::zero_groups(const Candidate& sizes) const {
  if (job_.parallel.zero_group) return {*job_.parallel.zero_group};
  std::vector<int64_t> all{sizes.data_ranks()};
  for (const int64_t nodes : {1, 8}) {
    const int64_t group = std::gcd(nodes * cluster_.node_ranks / sizes.tp, sizes.data_ranks());
    if (group > 1 && model_.mixture.experts == 0 && std::ranges::count(all, group) == 0) all.push_back(group);
  }
  return all;
}

std::vector<int64_t> CandidateLister::spreads(int64_t data_ranks) const {
  const bool may_spread = model_.mixture.experts > 0 && !job_.parallel.policy.is(PolicyChoice::kAuto);
  std::vector<int64_t> all = divisors_of(may_spread ? std::gcd(data_ranks, model_.mixture.experts) : 1);
  if (is_pinned("parallel.ep")) std::erase_if(all, [&](int64_t ep) { return ep != job_.parallel.ep; });
  return all;
}

CandidateLister::Reaches CandidateLister::reaches_of(const Candidate& sizes, const CostModel& costs) const {
  const Mesh mesh = Mesh::for_training(static_cast<int>(sizes.dp), static_cast<int>(sizes.tp),
                                       static_cast<int>(sizes.pp), further_axes_, static_cast<int>(sizes.cp))
                        .with_experts_over(static_cast<int>(sizes.ep));
  const auto over = [&](const Axes& axes) { return reach_of({axes}, mesh, 0, costs); };
  const auto group = static_cast<int>(std::gcd(sizes.zero_group, sizes.data_ranks()));
  const auto over_part = [&](DataPart part) { return reach_of({{}, {}, part}, mesh, 0, costs); };
  const Reach replicas = over(mesh.zero_axes());
  return {replicas,
          over(mesh.expert_axes()),
          sizes.ep == 1 ? replicas : over(without(mesh.zero_axes(), mesh.expert_axes())),
          over(mesh.context_axes()),
          group == replicas.ranks ? replicas : over_part({group, 1}),
          over_part({replicas.ranks / group, group})};
}

std::vector<Candidate> CandidateLister::meshes(int ranks) const {
  const Job::Parallel& asked = job_.parallel;
  const int sharers = Mesh(further_axes_).ranks();
  std::vector<Candidate> all;
  for (const int64_t tp : ranks % sharers == 0 ? divisors_of(ranks / sharers) : std::vector<int64_t>{}) {
    if (is_pinned("parallel.tp") ? tp != asked.tp : tp > kMostTensorRanks && !asked.dp) continue;
    for (const int64_t pp : divisors_of(ranks / sharers / tp)) {
      if (is_pinned("parallel.pp") ? pp != asked.pp : pp > count_of(model_.layers)) continue;
      const int64_t data_ranks = ranks / sharers / tp / pp;
      for (const int64_t cp : context_sizes(data_ranks)) {
        for (const bool sequence : {true, false}) {
          if (is_pinned("parallel.sequence") ? sequence != asked.sequence : sequence && tp == 1) continue;
          for (const int64_t ep : spreads(data_ranks))
            all.push_back({.dp = data_ranks / cp, .tp = tp, .pp = pp, .sequence = sequence, .ep = ep, .cp = cp});
        }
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
      all.push_back(mesh);
      all.back().schedule = name;
      all.back().virtual_stages = depth;
    }
  }
  return all;
}

std::vector<std::optional<int64_t>> CandidateLister::micro_batches(int64_t rows, int64_t cp) const {
  if (job_.train.micro_batch || !job_.parallel.schedule.file.empty()) return {job_.train.micro_batch};
  const int64_t group = model_.normalises_batches ? norm_group_of(job_) : 1;
  const int64_t tokens = tokens_worth(with_objective(model_, job_), job_.data.seq_len.value_or(1024)) * group;
  rows = ceil_div(rows, group);
  const int64_t most = std::clamp<int64_t>(kMostTokensAtOnce * cp / tokens, 1, rows);
  // For each power of two, the nearest size below it that divides the rows, and the size that fills as many
  // microbatches.
  std::set<int64_t> sizes;
  const std::vector<int64_t> divisors = divisors_of(rows);
  for (int64_t power = 1; power < 2 * most; power *= 2) {
    sizes.insert(*std::prev(std::ranges::upper_bound(divisors, power)) * group);
    sizes.insert(ceil_div(rows, ceil_div(rows, power)) * group);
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

bool CandidateLister::weigh(Candidate& candidate, const Reaches& reaches, const CostModel& costs, double limit,
                            double host_share) {
  const Sketch& sketch = sketches_.at({candidate.tp, candidate.sequence}).value();
  const ScheduleKind schedule = candidate.schedule.file.empty() ? candidate.schedule.choice : ScheduleKind::kZbH1;
  const auto pp = static_cast<int>(candidate.pp);
  const auto depth = static_cast<int>(candidate.virtual_stages.value_or(usual_virtual_stages(schedule)));
  const int64_t rows = ceil_div(job_.train.batch, candidate.dp);
  const int64_t micro_batch = std::min(rows, candidate.micro_batch.value_or(1));
  const int64_t microbatches = ceil_div(rows, micro_batch);
  const auto repeats = static_cast<double>(microbatches);
  const double own_rows = static_cast<double>(micro_batch) / static_cast<double>(candidate.cp);
  const ScheduleShape& shape = shape_of(schedule, pp, depth, microbatches);
  const auto [share, is_new] = shares_.try_emplace({&sketch, schedule, pp, depth}, Sketch::Shares{1.0 / pp, 1.0 / pp});
  if (is_new && !cuts_inside_layers(job_.parallel.partition))
    share->second = sketch.heaviest_shares(usual_placement(schedule, pp, depth));

  const ElementBytes bytes = element_bytes(precision_of(job_, cluster_.device), sketch.slots());
  const int64_t group = candidate.zero_group;
  const double own_experts = share->second.of_experts / static_cast<double>(candidate.ep);
  // A rank's part of what ZeRO shares out from that level on.
  const auto own = [&](const Sketch::Elements& all, int zero) {
    const auto shards = [&](int64_t apart) {
      return candidate.zero >= zero ? static_cast<double>(group) / static_cast<double>(std::gcd(group, apart)) : 1;
    };
    return all.dense / pp / shards(1) + all.of_experts * own_experts / shards(candidate.ep);
  };
  const double optimizer = own(sketch.trained_elements(), 1) * bytes.optimizer;
  // A pool has room for one layer's experts, and for the next chunk's beside them.
  const double pooled_share = 4.0 / 3 / static_cast<double>(candidate.ep * std::max(1, sketch.expert_layers()));
  const double pools =
      pooled_share * ((candidate.zero >= 3 ? sketch.elements().of_experts * bytes.weight : 0) +
                      (candidate.zero >= 2 ? sketch.trained_elements().of_experts * bytes.gradient : 0));
  const double state = (group > candidate.ep ? pools : 0) + own(sketch.elements(), 3) * bytes.weight +
                       own(sketch.trained_elements(), 2) * bytes.gradient + optimizer;
  const Sketch::Spread spread = sketch.spread(reaches.experts, job_.parallel.dispatch, own_rows, costs);
  const double saved = sketch.saved_bytes() + spread.saved_bytes;
  // What waits for a deferred pass of the weights stays, whatever is recomputed. That is about half, or more.
  const bool defers_weights = candidate.schedule.is(ScheduleKind::kZbH1) || candidate.schedule.is(ScheduleKind::kZbV);
  const double recomputable = sketch.freeable_bytes() > 0 ? sketch.freeable_bytes() + spread.saved_bytes : 0;
  const double freeable = defers_weights ? std::min(recomputable, saved / 2) : recomputable;
  const double rows_alive = shape.alive * own_rows / pp;
  const double lacking = state + rows_alive * saved + sketch.round_bytes() * own_rows - limit;

  const bool must_recompute =
      job_.memory.recompute == Recompute::kFull || job_.memory.recompute == Recompute::kSelective;
  const double freed = must_recompute ? freeable : std::clamp(lacking / rows_alive, 0.0, freeable);
  const double offloaded = std::max(0.0, lacking - freed * rows_alive - 1);
  const double offloadable = job_.memory.offload == OffloadChoice::kNone
                                 ? 0
                                 : (job_.memory.offload == OffloadChoice::kOptimizer ? optimizer : state);
  // Uneven stages and a user's policy may do better than the sketch.
  const double slack = job_.parallel.policy.file.empty() ? 0.05 * limit : state;
  if (offloaded > std::min(offloadable, host_share) + slack) return false;
  // A layer's activations, at least, are whole at once.
  const double row = saved / sketch.layers() + (saved - freeable) * shape.alive / pp;
  candidate.need = state + row * own_rows * (defers_weights ? 2 : 1);

  const double whole =
      sketch.seconds(own_rows) + spread.seconds +
      sketch.context_seconds(reaches.context) * static_cast<double>(micro_batch) +
      sketch.seconds_to_free(freed > 0 ? freed * sketch.freeable_bytes() / recomputable : 0) * own_rows;
  const double load = whole * share->second.of_time;
  const double passes = repeats * load + shape.idle * whole / pp;
  const auto of_trained = [&](CollectiveKind kind, double element) {
    const auto over = [&](const Reach& reach, double elements) {
      return elements > 0
                 ? reach.seconds(kind, elements * element / (kind == CollectiveKind::kAllGather ? reach.ranks : 1))
                 : 0;
    };
    return over(candidate.zero > 0 ? reaches.zero_group : reaches.replicas, sketch.trained_elements().dense / pp) +
           over(reaches.replicas_of_experts, sketch.trained_elements().of_experts * own_experts);
  };
  const double scatter = of_trained(CollectiveKind::kReduceScatter, bytes.gradient);
  const double gather = of_trained(CollectiveKind::kAllGather, bytes.weight);
  const double across_groups =
      reaches.zero_groups.seconds(CollectiveKind::kAllReduce, own(sketch.trained_elements(), 1) * bytes.gradient);
  const double traffic = across_groups + scatter * (candidate.zero >= 2 ? repeats : 1) +
                         (candidate.zero == 0 ? scatter : gather * (candidate.zero == 3 ? 1.5 * repeats : 1));
  const double beside =
      candidate.zero >= 2 ? passes : load * (1 + (std::min<double>(repeats, pp) - 1) * (depth - 1) / depth);
  const double hidden = std::min(traffic * cluster_.efficiency.overlap, beside);
  const double exposed = traffic - hidden * (1 - (cluster_.has_gpus() ? cluster_.interference : 0));
  const double update = costs.memory_seconds(update_bytes(sketch.slots()) * own(sketch.trained_elements(), 1)) +
                        costs.offload_seconds(std::min(offloaded, offloadable));
  // Weights and gradients that are offloaded come and go for each microbatch.
  const double fetching =
      repeats * costs.offload_seconds(2 * std::max(0.0, std::min(offloaded, offloadable) - optimizer));
  // Among equals, ZeRO 1 is the likeliest to keep its promise.
  candidate.estimate =
      (std::max(passes, fetching) + exposed + update) * (1 + 0.004 * static_cast<double>(std::abs(candidate.zero - 1)));
  candidate.may_offload = offloaded > 0;
  const double pooled = candidate.zero >= 2 || offloaded > 0 ? repeats * sketch.nodes() / 100 : 0;
  const double lowerings = offloaded > 0 ? 18 : (lacking > -0.1 * limit && !must_recompute ? 4 : 1);
  candidate.work = (sketch.nodes() + repeats * pp * depth / 2 + pooled) * (lowerings + 1.5);
  return true;
}

void CandidateLister::add_layouts(const Candidate& sizes, const CostModel& costs, const Resources& resources,
                                  std::vector<Candidate>& all) {
  const auto limit = static_cast<double>(limit_on(resources));
  const double host_share = cluster_.has_gpus() ? static_cast<double>(cluster_.node_memory) /
                                                      static_cast<double>(cluster_.ranks_on_node(resources.ranks))
                                                : 0x1p60;
  // Smaller groups save traffic only where that comes with every microbatch.
  const int64_t least_zero = sizes.zero_group < sizes.data_ranks() && !job_.parallel.zero_group ? 2 : 0;
  const Reaches reaches = reaches_of(sizes, costs);
  for (Candidate candidate : schedules(sizes)) {
    for (const std::optional<int64_t>& micro_batch : micro_batches(ceil_div(job_.train.batch, sizes.dp), sizes.cp)) {
      candidate.micro_batch = micro_batch;
      for (candidate.zero = least_zero; candidate.zero <= 3; ++candidate.zero) {
        const bool is_allowed =
            job_.parallel.zero ? candidate.zero == job_.parallel.zero : candidate.zero == 0 || sizes.data_ranks() > 1;
        if (is_allowed && weigh(candidate, reaches, costs, limit, host_share)) all.push_back(candidate);
      }
    }
  }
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
  std::vector<Candidate> all;
  for (Candidate sizes : all_meshes) {
    const std::optional<Sketch>& sketch = sketches_.at({sizes.tp, sizes.sequence});
    if (!sketch || (sizes.cp > 1 && !sketch->can_share_rows() && !is_pinned("parallel.cp"))) continue;
    for (const int64_t group : zero_groups(sizes)) {
      sizes.zero_group = group;
      add_layouts(sizes, costs, resources, all);
    }
  }
  std::ranges::stable_sort(all, {}, &Candidate::estimate);
  return all;
}

}  // namespace weft
