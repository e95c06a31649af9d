// The limits, and what one rendering has used of them.
#pragma once

#include <chrono>
#include <cstdint>
#include <forward_list>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/json.hpp"

namespace weft::jinja {

inline constexpr size_t kLongestSource = size_t{1} << 20;
inline constexpr int kDeepestSyntax = 100;
inline constexpr int kDeepestEvaluation = 1500;
inline constexpr int kDeepestValue = 128;
inline constexpr size_t kLongestString = size_t{64} << 20;
inline constexpr size_t kLongestList = size_t{4} << 20;
inline constexpr int64_t kLongestRange = 100'000;  // as in Jinja's sandbox
inline constexpr size_t kMostMemory = size_t{512} << 20;
/// Work may grow with the chat, since templates look over all turns for each turn.
inline constexpr size_t kBaseSteps = 10'000'000, kStepsPerInputByte = 1000, kMostSteps = 500'000'000;
inline constexpr size_t kBytesPerStep = 16;

/// A cause and a remedy. Template adds the place and the line.
class Fault : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void fault(fmt::format_string<Args...> format, Args&&... args) {
  throw Fault(fmt::format(format, std::forward<Args>(args)...));
}

/// Counts one level of recursion for as long as it lives.
class Level {
 public:
  Level(int& depth, int deepest, const char* what) : depth_(depth) {
    if (depth >= deepest) fault("{} nest deeper than {} levels; flatten them", what, deepest);
    ++depth;
  }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level() { --depth_; }

 private:
  int& depth_;
};

class Value;
/// Names and values in turn.
using Fields = std::vector<Value>;

/// Outlives every value that was made in it.
class Run {
 public:
  Run(const Json& variables, std::chrono::year_month_day day);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > allowed_steps_) allow_more();
  }
  /// For bytes that are copied or compared in bulk.
  void spend_on_bytes(size_t bytes) { spend(1 + bytes / kBytesPerStep); }
  void hold(size_t bytes);
  void release(size_t bytes) { memory_ -= bytes; }

  /// Only these can be changed, and so form cycles. The run owns them, so that counted references form none.
  Fields& new_fields();

  [[nodiscard]] Level deeper() { return {evaluation_depth_, kDeepestEvaluation, "calls, blocks and operators"}; }
  [[nodiscard]] Level inside_value() { return {value_depth_, kDeepestValue, "values"}; }

  const std::chrono::year_month_day today;

 private:
  void allow_more();

  const Json& variables_;
  size_t steps_ = 0, allowed_steps_ = kBaseSteps, memory_ = 0;
  int evaluation_depth_ = 0, value_depth_ = 0;
  std::forward_list<Fields> fields_;
};

/// Counts memory outside any value against the limit, for as long as it lives.
class HeldMemory {
 public:
  HeldMemory(Run& run, size_t bytes) : run_(run), bytes_(bytes) { run.hold(bytes); }
  HeldMemory(const HeldMemory&) = delete;
  HeldMemory& operator=(const HeldMemory&) = delete;
  ~HeldMemory() { run_.release(bytes_); }

 private:
  Run& run_;
  size_t bytes_;
};

void check_string_size(size_t bytes);
void check_list_size(size_t items);

}  // namespace weft::jinja
