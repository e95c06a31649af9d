#include "sample/continuation.hpp"

#include "kernels/cpu/cpu_device.hpp"
#include "plan/planner.hpp"
#include "train/batch.hpp"

namespace weft {
namespace {

constexpr int64_t kPromptRun = 64;

Program plan(const TrainedModel& model, int64_t tokens, int64_t window, int threads) {
  return plan_logits(model.spec, {.purpose = Purpose::kSampling, .seq_len = tokens, .positions = window}, {threads});
}

}  // namespace

Continuation::Continuation(const TrainedModel& model, int64_t longest, int threads)
    : window_(std::min(model.window, longest)),
      is_cached_(model.can_cache),
      device_(is_cached_ ? make_caching_cpu(threads, cache_) : make_cpu_device(threads)),
      for_runs_(plan(model, is_cached_ ? std::min(kPromptRun, window_) : window_, window_, threads)),
      for_one_(is_cached_ ? std::optional(plan(model, 1, window_, threads)) : std::nullopt),
      arena_(*device_,
             std::max(for_runs_.pp_ranks.front().arena_bytes, for_one_ ? for_one_->pp_ranks.front().arena_bytes : 0)),
      runs_(for_runs_, 0, arena_, nullptr) {
  cache_.prepared = 0;
  if (for_one_) one_.emplace(*for_one_, 0, arena_, nullptr);
  fill_state({for_runs_, 0, arena_}, kMaster, model.weights);
}

void Continuation::run(Executor& executor, std::span<const int32_t> tokens, std::span<float> logits) {
  fill_batch(executor, objective_named("causal"), 1,
             [&](int64_t /*place*/) { return Row{{tokens.begin(), tokens.end()}, {}}; });
  for (int32_t& position : executor.input(batch::kPositions, 0))
    position = static_cast<int32_t>(std::min(position + cache_.tokens, window_ - 1));
  executor.run({});
  const PipelineRank& pp_rank = executor.program().pp_ranks.front();
  arena_.read({pp_rank.offset_of(pp_rank.logits)}, pp_rank.logits.type.dtype,
              (std::ssize(tokens) - 1) * pp_rank.logits.type.shape.back(), logits);
}

void Continuation::next_logits(std::span<const int32_t> text, std::span<float> logits) {
  if (!is_cached_) return run(runs_, text.last(std::min<size_t>(window_, text.size())), logits);
  if (std::ssize(text) - first_cached_ > window_) {
    // Keys depend on their positions, so a full cache starts again. It leaves a quarter free, so that this is rare.
    first_cached_ = std::ssize(text) - (cache_.tokens == 0 ? window_ : window_ - window_ / 4);
    cache_.tokens = 0;
  }
  for (std::span<const int32_t> unseen = text.subspan(first_cached_ + cache_.tokens); !unseen.empty();) {
    const std::span<const int32_t> tokens = unseen.first(std::min<size_t>(kPromptRun, unseen.size()));
    run(tokens.size() == 1 ? one_.value() : runs_, tokens, logits);
    cache_.tokens += std::ssize(tokens);
    unseen = unseen.subspan(tokens.size());
  }
}

}  // namespace weft
