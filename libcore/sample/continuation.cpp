#include "sample/continuation.hpp"

namespace weft {

namespace {

int64_t tokens_of(const Program& program) {
  const auto& inputs = program.pp_ranks.front().inputs;
  return std::ranges::find(inputs, batch::kTokens, &std::pair<BatchInput, Operand>::first)->second.type.elements();
}

}  // namespace

Continuation::Continuation(const TrainedModel& model, SamplingPlan plan, Device& device)
    : is_cached_(model.can_cache),
      task_(model.spec.task),
      plan_(std::move(plan)),
      arena_(device, plan_.arena_bytes()),
      executors_(plan_.programs.size()),
      cached_(plan_.shape.slots),
      classes_(plan_.programs.front().pp_ranks.front().logits.type.shape.back()),
      logits_(plan_.shape.slots * classes_) {
  fill_state({plan_.programs.front(), 0, arena_}, kMaster, model.weights);
}

void Continuation::compute_logits(std::span<const Text> texts) {
  texts_done_ = 0;
  for (const Text& text : texts) {
    is_cached_ ? add_uncached_end(text) : add_whole(text);
    run_.wanted.push_back(count_of(run_.tokens) - 1);
  }
  flush();
}

/// Without a cache there is one slot, so the run is this text's alone.
void Continuation::add_whole(const Text& text) {
  Ids tokens(text.tokens.begin(), text.tokens.end());
  if (task_.facts().has_source) {
    run_.source.assign(tokens.begin(), tokens.begin() + static_cast<int64_t>(text.prompt));
    tokens.erase(tokens.begin(), tokens.begin() + std::ssize(run_.source) - 1);
    tokens.front() = task_.start_token;
  }
  for (const int32_t token : std::span(tokens).last(std::min<size_t>(plan_.shape.window, tokens.size()))) {
    run_.positions.push_back(count_of(run_.tokens));
    run_.tokens.push_back(token);
  }
}

void Continuation::add_uncached_end(const Text& text) {
  Cached& cached = cached_[text.slot];
  const int64_t window = plan_.shape.window;
  if (std::ssize(text.tokens) - cached.first > window) {
    // Keys depend on their positions, so a full cache starts again. It leaves a quarter free, so that this is rare.
    cached.first = std::ssize(text.tokens) - (cached.end == 0 ? window : window - window / 4);
    cached.end = cached.first;
  }
  for (; cached.end < std::ssize(text.tokens); ++cached.end) {
    if (count_of(run_.tokens) == plan_.programs.front().micro_batch) flush();
    run_.tokens.push_back(text.tokens[cached.end]);
    run_.positions.push_back(static_cast<int32_t>(cached.end - cached.first));
    run_.slots.push_back(text.slot);
  }
}

/// Runs the shortest program that has room for the tokens so far.
void Continuation::flush() {
  size_t index = plan_.programs.size() - 1;
  while (index > 0 && tokens_of(plan_.programs[index]) < count_of(run_.tokens)) --index;
  std::optional<Executor>& executor = executors_[index];
  if (!executor) executor.emplace(plan_.programs[index], 0, arena_, nullptr);
  const auto put = [&](const BatchInput& input, const Ids& values, int32_t padding) {
    const std::span<int32_t> all = executor->input(input, 0);
    if (!all.empty()) std::fill(std::ranges::copy(values, all.begin()).out, all.end(), padding);
  };
  put(batch::kTokens, run_.tokens, 0);
  put(batch::kPositions, transformed(run_.positions, [&](int32_t own) { return own + task_.first_position; }), 0);
  put(batch::kCachePlaces, run_.positions, 0);
  put(batch::kSegments, Ids(run_.tokens.size(), 1), 0);
  put(batch::kSource, run_.source, 0);
  put(batch::kSourceSegments, Ids(run_.source.size(), 1), 0);
  put(batch::kCacheSlots, run_.slots, kNone);
  put(batch::kWanted, run_.wanted, 0);
  executor->run({});
  const PipelineRank& pp_rank = plan_.programs[index].pp_ranks.front();
  arena_.read({pp_rank.offset_of(pp_rank.logits)}, pp_rank.logits.type.dtype, 0,
              std::span(logits_).subspan(texts_done_ * classes_, run_.wanted.size() * classes_));
  texts_done_ += run_.wanted.size();
  run_ = {};
}

}  // namespace weft
