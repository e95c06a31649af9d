#pragma once

#include "base/file.hpp"
#include "supervise/hang.hpp"

namespace weft {

/// A folder in the run's where the ranks of one launch say what they are doing. It exists only while some rank stands
/// still. Any call may block for good on a stalled mount; none throws.
class Meeting {
 public:
  Meeting(const Path& run, const std::string& launch, int rank, int ranks);

  void call() const;
  /// Returns false if nobody has called it, or the report cannot be written.
  bool answer(const RankReport& report);
  /// Removes the folder. Ranks that still stand call it again.
  void end() const;
  /// Reads every rank's report. One that has not changed for `patience` seconds, by the `now` of the calls, is left
  /// out. Returns nothing until it has listened for that long.
  std::vector<std::optional<RankReport>> listen(double now, double patience);

  /// Of all the ranks that ask, the first gets true; so does one that cannot tell.
  [[nodiscard]] bool claim_verdict() const;
  [[nodiscard]] bool has_verdict() const;

  /// Removes those of other launches.
  void clear_others() const;

 private:
  struct Heard {
    uint64_t serial = 0;
    double changed = 0;
  };

  [[nodiscard]] bool has_own_report() const;

  Path folder_;
  int rank_, ranks_;
  std::vector<Heard> heard_;  ///< by rank, since the folder was last made
  double listening_since_ = 0;
};

}  // namespace weft
