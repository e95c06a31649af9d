#include "data/splits.hpp"

#include <algorithm>
#include <fstream>
#include <map>
#include <set>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "io/text_stream.hpp"

namespace weft {

namespace {

const std::map<std::string, Split>& split_words() {
  using enum Split;
  static const std::map<std::string, Split> kWords{
      {"train", kTrain},       {"training", kTrain}, {"validation", kValidation},
      {"valid", kValidation},  {"val", kValidation}, {"dev", kValidation},
      {"test", kTest},         {"testing", kTest},   {"eval", kTest},
      {"evaluation", kTest},   {"trainset", kTrain}, {"valset", kValidation},
      {"devset", kValidation}, {"testset", kTest}};
  return kWords;
}

}  // namespace

bool names_split(const Path& name) { return split_words().contains(lower_case(name.string())); }

Split split_of(const Path& within) {
  Split found = Split::kNone;
  for (const Path& name : within) {
    if (names_split(name)) return split_words().at(lower_case(name.string()));
    for (const std::string& word : split(lower_case(name.string()), "-._ 0123456789")) {
      if (names_split(word)) found = split_words().at(word);
    }
  }
  return found;
}

bool may_hold_rows(const Path& file) {
  static const std::set<std::string> kOfRows{".parquet", ".arrow", ".jsonl", ".ndjson", ".json",
                                             ".csv",     ".tsv",   ".h5",    ".bin",    ".npy"};
  return kOfRows.contains(plain_extension(file));
}

bool is_downloaded_data_set(const Path& folder) {
  if (folder.parent_path().filename() == "snapshots" || is_folder(folder / ".cache" / "huggingface")) return true;
  std::string first_line;
  return std::getline(std::ifstream(folder / "README.md"), first_line) && first_line.starts_with("---");
}

std::optional<Split> wanted_split(const std::vector<Path>& within, bool is_held_out) {
  const auto has_split = [](const Path& file) { return split_of(file) != Split::kNone; };
  std::set<Split> found;
  bool has_split_rows = false;
  for (const Path& file : within) {
    found.insert(split_of(file));
    has_split_rows = has_split_rows || (has_split(file) && may_hold_rows(file));
  }
  if (within.empty() || (!has_split_rows && !std::ranges::all_of(within, has_split))) return std::nullopt;
  if (!is_held_out)
    return found.contains(Split::kTrain) || !found.contains(Split::kNone) ? Split::kTrain : Split::kNone;
  if (found.contains(Split::kNone) && !found.contains(Split::kTrain)) return std::nullopt;
  if (found.contains(Split::kValidation)) return Split::kValidation;
  return found.contains(Split::kTest) ? std::optional(Split::kTest) : std::nullopt;
}

}  // namespace weft
