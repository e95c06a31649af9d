#include "plan/planned_job.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "graph/ops/experts.hpp"
#include "hf/stacks.hpp"
#include "memory/file_shares.hpp"
#include "plan/fitting.hpp"

namespace weft {

bool PlannedJob::recomputes() const { return std::ranges::count(plan.recomputed, true) > 0; }

bool PlannedJob::offloads() const {
  return std::ranges::any_of(training.pp_ranks,
                             [](const PipelineRank& pp_rank) { return pp_rank.pool(Pool::kStore).bytes() > 0; });
}

int64_t PlannedJob::parameter_count() const {
  int64_t count = 0;
  for (const Storage& tensor : model_tensors(forward)) count += product_of(tensor.shape);
  return count;
}

int64_t PlannedJob::active_parameter_count() const {
  std::map<std::string, int64_t> idle;  // by tensor
  for (const Node& node : forward.nodes) {
    for (int i = 0; i < 3 && node.op->name() == Experts::kName; ++i) {
      const Parameter& stack = forward.parameters[forward.values[node.inputs[Experts::kFirstMatrix + i]].index];
      const Shape shape = stack.shape();
      idle[stack.storage.name] = (shape[0] - forward.values[node.inputs[1]].type.shape[2]) * shape[1] * shape[2];
    }
  }
  int64_t count = parameter_count();
  for (const auto& [name, own] : idle) count -= own;
  return count;
}

std::string PlannedJob::parameters_text() const {
  return with_commas(parameter_count()) + " parameters" +
         (model.mixture.experts > 0 ? fmt::format(" ({} active)", with_commas(active_parameter_count())) : "");
}

std::string PlannedJob::rows_text() const {
  const ImageShape& image = model.task.image;
  if (model.task.reads_images())
    return fmt::format("{} of {} by {}{}", counted(job.train.batch, "image"), image.height, image.width,
                       model.normalises_batches ? fmt::format(", in groups of {}", job.norm_group) : "");
  return fmt::format("{} of {}{} tokens", counted(job.train.batch, "row"), with_commas(job.seq_len),
                     job.target_len > 0 ? " and " + with_commas(job.target_len) : "");
}

int64_t PlannedJob::stored_count() const {
  int64_t count = 0;
  for (const Storage& tensor : tensors) count += tensor.slots.empty() ? 0 : product_of(tensor.shape);
  return count;
}

int64_t PlannedJob::saved_elements() const {
  int64_t count = 0;
  for (const Storage& tensor : tensors) count += product_of(tensor.shape) * (1 + std::ssize(tensor.slots));
  return count;
}

int64_t PlannedJob::arena_bytes(int pp_rank) const {
  return std::max({training.pp_ranks.at(pp_rank).arena_bytes,
                   evaluation ? evaluation->pp_ranks.at(pp_rank).arena_bytes : 0,
                   scoring ? scoring->pp_ranks.at(pp_rank).arena_bytes : 0});
}

int64_t PlannedJob::snapshot_bytes() const {
  return takes_snapshots ? size_of(DType::kF32) * FileShares(saved_elements(), plan.mesh.ranks()).largest() : 0;
}

int64_t PlannedJob::held_bytes(int pp_rank) const {
  const PipelineRank& own = training.pp_ranks.at(pp_rank);
  return weft::held_bytes(own, plan) - own.arena_bytes + arena_bytes(pp_rank) +
         (plan.target.is_gpu() ? 0 : snapshot_bytes());
}

int64_t PlannedJob::peak_bytes() const {
  int64_t most = 0;
  for (int pp_rank = 0; pp_rank < count_of(training.pp_ranks); ++pp_rank) most = std::max(most, held_bytes(pp_rank));
  return most;
}

}  // namespace weft
