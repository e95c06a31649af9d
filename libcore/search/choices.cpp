#include "search/choices.hpp"

#include <CbcModel.hpp>
#include <CoinError.hpp>
#include <OsiClpSolverInterface.hpp>
#include <algorithm>

#include "base/error.hpp"
#include "base/lists.hpp"

namespace weft {
namespace {

/// CBC's tolerances are absolute, so the time of the first choices is scaled to this.
constexpr double kScaledSeconds = 1e5;

/// A column for each choice, and one for each two choices of a pair, whose rows and columns sum to those.
class Formulation {
 public:
  explicit Formulation(const ChoiceProblem& problem) {
    const double scale =
        kScaledSeconds / std::max(1e-30, problem.seconds_of(std::vector<int>(problem.variables.size())));
    for (const ChoiceProblem::Variable& variable : problem.variables) {
      first_.push_back(count_of(costs_));
      const int row = add_row(1, 1);
      for (const double seconds : variable.seconds) put(row, add_column(seconds * scale), 1);
    }
    first_.push_back(count_of(costs_));
    for (size_t limit = 0; limit < problem.limits.size(); ++limit) {
      const double unit = std::max(1.0, std::abs(problem.limits[limit]));
      const int row = add_row(-COIN_DBL_MAX, problem.limits[limit] / unit);
      for (size_t i = 0; i < problem.variables.size(); ++i) {
        for (int column = first_[i]; const double bytes : problem.variables[i].bytes[limit])
          put(row, column++, bytes / unit);
      }
    }
    for (const auto& [ends, seconds] : problem.pairs) {
      const int rows = add_margins(ends.first);
      const int columns = add_margins(ends.second);
      for (int a = 0; a < count_of(seconds); ++a) {
        for (int b = 0; b < count_of(seconds[a]); ++b) {
          const int column = add_column(seconds[a][b] * scale);
          put(rows + a, column, 1);
          put(columns + b, column, 1);
        }
      }
    }
  }

  void load_into(OsiClpSolverInterface& solver) const {
    CoinPackedMatrix matrix(true, rows_.data(), columns_.data(), values_.data(), count_of(values_));
    matrix.setDimensions(count_of(lows_), count_of(costs_));
    const std::vector<double> ones(costs_.size(), 1);
    solver.loadProblem(matrix, nullptr, ones.data(), costs_.data(), lows_.data(), highs_.data());
    for (int column = 0; column < first_.back(); ++column) solver.setInteger(column);
  }

  [[nodiscard]] std::vector<int> choices_in(const double* solution) const {
    std::vector<int> taken;
    for (size_t i = 0; i + 1 < first_.size(); ++i) {
      const double* own = solution + first_[i];
      taken.push_back(static_cast<int>(std::max_element(own, solution + first_[i + 1]) - own));
    }
    return taken;
  }

 private:
  int add_column(double cost) {
    costs_.push_back(cost);
    return count_of(costs_) - 1;
  }
  int add_row(double low, double high) {
    lows_.push_back(low);
    highs_.push_back(high);
    return count_of(lows_) - 1;
  }
  /// A row for each of the variable's choices. Returns the first.
  int add_margins(int variable) {
    const int first = count_of(lows_);
    for (int column = first_[variable]; column < first_[variable + 1]; ++column) put(add_row(0, 0), column, -1);
    return first;
  }
  void put(int row, int column, double value) {
    if (value == 0) return;
    rows_.push_back(row);
    columns_.push_back(column);
    values_.push_back(value);
  }

  std::vector<int> first_;  ///< each variable's first column, and then the end of those
  std::vector<double> costs_, lows_, highs_, values_;
  std::vector<int> rows_, columns_;
};

}  // namespace

double ChoiceProblem::seconds_of(const std::vector<int>& choices) const {
  double sum = 0;
  for (size_t i = 0; i < variables.size(); ++i) sum += variables[i].seconds[choices[i]];
  for (const auto& [ends, seconds] : pairs) sum += seconds[choices[ends.first]][choices[ends.second]];
  return sum;
}

double ChoiceProblem::bytes_of(const std::vector<int>& choices, size_t limit) const {
  double sum = 0;
  for (size_t i = 0; i < variables.size(); ++i) sum += variables[i].bytes[limit][choices[i]];
  return sum;
}

std::optional<Choices> solve(const ChoiceProblem& problem, double most_seconds) {
  const Formulation formulation(problem);
  try {
    OsiClpSolverInterface solver;
    solver.messageHandler()->setLogLevel(0);
    solver.getModelPtr()->setMaximumSeconds(most_seconds);
    formulation.load_into(solver);
    CbcModel model(solver);
    model.setLogLevel(0);
    model.setUseElapsedTime(true);
    model.setMaximumSeconds(most_seconds);
    model.branchAndBound();
    if (model.bestSolution() == nullptr) return std::nullopt;
    return Choices{formulation.choices_in(model.bestSolution()), model.isProvenOptimal()};
  } catch (const CoinError& error) {
    fail("CBC failed in {}: {}", error.methodName(), error.message());
  }
}

}  // namespace weft
