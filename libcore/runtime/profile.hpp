#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "program/program.hpp"

namespace weft {

/// A stretch of the compute stream's time. A step's follow one another without gaps.
struct TimedWork {
  const Action* action;
  const Instruction* instruction;  ///< null for a wait, a hand-over or the traffic in chunks
  double share = 1;                ///< of its tokens, that were not left out as padding
  double seconds = 0;

  /// The op's or the collective's.
  [[nodiscard]] std::string_view name() const;
};

/// What one kind of instruction took, summed over its runs.
struct OpTime {
  std::string name;
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;  ///< only of ops whose arithmetic outweighs their traffic
  double bytes = 0;  ///< read and written
};

/// A rank's time by op.
class Profile {
 public:
  void add_step(std::span<const TimedWork> work);

  /// The means for a step, the slowest op first.
  [[nodiscard]] std::vector<OpTime> per_step() const;
  [[nodiscard]] std::string table() const;

 private:
  void add(const TimedWork& work);

  std::map<std::string, OpTime> ops_;
  int64_t steps_ = 0;
};

}  // namespace weft
