#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "job/job.hpp"

namespace weft {

/// A field that holds one of a key's `choices`, by its place among them; or else, where it has `file`, a path.
struct Choice {
  std::function<size_t()> get;
  std::function<void(size_t)> set;
  Path* file = nullptr;

  [[nodiscard]] bool names_file() const { return file != nullptr && !file->empty(); }
};

/// One setting, bound to its field of a Job. TOML, flags, --help, job.toml and the docs all come from these.
struct Key {
  using Field = std::variant<bool*, int64_t*, std::optional<int64_t>*, double*, std::string*, Path*, std::vector<Path>*,
                             Choice, std::vector<std::string>*, Ranges*, ByteCount*, Duration*>;

  std::string name;
  Field field;
  std::string meaning;
  double least = 0;
  double most = 0;
  std::vector<std::string> choices = {};  ///< of a Choice
  std::string unset = {};                 ///< what an absent value means, where there is no plain default
  bool is_neutral = false;                ///< it decides how or where the work is done, and not what is learned

  [[nodiscard]] std::string section() const { return name.substr(0, name.find('.')); }
  /// A resume with another value then says so. Some whole sections are neutral.
  [[nodiscard]] bool changes_result() const;
  /// The value as TOML, or nothing where it is unset.
  [[nodiscard]] std::optional<std::string> text() const;
};

std::vector<Key> keys_of(Job& job);

/// Every key's value as TOML.
std::map<std::string, std::optional<std::string>> settings_of(const Job& job);

enum class Keys : uint8_t { kAll, kSet /**< those that have a place */ };

/// A job file that gives this very job from any working folder.
std::string to_toml(const Job& job, Keys which = Keys::kAll);

/// The page docs/job-keys.md.
std::string key_reference();

}  // namespace weft
