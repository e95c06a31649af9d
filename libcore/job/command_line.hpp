#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "job/read.hpp"

namespace weft {

struct Flag {
  std::string name;
  std::string value_name;  ///< empty for a switch
  std::string meaning;
};

/// What a program takes. Every program also has --help, --version and --json.
struct Usage {
  std::string program;
  std::string synopsis;  ///< the text above the flags in --help
  std::string examples;
  std::vector<Flag> flags = {};
  bool takes_job_keys = false;
  bool writes_files = true;  ///< then it has --force
};

/// A program's parsed arguments. Getters refuse a bad value by the flag's name.
class Arguments {
 public:
  /// Refuses an unknown flag, with the nearest known one.
  Arguments(const Usage& usage, std::span<const std::string> words);

  [[nodiscard]] const std::vector<std::string>& positional() const { return positional_; }
  [[nodiscard]] const FlagValues& job_flags() const { return job_flags_; }
  [[nodiscard]] bool has(const std::string& flag) const { return flags_.contains(flag); }
  [[nodiscard]] std::string text(const std::string& flag, const std::string& fallback = {}) const;
  /// Of a flag that may be given several times.
  [[nodiscard]] std::vector<std::string> texts(const std::string& flag) const;
  [[nodiscard]] int64_t count(const std::string& flag, int64_t fallback, int64_t least, int64_t most) const;
  [[nodiscard]] double number(const std::string& flag, double fallback, double least) const;

 private:
  std::vector<std::string> positional_;
  FlagValues flags_;
  FlagValues job_flags_;
};

/// The body of a `main`. It answers --help and --version, and turns an exception into one message and an exit status.
/// Output that could not be written is a failure too.
int run_program(Usage (*describe)(), int argc, const char* const* argv,
                const std::function<int(std::span<const std::string>)>& body);

std::string_view version();

}  // namespace weft
