#include "data/inputs.hpp"

#include <glob.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "io/text_stream.hpp"

namespace weft {
namespace {

/// The folders that exist under their very names are not patterns, whatever characters they hold.
std::string glob_pattern(const Path& path) {
  Path existing = path.parent_path();
  while (existing.has_relative_path() && !is_present(existing)) existing = existing.parent_path();
  std::string literal = existing.string();
  for (const std::string special : {"\\", "*", "?", "["}) boost::replace_all(literal, special, "\\" + special);
  return literal + path.string().substr(existing.string().size());
}

std::vector<Path> matches_of(const Path& path, const std::string& role) {
  if (is_present(path) || path.string().find_first_of("*?[") == std::string::npos) return {path};
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> freed(&found, globfree);
  // A folder that cannot be read just now must not pass for an empty one.
  const auto gives_up = [](const char* /*folder*/, int error) { return is_io_error(error) ? 1 : 0; };
  const int status = glob(glob_pattern(path).c_str(), GLOB_NOSORT, gives_up, &found);
  if (status == GLOB_ABORTED) throw IoError(path.string() + ": cannot list its folders, for an I/O error");
  if (status != 0) refuse("{}: no file matches this pattern of {}; check the path", path.string(), role);
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

}  // namespace

std::vector<Path> files_named_by(const Path& path, const std::string& role,
                                 const std::function<bool(const Path&)>& takes) {
  namespace fs = std::filesystem;
  std::vector<Path> all;
  bool has_passed_over = false;
  // Returns whether it is a folder to go into.
  const auto meet = [&](const Path& found) {
    const bool is_taken = !takes || takes(found);
    has_passed_over = has_passed_over || !is_taken;
    if (!is_taken || is_folder(found)) return is_taken;
    all.push_back(found);
    return false;
  };
  for (Path last : matches_of(path, role)) {
    if (!meet(last)) continue;
    std::error_code error;
    for (fs::recursive_directory_iterator walk(last, fs::directory_options::follow_directory_symlink, error);
         !error && walk != end(walk); walk.increment(error)) {
      last = walk->path();
      if (last.filename().string().starts_with('.') || !meet(last)) {
        walk.disable_recursion_pending();
      } else if (walk.depth() + 1 == kDeepestFolder) {
        refuse("{}: lies over {} folders deep; check for a link to a folder above it", last.string(), kDeepestFolder);
      }
    }
    if (is_io_error(error.value()))
      throw IoError(fmt::format("{}: cannot list it: {}", last.string(), error.message()));
    if (error) refuse("{}: cannot list it: {}; check its permissions", last.string(), error.message());
  }
  if (all.empty() && !has_passed_over) refuse("{}: holds no files for {}; check the path", path.string(), role);
  std::ranges::sort(all);
  std::vector<Path> files;
  std::ranges::copy_if(all, std::back_inserter(files), [&](const Path& file) {
    return file.extension() != ".idx" || !std::ranges::binary_search(all, Path(file).replace_extension(".bin"));
  });
  return files;
}

bool holds_json_lines(const Path& path, std::string_view start, const std::string& text_column) {
  const std::string ending = plain_extension(path);
  if (ending == ".jsonl" || ending == ".ndjson" || ending == ".json" || ending == ".parquet" || ending == ".arrow")
    return true;
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(" \t\n")));
  const std::string_view line = start.substr(0, start.find('\n'));
  const auto has_key = [&](const std::string& key) { return line.find('"' + key + "\":") != std::string_view::npos; };
  return line.starts_with('{') && (line.find("\"input_ids\"") != std::string_view::npos || has_key(text_column) ||
                                   has_key("messages") || has_key("conversations") || has_key("instruction") ||
                                   has_key("prompt") || has_key("chosen") || has_key("chosen_ids"));
}

bool is_csv(const Path& path) { return plain_extension(path) == ".csv" || plain_extension(path) == ".tsv"; }

void FileStart::visit_first(const std::function<void(const Record&)>& visit) const {
  if (format != RowFormat::kJsonLines) return;
  for_each_json_record(text, name, 1, [&](const Record& first) {
    visit(first);
    return false;
  });
}

FileStart start_of_rows(const Path& path, const std::string& role, const std::string& text_column) {
  TextStream stream(path, role);
  FileStart start{path.string(), is_csv(path) ? RowFormat::kCsv : RowFormat::kText, {}};
  std::string& text = start.text;
  stream.append_to(text);
  if (start.format == RowFormat::kCsv || !(stream.is_table() || holds_json_lines(path, text, text_column)))
    return start;
  start.format = RowFormat::kJsonLines;
  // A line that passes the limit is refused when it is parsed.
  size_t solid = std::string::npos;
  for (size_t seen = 0; std::ssize(text) <= kLongestJsonLine;) {
    solid = std::min(solid, text.find_first_not_of(" \t\n", seen));
    const bool has_line = text.find('\n', std::max(seen, solid)) != std::string::npos;
    if (has_line) text.resize(text.rfind('\n'));
    seen = text.size();
    if (has_line || !stream.append_to(text)) break;
  }
  return start;
}

}  // namespace weft
