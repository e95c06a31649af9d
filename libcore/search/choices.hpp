// An integer program: each variable takes one of its choices, which cost time alone and in pairs, and take memory.
#pragma once

#include <map>
#include <optional>
#include <vector>

namespace weft {

struct ChoiceProblem {
  struct Variable {
    std::vector<double> seconds;             ///< by choice
    std::vector<std::vector<double>> bytes;  ///< by limit, and then by choice
  };
  std::vector<Variable> variables;
  /// For two different variables, by the first's choice and then the second's.
  std::map<std::pair<int, int>, std::vector<std::vector<double>>> pairs;
  std::vector<double> limits;

  [[nodiscard]] double seconds_of(const std::vector<int>& choices) const;
  [[nodiscard]] double bytes_of(const std::vector<int>& choices, size_t limit) const;
};

struct Choices {
  std::vector<int> taken;
  bool is_proven = false;  ///< to be the quickest, or else time ran out
};

/// The quickest choices within the limits that CBC finds in `most_seconds`; nothing if it finds none.
std::optional<Choices> solve(const ChoiceProblem& problem, double most_seconds);

}  // namespace weft
