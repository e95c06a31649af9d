// Ranks that were given different things would train a wrong model, or hang. All ranks call these together.
#pragma once

#include <map>
#include <optional>

#include "job/job.hpp"
#include "transport/world.hpp"

namespace weft {

/// One thing that all ranks must see alike.
struct Fact {
  std::string value;  ///< as in "it has 12 bytes"
  std::string place;  ///< for messages, and so not compared

  static auto fields(auto& self) { return std::tie(self.value, self.place); }
};

using Facts = std::map<std::string, Fact>;

/// The first fact in which the lowest rank outside the majority differs from that.
struct Disagreement {
  std::string name;
  std::optional<Fact> odd, usual;
  std::string odd_ranks, usual_ranks;  ///< in words
  std::vector<std::string> hosts;      ///< of all ranks outside the majority

  /// "has 1 byte on host b (rank 2), but has 2 bytes on 2 other ranks". `absent` is the value of a fact that one lacks.
  [[nodiscard]] std::string contrast(const std::string& absent) const;
};

/// Two reductions, where all agree. The majority has the most hosts, or else ranks, or else the highest `preference`.
std::optional<Disagreement> find_disagreement(const World& world, const Facts& facts, int64_t preference = 0);

/// Compares weft's version, the program's own flags among the command's `words`, and the job's keys. Paths may differ,
/// since check_same_files compares what they hold.
void check_same_job(const World& world, const Job& job, std::span<const std::string> words);

}  // namespace weft
