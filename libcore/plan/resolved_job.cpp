#include "plan/resolved_job.hpp"

#include <algorithm>

#include "base/file.hpp"
#include "base/text.hpp"
#include "plan/objectives.hpp"
#include "plan/pipelining.hpp"

namespace weft {
namespace {

/// The ranks that are left for pp, dp and tp.
int64_t ranks_beside(const std::vector<MeshAxis>& further, const Job& job, int64_t ranks) {
  const Job::Parallel& parallel = job.parallel;
  const int64_t fewest = parallel.tp * parallel.pp * parallel.dp.value_or(1);
  const int64_t sharers = Mesh(further).ranks();
  if (fewest > kMostRanks / sharers) {
    job.reject("parallel.tp",
               fmt::format("and the other axes make over {} ranks; lower them", with_commas(kMostRanks)));
  }
  if (ranks == kAsFewAsNeeded) return fewest;
  if (sharers > 1 && (parallel.dp ? ranks != fewest * sharers : ranks % (fewest * sharers) != 0)) {
    job.reject("parallel.policy",
               fmt::format("adds {} to the mesh, so with tp {} and pp {} a replica needs {} ranks, but the launch has "
                           "{}; launch {}, or change the policy's axes",
                           to_string(Mesh(further)), parallel.tp, parallel.pp, parallel.tp * parallel.pp * sharers,
                           ranks, parallel.dp ? fewest * sharers : round_up(ranks, fewest * sharers)));
  }
  return ranks / sharers;
}

Mesh resolve_mesh(Job& job, const std::vector<MeshAxis>& further, int64_t launched) {
  const int64_t ranks = ranks_beside(further, job, launched);
  Job::Parallel& parallel = job.parallel;
  const int64_t replica = parallel.tp * parallel.pp;
  if (parallel.dp && *parallel.dp * replica != ranks) {
    const std::string without_dp =
        ranks % replica == 0 ? fmt::format(", or use parallel.dp = {}", ranks / replica) : "";
    job.reject("parallel.dp",
               fmt::format("with tp {} and pp {} needs {}, but {} launched; launch {}{}", parallel.tp, parallel.pp,
                           counted(*parallel.dp * replica, "rank"), ranks == 1 ? "1 was" : with_commas(ranks) + " were",
                           *parallel.dp * replica, without_dp));
  }
  if (ranks % replica != 0) {
    const bool blame_tp = ranks % parallel.tp != 0;
    const int64_t other = blame_tp ? parallel.pp : parallel.tp;
    std::vector<int64_t> launches{round_up(ranks, replica)};
    if (ranks > replica) launches.insert(launches.begin(), ranks / replica * replica);
    job.reject(
        blame_tp ? "parallel.tp" : "parallel.pp",
        fmt::format("{}does not divide {}; use {}, or launch {} ranks",
                    other > 1 ? fmt::format("times {} {} ", blame_tp ? "pp" : "tp", other) : "", counted(ranks, "rank"),
                    alternatives(divisors_of(ranks % other == 0 ? ranks / other : ranks)), alternatives(launches)));
  }
  parallel.dp = ranks / replica;
  return Mesh::for_training(static_cast<int>(*parallel.dp), static_cast<int>(parallel.tp),
                            static_cast<int>(parallel.pp), further);
}

int64_t resolve_seq_len(Job& job, const ModelSpec& model, std::vector<std::string>& notices) {
  constexpr int64_t kLongestDefault = 1024;
  const int64_t seq_len = job.data.seq_len.value_or(std::min(model.context, kLongestDefault));
  job.data.seq_len = seq_len;
  if (seq_len <= model.context) return seq_len;
  if (model.context_is_limit) {
    job.reject("data.seq_len", fmt::format("is longer than the model's {} positions; use at most that", model.context));
  }
  notices.push_back(
      fmt::format("data.seq_len = {} is longer than the config's max_position_embeddings, {}", seq_len, model.context));
  return seq_len;
}

/// Enough tokens for efficient products, but few enough rows to keep a pipeline full, and the fewest filler rows.
int64_t choose_micro_batch(int64_t rows, int64_t most_rows, const ResolvedJob& job) {
  const int64_t wanted_tokens = job.target.is_gpu() ? 32768 : 2048;
  const int64_t stages = job.mesh.size(kPipelineAxis);
  const int64_t for_pipeline = stages == 1 ? rows : rows / (4 * stages);
  const int64_t most = std::max<int64_t>(1, std::min({wanted_tokens / job.seq_len, for_pipeline, most_rows}));
  int64_t best = most;
  for (int64_t size = most; size >= ceil_div(most, 2); --size) {
    if (round_up(rows, size) < round_up(rows, best)) best = size;
  }
  return best;
}

void resolve_memory(ResolvedJob& job, const Resources& resources, std::vector<std::string>& notices) {
  Job::Parallel& parallel = job.parallel;
  const int64_t dp = parallel.dp.value();
  parallel.zero = parallel.zero.value_or(dp > 1 ? 1 : 0);
  parallel.zero_group = parallel.zero_group.value_or(dp);
  if (parallel.zero > 0 && dp % *parallel.zero_group != 0)
    job.reject("parallel.zero_group", fmt::format("does not divide dp {}; use {}", dp, alternatives(divisors_of(dp))));

  job.zero = static_cast<int>(*parallel.zero);
  job.zero_group = job.zero == 0 ? 1 : static_cast<int>(*parallel.zero_group);

  Job::Memory& memory = job.memory;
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
  return asked == Precision::kBF16 || (asked == Precision::kAuto && device == DeviceKind::kCuda) ? DType::kBF16
                                                                                                 : DType::kF32;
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
  if (job.train.epochs > 0)
    notices.push_back(fmt::format("without the data, train.epochs is taken as {}; give --train.steps",
                                  counted(job.train.steps, "step")));
  if (job.train.tokens > 0) job.train.steps = ceil_div(job.train.tokens, job.train.batch * job.seq_len);
  resolve_schedule(job);
  resolve_memory(job, resources, notices);
  if (job.data.mask_token && *job.data.mask_token >= model.vocabulary) {
    job.reject("data.mask_token", fmt::format("is outside the model's vocabulary; use 0 to {}", model.vocabulary - 1));
  }

  job.precision = precision_of(job, resources.device);
  job.train.precision = job.precision == DType::kBF16 ? Precision::kBF16 : Precision::kF32;
  job.train.device = resources.device == DeviceKind::kCuda ? DeviceChoice::kCuda : DeviceChoice::kCpu;
  job.train.threads = job.train.threads.value_or(resources.threads);
  job.target = {static_cast<int>(*job.train.threads), resources.device, job.train.deterministic, job.train.cudnn};

  const int64_t rows = ceil_div(job.train.batch, job.mesh.replicas());
  const int64_t micro_batch =
      std::min(rows, job.train.micro_batch.value_or(written ? ceil_div(rows, written->microbatches)
                                                            : choose_micro_batch(rows, most_rows, job)));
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
