#pragma once

#include "base/meter.hpp"
#include "train/metrics.hpp"

namespace weft {

/// What a person watching sees: a progress bar on a terminal, and plain lines in a log.
class Console {
 public:
  /// With a null stream it shows nothing, as on every rank but the first.
  Console(std::FILE* stream, bool is_terminal) : meter_(stream, is_terminal) {}

  void line(const std::string& text) { meter_.line(text); }
  [[nodiscard]] bool has_colour() const { return wants_colour(meter_.is_terminal()); }
  void notice(const std::string& text) { line("note: " + text); }
  /// `tokens_of_image` is 0 for text.
  void progress(const StepMetrics& metrics, int64_t last_step, int64_t tokens_of_image = 0);

 private:
  Meter meter_;
  int64_t steps_seen_ = 0;
  double mean_seconds_ = 0;
  double mean_tokens_ = 0;
};

/// Whether what is written to this descriptor ends up on a terminal, even by way of mpirun.
bool reaches_terminal(int descriptor);

}  // namespace weft
