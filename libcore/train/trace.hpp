#pragma once

#include <chrono>

#include "base/outputs.hpp"
#include "runtime/profile.hpp"
#include "transport/world.hpp"

namespace weft {

/// Real steps on all ranks, in the JSON that Perfetto and chrome://tracing open: a process for each rank, with its
/// passes and waits, and under each pass its ops.
class Trace {
 public:
  static constexpr int64_t kSteps = 3;
  static constexpr int kMostRanksWithOps = 64;

  static void check_file(const Path& file, OutputGuard& guard);

  /// All ranks make one together.
  Trace(const World& world, const Mesh& mesh, Path file);

  void add_step(int64_t step, std::chrono::system_clock::time_point start, std::span<const TimedWork> work);
  [[nodiscard]] int64_t steps() const { return steps_; }

  /// All ranks call it together. It returns why it could not, since that is no reason to lose the run.
  [[nodiscard]] std::string write() const;

 private:
  void add_event(std::string_view name, std::string_view category, double start, double end);

  const World& world_;
  Path file_;
  std::chrono::system_clock::time_point origin_;
  std::string events_;
  int64_t steps_ = 0;
};

}  // namespace weft
