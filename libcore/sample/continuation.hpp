#pragma once

#include <memory>
#include <optional>
#include <span>

#include "runtime/executor.hpp"
#include "sample/caching_device.hpp"
#include "sample/trained_model.hpp"

namespace weft {

/// Gives the logits that follow a text which grows at its end.
class Continuation {
 public:
  /// The text will have at most `longest` tokens.
  Continuation(const TrainedModel& model, int64_t longest, int threads);

  /// Fills as many of the logits as there is room for.
  void next_logits(std::span<const int32_t> text, std::span<float> logits);

 private:
  void run(Executor& executor, std::span<const int32_t> tokens, std::span<float> logits);

  int64_t window_;
  bool is_cached_;
  KeyValueCache cache_;
  int64_t first_cached_ = 0;  ///< in the text
  std::unique_ptr<Device> device_;
  Program for_runs_;
  std::optional<Program> for_one_;
  Arena arena_;  ///< both programs have their weights and tables in the same places
  Executor runs_;
  std::optional<Executor> one_;
};

}  // namespace weft
