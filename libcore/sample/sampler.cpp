#include "sample/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <exception>
#include <map>
#include <numeric>

#include "base/error.hpp"
#include "base/random.hpp"
#include "sample/continuation.hpp"

namespace weft {
namespace {

/// Keeps every slot busy: a prompt that ends leaves its slot to the next.
class Sampler {
 public:
  Sampler(std::span<const Prompt> prompts, const SamplingOptions& options, const SamplingListener& listener,
          int threads)
      : prompts_(prompts), options_(options), listener_(listener), threads_(threads) {}

  void run(Continuation& continuation, int64_t slots) {
    for (int slot = 0; slot < slots; ++slot) start_next(slot);
    while (!drafts_.empty()) {
      continuation.compute_logits(transformed(drafts_, [&](const Draft& draft) {
        return Continuation::Text{draft.slot, draft.text, prompts_[draft.row].ids.size()};
      }));
      draw_tokens(continuation);
      for (Draft& draft : std::exchange(drafts_, {})) {
        if (listener_.on_token) listener_.on_token(draft.text.back());
        if (std::ssize(drawn_in(draft)) < options_.tokens && !prompts_[draft.row].stops_at(draft.text.back())) {
          drafts_.push_back(std::move(draft));
          continue;
        }
        report_in_order(draft);
        continuation.forget(draft.slot);
        start_next(draft.slot);
      }
    }
  }

 private:
  struct Draft {
    int64_t row;
    int slot;
    Ids text;  ///< the prompt and what has been drawn
  };

  [[nodiscard]] std::span<const int32_t> drawn_in(const Draft& draft) const {
    return std::span(draft.text).subspan(prompts_[draft.row].ids.size());
  }

  void start_next(int slot) {
    if (started_ == std::ssize(prompts_)) return;
    drafts_.push_back({started_, slot, prompts_[started_].ids});
    ++started_;
  }

  /// In parallel, since sorting a large vocabulary for each text takes longer than a GPU's whole run.
  void draw_tokens(const Continuation& continuation) {
    std::vector<std::exception_ptr> failures(drafts_.size());
#pragma omp parallel for num_threads(threads_) schedule(dynamic) if (drafts_.size() > 1)
    for (size_t place = 0; place < drafts_.size(); ++place) {
      Draft& draft = drafts_[place];
      const double uniform = draw_uniform(options_.seed, (draft.row << 32) + std::ssize(drawn_in(draft)));
      try {
        draft.text.push_back(
            pick_token(continuation.logits(place).first(prompts_[draft.row].choices), options_, uniform));
      } catch (...) {
        failures[place] = std::current_exception();
      }
    }
    for (const std::exception_ptr& failure : failures) {
      if (failure) std::rethrow_exception(failure);
    }
  }

  void report_in_order(const Draft& ended) {
    unreported_[ended.row].assign(drawn_in(ended).begin(), drawn_in(ended).end());
    for (; unreported_.contains(reported_); ++reported_)
      listener_.on_end(reported_, unreported_.extract(reported_).mapped());
  }

  std::span<const Prompt> prompts_;
  const SamplingOptions& options_;
  const SamplingListener& listener_;
  int threads_;
  std::vector<Draft> drafts_;
  std::map<int64_t, Ids> unreported_;  ///< by row: those that ended before an earlier one
  int64_t started_ = 0, reported_ = 0;
};

}  // namespace

int32_t pick_token(std::span<const float> logits, const SamplingOptions& options, double uniform) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    fail("the model gives logits that are not finite; its weights are unusable");
  const auto likeliest = std::ranges::max_element(logits);
  if (options.temperature == 0) return static_cast<int32_t>(likeliest - logits.begin());
  Ids order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const int64_t kept = options.top_k > 0 ? std::min(options.top_k, std::ssize(order)) : std::ssize(order);
  if (kept < std::ssize(order) || options.top_p < 1)
    std::ranges::partial_sort(order, order.begin() + kept, {}, [&](int32_t id) { return std::pair(-logits[id], id); });
  std::vector<double> below(kept);
  double total = 0;
  for (int64_t i = 0; i < kept; ++i)
    below[i] = total += std::exp((logits[order[i]] - *likeliest) / options.temperature);
  total = *std::ranges::lower_bound(below, options.top_p * total);
  return order[std::ranges::upper_bound(below, uniform * total) - below.begin()];
}

void sample(const TrainedModel& model, const SamplingDevice& device, std::span<const Prompt> prompts,
            const SamplingOptions& options, const SamplingListener& listener) {
  if (options.tokens == 0) {
    for (int64_t row = 0; row < std::ssize(prompts); ++row) listener.on_end(row, {});
    return;
  }
  int64_t longest = 0;
  for (const Prompt& prompt : prompts) longest = std::max(longest, std::ssize(prompt.ids));
  SamplingPlan plan = plan_sampling(model, device, std::ssize(prompts), longest, options.tokens, options.batch);
  const int64_t slots = plan.shape.slots;
  Continuation continuation(model, std::move(plan), device.device());
  Sampler(prompts, options, listener, device.target().threads).run(continuation, slots);
}

}  // namespace weft
