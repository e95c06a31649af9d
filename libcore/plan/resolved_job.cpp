#include "plan/resolved_job.hpp"

#include <algorithm>
#include <numeric>

#include "base/file.hpp"
#include "base/text.hpp"
#include "plan/adapter.hpp"
#include "plan/mixture.hpp"
#include "plan/objectives.hpp"
#include "plan/pipelining.hpp"

namespace weft {
namespace {

/// Such as "tp 2 and pp 4", without the axis that is `left_out`.
std::string sizes_text(const Job::Parallel& parallel, std::string_view left_out = {}) {
  std::vector<std::string> sizes;
  for (const auto& [name, size] :
       {std::pair{kContextAxis, parallel.cp}, {kTensorAxis, parallel.tp}, {kPipelineAxis, parallel.pp}}) {
    const bool is_named = (left_out.empty() && name != kContextAxis) || (size > 1 && name != left_out);
    if (is_named) sizes.push_back(fmt::format("{} {}", name, size));
  }
  return join(sizes, " and ");
}

/// The ranks that are left for pp, dp, cp and tp.
int64_t ranks_beside(const std::vector<MeshAxis>& further, const Job& job, int64_t ranks) {
  const Job::Parallel& parallel = job.parallel;
  const int64_t replica = parallel.cp * parallel.tp * parallel.pp;
  const int64_t dp = parallel.dp.value_or(parallel.ep / std::gcd(parallel.ep, parallel.cp));
  const int64_t sharers = Mesh(further).ranks();
  if (replica > kMostRanks / sharers / dp) {
    job.reject("parallel.tp",
               fmt::format("and the other axes make over {} ranks; lower them", with_commas(kMostRanks)));
  }
  const int64_t fewest = replica * dp;
  if (ranks == kAsFewAsNeeded) return fewest;
  if (sharers > 1 && (parallel.dp ? ranks != fewest * sharers : ranks % (replica * sharers) != 0)) {
    job.reject("parallel.policy",
               fmt::format("adds {} to the mesh, so with {} a replica needs {} ranks, but the launch has "
                           "{}; launch {}, or change the policy's axes",
                           to_string(Mesh(further)), sizes_text(parallel), replica * sharers, ranks,
                           parallel.dp ? fewest * sharers : round_up(ranks, fewest * sharers)));
  }
  return ranks / sharers;
}

Mesh resolve_mesh(Job& job, const std::vector<MeshAxis>& further, int64_t launched) {
  const int64_t ranks = ranks_beside(further, job, launched);
  Job::Parallel& parallel = job.parallel;
  const int64_t replica = parallel.cp * parallel.tp * parallel.pp;
  if (parallel.dp && *parallel.dp * replica != ranks) {
    const std::string without_dp =
        ranks % replica == 0 ? fmt::format(", or use parallel.dp = {}", ranks / replica) : "";
    job.reject("parallel.dp",
               fmt::format("with {} needs {}, but {} launched; launch {}{}", sizes_text(parallel),
                           counted(*parallel.dp * replica, "rank"), ranks == 1 ? "1 was" : with_commas(ranks) + " were",
                           *parallel.dp * replica, without_dp));
  }
  if (ranks % replica != 0) {
    const auto [blamed, size] = ranks % parallel.tp != 0                   ? std::pair{kTensorAxis, parallel.tp}
                                : ranks % (parallel.tp * parallel.pp) != 0 ? std::pair{kPipelineAxis, parallel.pp}
                                                                           : std::pair{kContextAxis, parallel.cp};
    const int64_t other = replica / size;
    std::vector<int64_t> launches{round_up(ranks, replica)};
    if (ranks > replica) launches.insert(launches.begin(), ranks / replica * replica);
    job.reject(
        fmt::format("parallel.{}", blamed),
        fmt::format("{}does not divide {}; use {}, or launch {} ranks",
                    other > 1 ? fmt::format("times {} ", sizes_text(parallel, blamed)) : "", counted(ranks, "rank"),
                    alternatives(divisors_of(ranks % other == 0 ? ranks / other : ranks)), alternatives(launches)));
  }
  parallel.dp = ranks / replica;
  return Mesh::for_training(static_cast<int>(*parallel.dp), static_cast<int>(parallel.tp),
                            static_cast<int>(parallel.pp), further, static_cast<int>(parallel.cp));
}

int64_t resolve_seq_len(Job& job, const ModelSpec& model, std::vector<std::string>& notices) {
  constexpr int64_t kLongestDefault = 1024;
  const int64_t seq_len = job.data.seq_len.value_or(std::min(model.context, kLongestDefault));
  job.data.seq_len = seq_len;
  if (model.task.reads_images()) {
    if (seq_len != model.context && job.sets("data.seq_len"))
      job.reject("data.seq_len", "is not for images, whose size is in preprocessor_config.json; remove it");
    return *(job.data.seq_len = model.context);
  }
  if (seq_len <= model.context || (model.task.facts().has_source && !model.context_is_limit)) return seq_len;
  if (model.context_is_limit) {
    job.reject("data.seq_len", fmt::format("is longer than the model's {} positions; use at most that", model.context));
  }
  notices.push_back(
      fmt::format("data.seq_len = {} is longer than the config's max_position_embeddings, {}", seq_len, model.context));
  return seq_len;
}

/// That make products efficient. With an adapter, activations are most of the memory, so a few cores take no more than
/// they need. An expert gets only its share of the tokens.
int64_t wanted_tokens(const ResolvedJob& job, const Mixture& mixture) {
  constexpr int64_t kOnCpus = 2048;
  if (job.target.is_gpu()) return 32768;
  constexpr int64_t kForEachExpert = 512;
  if (mixture.experts > 0 && job.lora.rank == 0)
    return std::clamp(kForEachExpert * mixture.experts / (mixture.picks * job.parallel.ep), kOnCpus, 4 * kOnCpus);
  const int64_t for_each_thread = job.precision == DType::kBF16 ? 512 : 256;
  return job.lora.rank > 0 ? std::min(kOnCpus, for_each_thread * std::max(2, job.target.threads)) : kOnCpus;
}

/// Enough tokens for efficient products, but few enough rows to keep a pipeline full, and the fewest filler rows. It
/// counts in groups of model.norm_group.
int64_t choose_micro_batch(int64_t rows, int64_t most_rows, const ResolvedJob& job, const ModelSpec& model) {
  const int64_t row_tokens = tokens_worth(model, job.row_tokens) * job.norm_group;
  const int64_t stages = job.mesh.size(kPipelineAxis);
  const int64_t for_pipeline = stages == 1 ? rows : rows / (4 * stages);
  const int64_t most = std::max<int64_t>(
      1, std::min({wanted_tokens(job, model.mixture) * job.parallel.cp / row_tokens, for_pipeline, most_rows}));
  int64_t best = most;
  for (int64_t size = most; size >= ceil_div(most, 2); --size) {
    if (round_up(rows, size) < round_up(rows, best)) best = size;
  }
  return best;
}

void resolve_memory(ResolvedJob& job, const Resources& resources, std::vector<std::string>& notices) {
  Job::Parallel& parallel = job.parallel;
  const int64_t dp = parallel.data_ranks();
  parallel.zero = parallel.zero.value_or(dp > 1 ? 1 : 0);
  parallel.zero_group = parallel.zero_group.value_or(dp);
  if (parallel.zero > 0 && dp % *parallel.zero_group != 0)
    job.reject("parallel.zero_group",
               fmt::format("does not divide {}; use {}", data_ranks_text(parallel), alternatives(divisors_of(dp))));

  job.zero = static_cast<int>(*parallel.zero);
  job.zero_group = job.zero == 0 ? 1 : static_cast<int>(*parallel.zero_group);

  Job::Memory& memory = job.memory;
  if ((job.lora.rank > 0 || job.compares_pairs()) && !job.sets("memory.recompute")) memory.recompute = Recompute::kAuto;
  if (!memory.limit.bytes && resources.memory > 0) memory.limit.bytes = resources.memory;
  job.memory_limit = memory.limit.bytes.value_or(INT64_MAX);
  const bool has_folder = !memory.offload_dir.empty();
  if (has_folder && memory.offload == OffloadChoice::kNone) {
    notices.emplace_back("memory.offload_dir is unused, since memory.offload is none");
  } else if (has_folder && resources.device == DeviceKind::kCuda) {
    job.reject("memory.offload_dir", "is for CPUs, and a GPU offloads to host memory; remove it");
  } else if (!has_folder && memory.offload != OffloadChoice::kNone && resources.device == DeviceKind::kCpu) {
    notices.emplace_back("on CPUs, offloading to host memory saves nothing; set memory.offload_dir to a local disk");
  }
}

}  // namespace

DType precision_of(const Job& job, DeviceKind device) {
  const Precision asked = job.train.precision;
  return asked == Precision::kF32 || (asked == Precision::kAuto && device == DeviceKind::kCpu) ? DType::kF32
                                                                                               : DType::kBF16;
}

Policy policy_of(const Job& job) {
  const Path& file = job.parallel.policy.file;
  Policy policy = file.empty() ? parse_policy(job.parallel.solved_policy, "the solved policy")
                               : parse_policy(read_text_file(file, "parallel.policy", kMostPolicyBytes), file);
  if (job.parallel.sequence && policy.sequence.text.empty()) policy.sequence.text = kTensorAxis;
  return policy;
}

ResolvedJob resolve_job(const Job& asked, const ModelSpec& model, const Resources& resources, int64_t most_rows,
                        std::vector<std::string>& notices) {
  check_objective(asked, model);
  ResolvedJob job{asked, policy_of(asked), read_schedule_file(asked)};
  const std::optional<Schedule>& written = job.written_schedule;
  job.mesh = resolve_mesh(job, job.policy.further_axes, resources.ranks);
  job.seq_len = resolve_seq_len(job, model, notices);
  check_keys_suit_model(job, model);
  if (model.task.facts().has_source) job.data.target_len = job.target_len = job.data.target_len.value_or(job.seq_len);
  job.row_tokens = job.seq_len * (job.compares_pairs() ? 2 : 1) + job.target_len;
  if (model.normalises_batches) job.model.norm_group = job.norm_group = norm_group_of(job);
  if (job.parallel.cp > 1 && job.parallel.policy.is(PolicyChoice::kAuto))
    job.reject("parallel.policy", "cannot be solved with parallel.cp; use default, or a policy file");
  if (!job.parallel.overlap && job.parallel.overlap_pieces > 1)
    job.reject("parallel.overlap_pieces", "is for parallel.overlap, which is off; remove one of them");
  resolve_adapter(job, model);
  resolve_mixture(job, model);
  if (job.train.epochs > 0)
    notices.emplace_back(
        "the run's length is unknown, since train.epochs needs the data; give data.train or train.steps");
  if (job.train.tokens > 0) job.train.steps = ceil_div(job.train.tokens, job.train.batch * job.row_tokens);
  resolve_schedule(job);
  resolve_memory(job, resources, notices);
  if (job.data.mask_token && *job.data.mask_token >= model.vocabulary) {
    job.reject("data.mask_token", fmt::format("is outside the model's vocabulary; use 0 to {}", model.vocabulary - 1));
  }

  job.precision = precision_of(job, resources.device);
  if (job.train.precision == Precision::kAuto)
    job.train.precision = job.precision == DType::kBF16 ? Precision::kBF16 : Precision::kF32;
  if (job.train.precision == Precision::kFP8 && resources.device == DeviceKind::kCuda &&
      resources.capability < kHopper) {
    job.reject(
        "train.precision",
        fmt::format("needs a GPU of compute capability 9.0 or more, such as an H100, and this one has {:.1f}; use bf16",
                    resources.capability));
  }
  job.train.device = resources.device == DeviceKind::kCuda ? DeviceChoice::kCuda : DeviceChoice::kCpu;
  job.train.threads = job.train.threads.value_or(resources.threads);
  job.target = {static_cast<int>(*job.train.threads), resources.device, job.train.deterministic, job.train.cudnn};

  // No layout parts a group of batch normalisation, so rows are dealt in those.
  const int64_t groups = ceil_div(job.train.batch / job.norm_group, job.mesh.replicas());
  const int64_t rows = groups * job.norm_group;
  const int64_t chosen = written ? ceil_div(groups, written->microbatches)
                                 : choose_micro_batch(groups, most_rows / job.norm_group, job, model);
  const int64_t micro_batch = std::min(rows, job.train.micro_batch.value_or(chosen * job.norm_group));
  if (micro_batch % job.norm_group != 0)
    job.reject("train.micro_batch",
               fmt::format("would part the groups of model.norm_group = {}; use a multiple of that", job.norm_group));
  if (job.train.batch / job.norm_group < job.mesh.replicas() && job.norm_group > 1)
    notices.push_back(fmt::format(
        "a step has only {} of {} for {} replicas, so some are idle; raise train.batch, or lower "
        "model.norm_group",
        counted(job.train.batch / job.norm_group, "group"), counted(job.norm_group, "row"), job.mesh.replicas()));
  if (written && ceil_div(rows, micro_batch) != written->microbatches) {
    job.reject("parallel.schedule",
               fmt::format("is for {}, but a replica's {} make {} of {}; change train.batch or train.micro_batch",
                           counted(written->microbatches, "microbatch"), counted(rows, "row"),
                           ceil_div(rows, micro_batch), micro_batch));
  }
  if (ceil_div(rows, micro_batch) > kMostMicrobatches) {
    job.reject("train.batch", fmt::format("makes over {} microbatches of {} on each replica; lower it, or raise "
                                          "train.micro_batch",
                                          with_commas(kMostMicrobatches), counted(micro_batch, "row")));
  }
  job.train.micro_batch = micro_batch;
  job.micro_batch = static_cast<int>(micro_batch);
  job.microbatches = static_cast<int>(ceil_div(rows, micro_batch));
  return job;
}

}  // namespace weft
