#pragma once

#include <optional>
#include <span>

#include "runtime/executor.hpp"
#include "sample/sampling_plan.hpp"

namespace weft {

/// Gives the logits that follow several texts, each of which has a slot and grows at its end.
class Continuation : boost::noncopyable {
 public:
  struct Text {
    int slot;
    std::span<const int32_t> tokens;
    size_t prompt = 0;  ///< how many of them an encoder-decoder's encoder reads
  };

  Continuation(const TrainedModel& model, SamplingPlan plan, Device& device);

  /// Frees the slot for another text.
  void forget(int slot) { cached_[slot] = {}; }

  /// Each text must have grown since the last call.
  void compute_logits(std::span<const Text> texts);
  /// Of one of that call's texts, by its place among them. Those past the vocabulary are padding.
  [[nodiscard]] std::span<const float> logits(size_t place) const {
    return std::span(logits_).subspan(place * classes_, classes_);
  }

 private:
  /// The part of a text that its slot holds.
  struct Cached {
    int64_t first = 0, end = 0;
  };
  /// The inputs of one run.
  struct Run {
    Ids tokens, positions, slots, wanted, source;
  };

  void add_whole(const Text& text);
  void add_uncached_end(const Text& text);
  void flush();

  bool is_cached_;
  Task task_;
  SamplingPlan plan_;
  Arena arena_;
  std::vector<std::optional<Executor>> executors_;  ///< by program, from its first run on
  std::vector<Cached> cached_;                      ///< by slot
  size_t classes_;
  Run run_;
  std::vector<float> logits_;
  size_t texts_done_ = 0;
};

}  // namespace weft
