#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/file.hpp"

namespace weft {

/// A file that a command reads; or a folder or a glob of them.
struct Input {
  std::string role;  ///< the key, flag or argument that named it
  Path path;
};

/// Whether weft wrote this file, as the kind of output that is about to replace it.
using IsOwnOutput = std::function<bool(const Path&)>;

/// For a kind of output that has one of these within its first kilobyte.
IsOwnOutput marked_by(std::vector<std::string> marks);

/// What every program asks before any work, of each file that it will write. weft replaces only what it wrote, or with
/// --force any other file; but never one of its inputs, under any name.
class OutputGuard {
 public:
  OutputGuard(std::vector<Input> inputs, bool force) : inputs_(std::move(inputs)), force_(force) {}

  /// Also refuses a file that cannot be written, or that an earlier call has named. `role` says what it is to be.
  void check(const Path& file, const std::string& role, const IsOwnOutput& is_own);
  /// The same for one in a folder that need not exist yet.
  void check_within_folder(const Path& file, const std::string& role, const IsOwnOutput& is_own);

  /// The input that names this very file or folder; null if none does.
  [[nodiscard]] const Input* input_at(const Path& path) const;

 private:
  std::vector<Input> inputs_;
  bool force_;
  std::vector<Input> outputs_;
};

}  // namespace weft
