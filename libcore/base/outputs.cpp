#include "base/outputs.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/atomic_file.hpp"
#include "base/error.hpp"

namespace weft {
namespace {

bool are_one_file(const Path& a, const Path& b) {
  std::error_code absent;
  return std::filesystem::equivalent(a, b, absent);
}

Path resolved(const Path& path) {
  std::error_code unknown;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path), unknown);
}

/// Whether a folder or a glob takes the file in, or a link to it.
bool takes_in(const Path& input, const Path& file) {
  if (!is_present(input))
    return fnmatch(resolved(input).c_str(), resolved(file).c_str(), FNM_PATHNAME | FNM_LEADING_DIR) == 0;
  std::error_code error;
  std::filesystem::recursive_directory_iterator entry(input, std::filesystem::directory_options::skip_permission_denied,
                                                      error);
  for (; !error && entry != std::filesystem::end(entry); entry.increment(error)) {
    if (are_one_file(entry->path(), file)) return true;
  }
  return false;
}

}  // namespace

IsOwnOutput marked_by(std::vector<std::string> marks) {
  return [marks = std::move(marks)](const Path& path) {
    const File file = File::open_input(path, "an earlier output");
    std::string start(std::min<int64_t>(file.size(), 1024), '\0');
    file.read_at(0, std::ssize(start), start.data());
    return std::ranges::any_of(marks, [&](const std::string& mark) { return start.find(mark) != std::string::npos; });
  };
}

const Input* OutputGuard::input_at(const Path& path) const {
  const auto input = std::ranges::find_if(inputs_, [&](const Input& own) { return are_one_file(own.path, path); });
  return input == inputs_.end() ? nullptr : &*input;
}

void OutputGuard::check(const Path& file, const std::string& role, const IsOwnOutput& is_own) {
  check_can_write(file, role);
  check_within_folder(file, role, is_own);
}

void OutputGuard::check_within_folder(const Path& file, const std::string& role, const IsOwnOutput& is_own) {
  for (const Input& other : outputs_) {
    if (other.path == resolved(file))
      refuse("{}: is named for both {} and {}; name two files", file.string(), other.role, role);
  }
  outputs_.push_back({role, resolved(file)});
  if (!is_present(file)) return;
  check_can_write(file, role);
  const bool is_earlier_output = is_own(file);
  const Input* input = input_at(file);
  for (size_t i = 0; i < inputs_.size() && input == nullptr && !is_earlier_output; ++i) {
    if (!inputs_[i].path.empty() && takes_in(inputs_[i].path, file)) input = &inputs_[i];
  }
  if (input != nullptr)
    refuse("{}: {} would overwrite an input, from {}; name another place for it", file.string(), role, input->role);
  // An empty file, as mktemp makes, has nothing to lose.
  if (is_earlier_output || force_ || std::filesystem::is_empty(file)) return;
  refuse("{}: {} would overwrite a file that weft did not write for that; name another place for it, or add --force",
         file.string(), role);
}

}  // namespace weft
